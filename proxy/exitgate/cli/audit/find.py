"""`exitgate audit find`: whether a key that has leaked passed here. The key is never printed."""

import getpass
import json
import re
import sys
from collections.abc import Collection
from contextlib import closing

import click

from exitgate.audit.logs import STDIN
from exitgate.audit.requests import LoggedExchange, exchanges
from exitgate.cli import options
from exitgate.cli.audit import shared
from exitgate.cli.audit.shared import LogSelection, reader_of, reading, say
from exitgate.credentials.scan.fingerprints import fingerprints_of
from exitgate.errors import UserError
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.jobs import JobRecords
from exitgate.review.text.show import line
from exitgate.review.wording import FINDING_OUTCOMES, finding_outcome
from exitgate.state import State
from exitgate.terminal import count, escape_terminal

MAX_VALUE = 1 << 20
_ASSIGNMENT = re.compile(r"\A(export +)?[A-Za-z_]\w* *=")


@click.command(epilog="Exits 1 if there are none.")
@shared.filters
@options.as_json
@shared.source
def find(source: LogSelection, wanted: RequestFilter, as_json: bool) -> None:
    """List the requests in which `scan` found a key.

    It reads the key from standard input, and needs the gate's --state.

    The key is not echoed. Each line says whether it left, was redacted or was refused.
    """
    if STDIN in source.paths:
        raise click.UsageError("Standard input is for the key, so the log must be a file.")
    key = _placeholder_key(source)
    logs = source.logs()
    if not logs.files():
        raise UserError(f"There is no audit log at {escape_terminal(str(logs.paths[0]))}.")
    value = _read_value().strip()
    # Both ways, since a key may itself have an equals sign.
    fingerprints = fingerprints_of(key, value) | fingerprints_of(key, _ASSIGNMENT.sub("", value))
    reader = reader_of(logs, wanted)
    outcomes = []
    with closing(logs), reading(reader, quiet=sys.stdout.isatty()):
        for exchange in filter(wanted.matches, exchanges(JobRecords(reader, wanted.jobs, None))):
            outcome = _outcome(exchange, fingerprints)
            if outcome:
                outcomes.append(outcome)
                as_object = exchange.joined() | {"outcome": outcome}
                click.echo(json.dumps(as_object) if as_json else f"{outcome:8}  {line(exchange)}")
    if not outcomes:
        say(
            f"It was not found{f' ({wanted.describe()})' if wanted else ''}. That does not prove that it "
            "stayed in: only services with `scan` are searched, only for the policy's secrets, its "
            "`patterns` and the kinds of key that the scanner knows, and not in encoded form. The log must "
            f"also be from a gate with the placeholder key in {escape_terminal(str(source.state))}."
        )
        sys.exit(1)
    counts = ", ".join(f"{outcomes.count(name):,} {name}" for name in FINDING_OUTCOMES if name in outcomes)
    advice = " Replace the key." if "left" in outcomes else ""
    say(f"Found in {count(len(outcomes), 'request')}: {counts}.{advice}")


def _placeholder_key(source: LogSelection) -> bytes:
    """A new key would match nothing, so none is made."""
    state = State(source.state)
    if state.read(state.placeholder_key_path) is None:
        raise UserError(
            f"There is no {escape_terminal(str(state.placeholder_key_path))}, from which the log's "
            "fingerprints were made. Give the gate's state directory with --state."
        )
    return state.placeholder_key()


def _read_value() -> str:
    if sys.stdin.isatty():
        value = _typed_value()
    else:
        data = sys.stdin.buffer.read(MAX_VALUE + 1)
        if len(data) > MAX_VALUE:
            raise UserError("Standard input has over 1 MiB. Give just the key.")
        value = data.decode(errors="replace")
    if not value.strip():
        raise UserError("Give the key on standard input, as in: exitgate audit find < leaked.txt")
    return value


def _typed_value() -> str:
    try:
        value = getpass.getpass("The key (not shown): ")
    except (EOFError, KeyboardInterrupt):
        return ""  # click would exit with 1, which here means "not found".
    if "-----BEGIN" in value:
        raise UserError("A private key has several lines. Give its file: exitgate audit find < FILE")
    return value


def _outcome(exchange: LoggedExchange, fingerprints: Collection[str]) -> str | None:
    """The worst that became of the key, if this request had it."""
    own = [finding for finding in exchange.findings() if finding["fingerprint"] in fingerprints]
    outcomes = [finding_outcome(finding, exchange.request) for finding in own]
    return min(outcomes, key=FINDING_OUTCOMES.index, default=None)
