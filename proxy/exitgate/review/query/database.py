"""Logs as a DuckDB database that lives as long as the command. It reaches no network and no other file."""

import json
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb

from exitgate.audit import fields
from exitgate.audit.reader import LogReader
from exitgate.audit.records import FindingRecord, timestamp
from exitgate.audit.requests import RESPONSE_FIELDS
from exitgate.errors import UserError
from exitgate.review.query.columns import EVENT_TABLES, lookup_status, table_columns
from exitgate.review.query.jobs import JobFilter
from exitgate.review.query.loading import LogLoader
from exitgate.review.query.scratch import scratch
from exitgate.review.query.search import haystacks
from exitgate.review.wording import REPEATS_WARNING
from exitgate.terminal import escape_terminal

type Row = dict[str, Any]

MEMORY = "600MB"
"""Beyond this, DuckDB moves data to the temporary directory."""
MEMORY_WITH_SEARCH = "1200MB"
"""Enough for a million requests. Each query takes twice as long once data has to be moved."""
THREADS = min(4, os.cpu_count() or 1)
_USAGE = json.dumps(dict.fromkeys(fields.TOKEN_COUNTS, "BIGINT"))
_FINDINGS = json.dumps([dict.fromkeys(FindingRecord.__annotations__, "VARCHAR")])
_CONVERTED = {
    "event": "event::VARCHAR",
    "usage": f"from_json(usage, '{_USAGE}')",
    **{name: f"from_json(usage, '{_USAGE}').{name}" for name in fields.TOKEN_COUNTS},
    # The gate counts in billionths of a dollar, so sums of this type are exact.
    "cost": "cost::DECIMAL(28, 9)",
    "findings": f"from_json(coalesce(findings, '[]'), '{_FINDINGS}')",
}
_REPEATS = "SELECT 1 FROM {} WHERE {} HAVING count(*) > count(DISTINCT exchange)"
_FIRST_RESPONSES = "(SELECT DISTINCT ON (exchange) * FROM responses ORDER BY time)"
"""Only for a log in which records repeat, since it is slow."""
# Each gate that serves a job writes its records, and a request may name a job that has none.
_JOBS = """
    SELECT job, arg_min(client, (event != 'job', time)) AS client,
        arg_min(params, time) AS params, arg_min(labels, time) AS labels,
        min(TRY_CAST(started AS TIMESTAMP)) AS started, min(TRY_CAST(expires AS TIMESTAMP)) AS expires,
        min(time) FILTER (event = 'job_end') AS ended,
        arg_min(outcome, time) FILTER (event = 'job_end') AS outcome
    FROM records WHERE job IS NOT NULL GROUP BY job"""
_OF_CHOSEN_JOBS = """(
    FROM loaded WHERE event IN ('start', 'policy') OR job IN (FROM chosen_jobs)
        OR exchange IN (SELECT exchange FROM loaded WHERE event = 'request' AND job IN (FROM chosen_jobs)))"""


class LogDatabase:
    def __init__(self, reader: LogReader, unneeded: Collection[str] = ()) -> None:
        self.reader = reader
        self.repeats = False
        """Whether a request or a response stands in the logs more than once."""
        self.version = 0
        """How many times `refresh` has found something."""
        self._searched = False
        self._writing = threading.Lock()
        self._held = ExitStack()
        directory = self._held.enter_context(scratch())
        self.connection = self._held.enter_context(_connect(directory))
        self._loader = LogLoader(self.connection, directory, unneeded)
        self._unseen = self._loader.newer_rows()
        for name, query in (*_event_views("loaded"), ("requests", _requests("responses")), ("jobs", _JOBS)):
            self.connection.execute(f"CREATE VIEW {name} AS {query}")

    def refresh(self) -> bool:
        """Takes in what the logs have gained, and says whether there was anything."""
        with self._writing, _load_errors():
            found = self._loader.load(self.reader)
            if found:
                self._handle_repeats()
                if self._searched:
                    self.connection.execute(f"INSERT INTO searched {haystacks(self._unseen)}")
                self._unseen = self._loader.newer_rows()
                self.version += 1
            return found

    def prepare_search(self) -> None:
        """Makes the table `searched`, which takes a third as long as loading did. `refresh` keeps it up."""
        if self._searched:
            return
        with self._writing, _load_errors():
            self.connection.execute("SET memory_limit = ?", [MEMORY_WITH_SEARCH])
            self.connection.execute(f"CREATE TABLE IF NOT EXISTS searched AS {haystacks('FROM loaded')}")
            self._searched = True

    def rows(self, query: str, parameters: Mapping[str, object] | None = None) -> list[Row]:
        """Any thread may ask, also while another does."""
        with self.connection.cursor() as cursor:
            result = cursor.execute(query, parameters)
            names = [column[0] for column in result.description]
            return [dict(zip(names, map(plain, row), strict=True)) for row in result.fetchall()]

    def resolve(self, jobs: JobFilter, waiting: Callable[[str], object] | None = None) -> JobFilter:
        """`JobFilter.resolved`, by what has been loaded."""
        rows = self.rows("SELECT job, started FROM jobs") if jobs.ids else []
        return jobs.resolved({row["job"]: row["started"] for row in rows}, waiting)

    def keep_only(self, jobs: JobFilter) -> None:
        """Hides from every view what is not of these jobs, except the gates' starts and policies."""
        condition, parameters = jobs.sql()
        self.rows(f"CREATE TABLE chosen_jobs AS SELECT job FROM jobs WHERE {condition}", parameters)
        for name, query in _event_views(_OF_CHOSEN_JOBS):
            self.connection.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")

    def close(self) -> None:
        self._held.close()

    def _handle_repeats(self) -> None:
        """A plain join would give each copy of a request once for every copy of its response."""
        new = f"exchange IN (SELECT exchange FROM ({self._unseen}))" if self.version else "true"
        queries = (_REPEATS.format(view, new) for view in ("attempts", "responses"))
        if not self.repeats and any(map(self.rows, queries)):
            self.repeats = True
            self.connection.execute(f"CREATE OR REPLACE VIEW requests AS {_requests(_FIRST_RESPONSES)}")
            self.reader.logs.on_note(f"{REPEATS_WARNING} `exitgate audit verify` finds them.")


def plain(value: Any) -> Any:
    """Times are written as the log writes them."""
    if isinstance(value, datetime):
        return timestamp(value if value.tzinfo else value.replace(tzinfo=UTC))
    return value


@contextmanager
def _load_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise UserError(
            f"Cannot load the log: {escape_terminal(str(error))}. Is there room in $TMPDIR?"
        ) from None


def _connect(directory: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "preserve_insertion_order": True,
            "memory_limit": MEMORY,
            "threads": THREADS,
            "temp_directory": str(directory / "spill"),
        }
    )
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    connection.execute("SET allowed_directories = ?", [[str(directory)]])
    connection.execute("SET allowed_configs = ['threads', 'memory_limit']")
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    return connection


def _event_views(source: str) -> Iterator[tuple[str, str]]:
    def select(table: str) -> str:
        return "SELECT " + ", ".join(map(_column, table_columns(table)))

    yield "records", f"{select('records')} FROM {source}"
    for table, event in EVENT_TABLES.items():
        yield table, f"{select(table)} FROM {source} WHERE event = '{event}'"


def _requests(responses: str) -> str:
    of_response = {joined: f's."{name}" AS "{joined}"' for name, joined in RESPONSE_FIELDS.items()}
    of_response |= {name: f"s.{name}" for name in fields.TOKEN_COUNTS}
    of_response["status"] = f"coalesce(s.status, {lookup_status('a')}) AS status"
    of_response["findings"] = "list_concat(a.findings, s.findings) AS findings"
    columns = ", ".join(of_response.get(name, f'a."{name}"') for name in table_columns("requests"))
    return f"SELECT {columns} FROM attempts a LEFT JOIN {responses} s USING (exchange)"


def _column(name: str) -> str:
    if fields.FIELDS.get(name) is fields.TEXTS:
        return f"""from_json(coalesce("{name}", '[]'), '["VARCHAR"]') AS "{name}\""""
    return f"{_CONVERTED[name]} AS {name}" if name in _CONVERTED else f'"{name}"'
