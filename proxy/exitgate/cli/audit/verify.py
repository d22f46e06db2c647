"""`exitgate audit verify`: whether the log is what the gates wrote."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import click
from click.core import ParameterSource

from exitgate.audit.heads import read_heads
from exitgate.audit.rotated import rotated_files
from exitgate.audit.verify.find_state import find_heads, has_written
from exitgate.audit.verify.report import lines
from exitgate.cli import options, output
from exitgate.errors import UserError
from exitgate.review.query import times
from exitgate.state import AUDIT_NAME
from exitgate.terminal import escape_terminal

_LONG_WORK_BYTES = 20_000_000


def _since(text: str) -> datetime:
    return times.parse(text, datetime.now(UTC)).start


@click.command()
@click.argument(
    "logs", nargs=-1, metavar="[LOG]...", type=click.Path(allow_dash=True, readable=False, path_type=Path)
)
@options.option(
    "--key",
    "key_files",
    multiple=True,
    type=click.Path(readable=False, path_type=Path),
    metavar="FILE",
    help="Trust the public keys in this file: the seal.pub of a gate's state directory.",
)
@click.option(
    "--heads",
    "export_files",
    multiple=True,
    type=click.Path(readable=False, path_type=Path),
    metavar="FILE",
    help="What `exitgate audit heads` printed on a gate's machine. Give one for each state directory.",
)
@click.option(
    "--heads-since",
    type=_since,
    metavar="TIME",
    help="Each --heads must be from this time in UTC (1h, today) or later. The log may then go on past it.",
)
@click.option(
    "--retired",
    "--since",
    "since",
    type=_since,
    metavar="TIME",
    help="Records before this time in UTC (90d, yesterday, 2026-01-31) were retired and may be absent.",
)
@click.option("--strict", is_flag=True, help="Also exit 1 if anything could not be proved.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@options.state
@options.audit
def verify(
    logs: tuple[Path, ...],
    key_files: tuple[Path, ...],
    export_files: tuple[Path, ...],
    heads_since: datetime | None,
    since: datetime | None,
    strict: bool,
    as_json: bool,
    state_dir: Path,
    audit_file: Path | None,
) -> None:
    """Check that no record was edited, removed, reordered or forged. Exits 0 if so, and 1 if not.

    Logs may be gzipped and in any order, and - is standard input. A log that is named alone brings its
    rotated files. With --state or --heads, a cut end and a missing chain are found as well.
    """
    from exitgate.audit import seals
    from exitgate.audit.verify.check import verify as verify_logs

    if heads_since and not export_files:
        raise UserError("--heads-since goes with --heads.")
    named = click.get_current_context().get_parameter_source("state_dir") is not ParameterSource.DEFAULT
    if named and not os.path.isdir(state_dir):  # noqa: PTH112 (Path's raises where the user may not look)
        raise UserError(f"There is no state directory at {escape_terminal(str(state_dir))}.")
    paths = logs or (audit_file or _own_log(state_dir),)
    state = state_dir if named or not (logs or audit_file) or has_written(state_dir, paths) else None
    found = None if state or export_files else find_heads(paths)
    keys = {key for file in key_files for key in seals.read_keys(file)}
    with _progress() as progress:
        report = verify_logs(
            paths,
            state,
            keys=keys,
            heads_from=found,
            export_files=export_files,
            exports_since=heads_since,
            since=since,
            progress=progress,
        )
    if as_json:
        click.echo(json.dumps({"intact": report.intact, "records": report.records, **asdict(report)}))
    else:
        output.print_result("\n".join(map(escape_terminal, lines(report))))
    sys.exit(0 if report.intact and not (strict and report.unproved) else 1)


def _own_log(state: Path) -> Path:
    """The default log, or else the one file that this directory's gates have written to."""
    log = state / AUDIT_NAME
    if os.path.lexists(log) or rotated_files(log) or has_written(state, [log]):
        return log
    others = sorted({head.log for head in read_heads(state).values()} - {"-"})
    if len(others) == 1:
        return Path(others[0])
    hint = f" Name one of: {', '.join(others[:10])}" if others else ""
    raise UserError(escape_terminal(f"There is no audit log at {log}.{hint}"))


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and elsewhere a line for each quarter. Short work shows neither."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    task, quarters = bar.add_task("Verifying"), 0

    def show(done: int, total: int) -> None:
        nonlocal quarters
        if total < _LONG_WORK_BYTES:
            return
        if sys.stderr.isatty():
            bar.start()
            bar.update(task, completed=done, total=total)
        elif done * 4 // total > quarters:
            quarters = done * 4 // total
            click.echo(f"Verifying: {quarters * 25}% of {total / 1e6:,.0f} MB", err=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
