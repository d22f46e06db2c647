"""A reviewer's own query."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import duckdb

from exitgate.errors import UserError
from exitgate.review.query.database import LogDatabase, plain
from exitgate.review.wording import escaped_lines

_TABLES = "requests, attempts, responses, lookups, approvals, jobs, policies, starts and records"


@dataclass(frozen=True, slots=True)
class QueryResult:
    names: list[str]
    rows: Iterator[list[Any]]


def check(database: LogDatabase, query: str) -> None:
    """Finds a mistake before the logs are loaded, which may take a while."""
    with _explained():
        statements = database.connection.extract_statements(query)
        if len(statements) != 1:
            raise UserError("Give one query, such as: SELECT host, count(*) FROM requests GROUP BY host")
        if statements[0].type not in (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN):
            raise UserError("Only a query can be run. To keep its result, use --csv or --json.")
        if statements[0].type == duckdb.StatementType.SELECT:
            database.connection.sql(query)


def run(database: LogDatabase, query: str) -> QueryResult:
    with _explained():
        result = database.connection.execute(query)
    return QueryResult(_distinct([column[0] for column in result.description]), _rows(result))


def as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(plain(value))


def _rows(result: duckdb.DuckDBPyConnection) -> Iterator[list[Any]]:
    with _explained():
        while rows := result.fetchmany(2048):
            yield from ([plain(value) for value in row] for row in rows)


def _distinct(names: list[str]) -> list[str]:
    """A name that comes again gets a number, since JSON keys must differ."""
    distinct = []
    for index, name in enumerate(names):
        earlier = names[:index].count(name)
        distinct.append(f"{name}_{earlier}" if earlier else name)
    return distinct


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        # The message may quote a value from the log.
        hint = [f"The tables are {_TABLES}."] if isinstance(error, duckdb.CatalogException) else []
        raise UserError("\n".join([*escaped_lines(str(error)), *hint])) from None
