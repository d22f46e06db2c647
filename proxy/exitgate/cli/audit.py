"""`exitgate audit`: commands that read logs. They change nothing, not even the state directory."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import click

from exitgate.cli import options
from exitgate.review.exchanges import exchanges
from exitgate.review.reader import LogReader
from exitgate.review.show import line
from exitgate.review.wording import count
from exitgate.state import AUDIT_NAME
from exitgate.terminal import inert

_say = partial(click.echo, err=True)


@click.group()
def audit() -> None:
    """Read the audit log."""


@audit.command()
@click.argument(
    "logs", nargs=-1, metavar="[LOG]...", type=click.Path(allow_dash=True, readable=False, path_type=Path)
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@options.state
@options.audit
def show(logs: tuple[Path, ...], as_json: bool, state_dir: Path, audit_file: Path | None) -> None:
    """Print each request with its response, one a line.

    Logs are read in the order given, and - is standard input.
    """
    paths = logs or (audit_file or state_dir / AUDIT_NAME,)
    if not logs and not audit_file and _missing(paths[0]):
        _say(f"There is no audit log at {inert(str(paths[0]))} yet.")
        return
    reader = LogReader(paths, _say)
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    exchange = None
    for exchange in exchanges(reader):
        print(json.dumps(exchange.joined()) if as_json else line(exchange, colour=colour))
    # Here click ends quietly on a closed pipe. At the interpreter's exit it could not.
    sys.stdout.flush()
    if reader.bad_lines:
        _say(f"{count(reader.bad_lines, 'line')} could not be read.")
    if exchange is None:
        _say("The audit log holds no requests.")


def _missing(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
