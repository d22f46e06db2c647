"""`exitgate audit sql`: a query of the reviewer's own."""

import json
import sys
from contextlib import closing
from itertools import batched

import click

from exitgate.cli import options
from exitgate.cli.audit import shared, signals
from exitgate.cli.audit.shared import LogSelection, reader_of, reading, say
from exitgate.cli.job_filters import job_filters
from exitgate.review.query import sql as queries
from exitgate.review.query.database import LogDatabase
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.jobs import JobFilter
from exitgate.review.text.tables import aligned, cell, csv_writer, is_number

_ALIGNED_TOGETHER = 10_000


@click.command()
@click.argument("query")
@job_filters
@options.as_json
@shared.as_csv
@shared.source
def sql(query: str, source: LogSelection, jobs: JobFilter, as_json: bool, as_csv: bool) -> None:
    """Run a DuckDB query on the log.

    Its tables include `requests`, `jobs` and `records`.

    SHOW TABLES and DESCRIBE requests tell the rest. Times are in UTC.

    \b
      exitgate audit sql "SELECT host, sum(bytes_sent) FROM requests GROUP BY host"
    """
    shared.one_format(as_json, as_csv)
    reader = reader_of(source.logs(), RequestFilter())
    with signals.abort_on_signal(), closing(LogDatabase(reader)) as database:
        queries.check(database, query)
        with reading(reader):
            database.refresh()
        if jobs:
            database.keep_only(database.resolve(jobs))
        result = queries.run(database, query)
        if as_csv:
            write_row = csv_writer(sys.stdout, result.names)
            for row in result.rows:
                write_row(row)
        elif as_json:
            for row in result.rows:
                print(json.dumps(queries.as_json(dict(zip(result.names, row, strict=True)))))
        else:
            _print_table(result)
    sys.stdout.flush()


def _print_table(result: queries.QueryResult) -> None:
    heading = [[cell(name) for name in result.names]]
    for rows in batched(result.rows, _ALIGNED_TOGETHER):
        numeric = {index for row in rows for index, value in enumerate(row) if is_number(value)}
        print("\n".join(aligned([*heading, *([cell(value) for value in row] for row in rows)], numeric)))
        heading = []
    if heading:
        say("The query gave no rows.")
