"""What the review commands share: their options, the logs that they read, and their progress on stderr."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any

import click

from exitgate.audit.logs import STDIN, LogFiles
from exitgate.audit.reader import LogReader
from exitgate.cli import options
from exitgate.cli.job_filters import job_filters
from exitgate.reasons import Reason
from exitgate.review.query import times
from exitgate.review.query.filters import NAMES, VERDICTS, RequestFilter, host_pattern
from exitgate.review.query.jobs import JobFilter
from exitgate.review.web.integrity import VerifyProcess
from exitgate.review.wording import size
from exitgate.state import AUDIT_NAME
from exitgate.terminal import count, escape_terminal

type ClickCallback = Callable[..., Any]

as_csv = click.option(
    "--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet."
)
top = click.option(
    "--top",
    type=click.IntRange(1, 10**9),
    default=10,
    show_default=True,
    metavar="N",
    help="How many rows each list has. Secrets are always listed in full.",
)
policy = options.policy(required=False)

# Filters have no EXITGATE_* variables: one left in a shell would hide requests from a review.
_FILTERS = (
    click.option("--since", metavar="TIME", help="From this time: yesterday, 2h, monday, 24 Dec, 14:30."),
    click.option("--until", metavar="TIME", help="Up to this time, or to the end of this day."),
    click.option("--tz", metavar="ZONE", help="The zone of those times.  [default: this machine's]"),
    click.option("--client", multiple=True, metavar="NAME", help="From this client."),
    click.option(
        "--host", multiple=True, type=host_pattern, metavar="HOST", help="To this host; * is any text."
    ),
    click.option("--service", multiple=True, metavar="NAME", help="Decided by this service."),
    click.option("--secret", multiple=True, metavar="NAME", help="Sent with this secret."),
    click.option(
        "--verdict",
        multiple=True,
        type=click.Choice(VERDICTS, case_sensitive=False),
        help="With this verdict. deny includes would-deny.",
    ),
    click.option(
        "--reason",
        multiple=True,
        type=click.Choice([reason.value for reason in Reason], case_sensitive=False),
        metavar="REASON",
        help="Refused for this reason, such as host_not_allowed.",
    ),
)


@dataclass(frozen=True, slots=True)
class LogSelection:
    named: tuple[Path, ...]
    state: Path
    audit: Path | None
    state_given: bool

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.named or (self.audit or self.state / AUDIT_NAME,)

    def logs(self, *, live: bool = False) -> LogFiles:
        if live and any(path == STDIN or (path.exists() and not path.is_file()) for path in self.paths):
            raise click.UsageError("Only a file can be watched, and not standard input or a directory.")
        # A default log may be yet to come, but a name that was typed may be mistyped.
        typed = self.named or (self.audit and not live)
        return LogFiles.named(self.paths, must_exist=bool(typed), live=live)


def source(command: ClickCallback) -> ClickCallback:
    """Gives the command a `source`."""

    @wraps(command)
    def sourced(logs: tuple[Path, ...], state_dir: Path, audit_file: Path | None, **rest: Any) -> Any:
        origin = click.get_current_context().get_parameter_source("state_dir")
        given = origin is not click.core.ParameterSource.DEFAULT
        return command(source=LogSelection(logs, state_dir, audit_file, given), **rest)

    paths = click.Path(allow_dash=True, readable=False, path_type=Path)
    return click.argument("logs", nargs=-1, metavar="[LOG]...", type=paths)(
        options.state(options.audit(sourced))
    )


def filters(command: ClickCallback) -> ClickCallback:
    """Gives the command a filter, `wanted`."""

    @wraps(command)
    def filtered(since: str | None, until: str | None, tz: str | None, jobs: JobFilter, **rest: Any) -> Any:
        given = {name: rest.pop(name) for name in NAMES}
        named = {name: values for name, values in given.items() if values}
        try:
            wanted = RequestFilter.typed(since, until, tz, named)
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        return command(wanted=replace(wanted, jobs=jobs), **rest)

    decorated = job_filters(filtered)
    for option in reversed(_FILTERS):
        decorated = option(decorated)
    return decorated


def one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")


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
    type=lambda text: times.parse(text, datetime.now(UTC)).start.isoformat(),
    metavar="TIME",
    help="Records before this time in UTC (90d, yesterday, 2026-01-31) were retired and may be absent.",
)


def verifier(source: LogSelection, key_files: Sequence[Path], retired: str | None) -> VerifyProcess:
    flags = [f"--key={file}" for file in key_files]
    given = {"retired": retired, "audit": source.audit, "state": source.state if source.state_given else None}
    flags += [f"--{name}={value}" for name, value in given.items() if value]
    return VerifyProcess([*flags, "--", *map(str, source.named)])


QUIET_SECONDS = 1
LINE_SECONDS = 3
_CLEAR = "\r\x1b[K"


def say(text: str) -> None:
    click.echo(_CLEAR * sys.stderr.isatty() + text, err=True)


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Short work shows nothing. A terminal gets one line that changes, and a file a line now and then."""
    terminal = sys.stderr.isatty()
    pause = 0.1 if terminal else LINE_SECONDS
    due, shown = time.monotonic() + max(QUIET_SECONDS, pause), False

    def update(done: int, total: int) -> None:
        nonlocal due, shown
        if time.monotonic() >= due:
            due, shown = time.monotonic() + pause, True
            text = f"{doing}: {min(100, 100 * done // max(total, 1))}% of {size(total)}"
            click.echo(_CLEAR * terminal + text, err=True, nl=not terminal)

    try:
        yield update
    finally:
        if terminal and shown:
            click.echo(_CLEAR, err=True, nl=False)


def reader_of(logs: LogFiles, wanted: RequestFilter) -> LogReader:
    if not logs.files():
        say(f"There is no audit log at {escape_terminal(str(logs.paths[0]))} yet.")
    elif wanted.period():
        say(f"Requests {wanted.period()}. Times below are in UTC.")
    return LogReader(logs, say, typed=True)


@contextmanager
def reading(reader: LogReader, *, quiet: bool = False) -> Iterator[None]:
    try:
        with progress("Reading") as update:
            total = reader.logs.size()
            reader.logs.on_progress = None if quiet else lambda done: update(done, total)
            yield
    finally:
        reader.logs.on_progress = None
        if reader.bad_lines:
            say(f"{count(reader.bad_lines, 'line')} could not be read.")
