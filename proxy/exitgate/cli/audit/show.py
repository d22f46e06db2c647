"""`exitgate audit show`: each request with its response."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

import click

from exitgate.audit.reader import LogReader
from exitgate.audit.requests import LoggedExchange, exchanges, follow
from exitgate.cli import options
from exitgate.cli.audit import shared
from exitgate.cli.audit.shared import LogSelection, reader_of, reading, say
from exitgate.review.query.columns import csv_columns
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.jobs import JobRecords
from exitgate.review.text.show import line
from exitgate.review.text.tables import csv_writer


@click.command()
@shared.filters
@click.option("-f", "--follow", "live", is_flag=True, help="Follow new requests, across rotations.")
@options.as_json
@shared.as_csv
@shared.source
def show(source: LogSelection, wanted: RequestFilter, live: bool, as_json: bool, as_csv: bool) -> None:
    """Print each request with its response.

    LOG defaults to --audit, and - is standard input.

    A single log brings its rotated files. Repeat a filter to match any of its values.
    """
    shared.one_format(as_json, as_csv)
    reader = reader_of(source.logs(live=live), wanted)
    with closing(reader.logs), reading(reader, quiet=live or sys.stdout.isatty()):
        records = JobRecords(reader, wanted.jobs, say if live else None)
        if live:
            with suppress(KeyboardInterrupt):
                _print(filter(wanted.matches, _followed(reader, records)), as_json, as_csv)
            return
        found = _print(filter(wanted.matches, exchanges(records)), as_json, as_csv)
    if not found and reader.logs.files():
        say(f"No request matches: {wanted.describe()}." if wanted else "The audit log holds no requests.")


def _followed(reader: LogReader, records: JobRecords) -> Iterator[LoggedExchange]:
    def caught_up() -> None:
        sys.stdout.flush()
        reader.report_more()

    return follow(records, caught_up)


def _print(chosen: Iterable[LoggedExchange], as_json: bool, as_csv: bool) -> bool:
    """Whether there were any."""
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    columns = csv_columns()
    write_row = csv_writer(sys.stdout, columns) if as_csv else None
    exchange = None
    for exchange in chosen:
        if write_row:
            joined = exchange.joined()
            write_row(map(((joined["usage"] or {}) | joined).get, columns))
        else:
            print(json.dumps(exchange.joined()) if as_json else line(exchange, colour=colour))
    # Here click ends quietly on a closed pipe. At the interpreter's exit it could not.
    sys.stdout.flush()
    return exchange is not None
