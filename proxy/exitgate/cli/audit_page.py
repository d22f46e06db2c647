"""What `audit report` and `audit ui` share: how their logs are verified."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import click

from exitgate.cli import options
from exitgate.cli.audit_options import Source
from exitgate.review import moments
from exitgate.review.web.integrity import Verifier

keys = options.option(
    "--key",
    "key_files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Trust the public keys in this file, as `audit verify --key` does.",
)
retired = click.option(
    "--retired",
    type=lambda text: moments.parse(text, datetime.now(UTC)).start.isoformat(),
    metavar="TIME",
    help="Records before this were retired and may be absent, as with `audit verify --since`.",
)


def verifier(source: Source, key_files: Sequence[Path], retired: str | None) -> Verifier:
    flags = [f"--key={file}" for file in key_files]
    given = {"since": retired, "audit": source.audit, "state": source.state if source.state_given else None}
    flags += [f"--{name}={value}" for name, value in given.items() if value]
    return Verifier([*flags, "--", *map(str, source.named)])
