"""Gets blocks of lines into DuckDB at its own speed, and leaves doubtful lines to the line reader.

Left to itself, DuckDB would take "1" for 1, give no line numbers, and give up on a file for one long line or
a cut gzip. So it hands over each value unconverted, and only says which rows are beyond doubt. Every
other line is judged by the line reader, and loaded again.
"""

import json
from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from itertools import cycle, islice
from pathlib import Path

from duckdb import DuckDBPyConnection

from exitgate.audit import fields
from exitgate.audit.blocks import MAX_LINE, PIECE, LineBlock
from exitgate.audit.reader import LogReader
from exitgate.audit.records import EVENTS, VERSION, Record
from exitgate.errors import UserError

BLOCKS_AT_ONCE = 112_000_000 // PIECE
"""Nearly two of DuckDB's row groups. Half as much takes a third longer in all."""
_TABLES = ("even", "odd", "judged")
_KEPT = "event IS NOT NULL AND time IS NOT NULL"
_EVENT = f"ENUM {tuple(EVENTS)}"
"""Every query picks its rows by this column, and compares a text far more slowly."""

# Texts come without their quotes, which is much quicker, and any other value in their place comes as JSON.
_UNQUOTED = (fields.TEXT, fields.TIME)
_USAGE = ",".join(f'"{name}":[0-9]{{1,18}}' for name in fields.TOKEN_COUNTS)
# For each kind, from what stands at @: the value, and whether that is surely what the line reader would say.
_READINGS = {
    fields.TEXT: ("@", "NOT json_valid(@)"),
    fields.COUNT: ("TRY_CAST(@ AS BIGINT)", "TRY_CAST(@ AS BIGINT) >= 0 AND NOT contains(@, '.')"),
    fields.AMOUNT: ("TRY_CAST(@ AS DOUBLE)", "TRY_CAST(@ AS DOUBLE) BETWEEN 0 AND 9e18"),
    fields.FLAG: ("@ = 'true'", "@ = 'true' OR @ = 'false'"),
    fields.TIME: ("TRY_CAST(@ AS TIMESTAMP)", "strlen(@) = 27 AND prefix(@, '2') AND suffix(@, 'Z')"),
    fields.TEXTS: ("@", r"""@ = '[]' OR regexp_full_match(@, '\[("([^"\\]|\\.)*",?)*\]')"""),
    fields.USAGE: ("@", rf"regexp_full_match(@, '\{{{_USAGE}\}}')"),
    # Few records have any.
    fields.FINDINGS: ("@", "@ = '[]'"),
    # No request or response has one, and other records always go through the line reader.
    fields.PAIRS: ("@::JSON::MAP(VARCHAR, VARCHAR)", "false"),
}


class _BatchLoader:
    """A file, a table and a connection, which take one batch of blocks at a time."""

    def __init__(self, connection: DuckDBPyConnection, spool: Path, table: str, kept: list[str]) -> None:
        _create(connection, table, kept)
        self._connection, self._table = connection.cursor(), table
        self._insert = _insert(table, kept, _sure(kept))
        self._file = spool / f"{table}.jsonl"
        self._file.touch()
        self._blocks: list[tuple[LineBlock, int]] = []
        """Each without its data, which is in the file, and with the length of that."""

    def fill(self, blocks: Iterable[LineBlock]) -> bool:
        self._blocks = []
        # Writing over the last batch is quicker than making a file.
        with self._file.open("r+b") as file:
            for block in blocks:
                length = file.write(block.data)
                if block.data and not block.data.endswith(b"\n"):
                    length += file.write(b"\n")
                self._blocks.append((replace(block, data=b""), length))
            file.truncate()
        return bool(self._blocks)

    def load(self) -> Iterator[LineBlock]:
        """Loads the batch, and gives what is in doubt, to be read before the next `fill`."""
        run, table = self._connection.execute, self._table
        rows = _take(self._connection, self._insert, self._file)
        [(last,)] = run(f"SELECT coalesce(max(rowid), 0) FROM {table}").fetchall()
        first = last + 1 - rows
        # Rows are lines, in order, unless a line was blank or ran into the next.
        if rows != sum(block.lines for block, _ in self._blocks):
            run(f"UPDATE {table} SET event = NULL WHERE rowid >= ?", [first])
            return self._doubted_blocks(None)
        query = f"SELECT rowid - $1 FROM {table} WHERE rowid >= $1 AND NOT ({_KEPT}) ORDER BY 1"
        return self._doubted_blocks([row for (row,) in run(query, [first]).fetchall()])

    def _doubted_blocks(self, doubted: list[int] | None) -> Iterator[LineBlock]:
        """The batch's lines with these numbers, or all of them, and its faults."""
        first = 0
        with self._file.open("rb") as file:
            for block, length in self._blocks:
                own = _between(doubted or [], first, first + block.lines)
                if doubted is None or block.fault:
                    yield replace(block, data=file.read(length))
                elif own:
                    lines = file.read(length).split(b"\n")
                    yield from (LineBlock(block.file, block.line + n - first, lines[n - first]) for n in own)
                else:
                    file.seek(length, 1)
                first += block.lines


class LogLoader:
    """Fills the view `loaded`, where `exchange` is the same for a request and all that belongs to it."""

    def __init__(self, connection: DuckDBPyConnection, spool: Path, unneeded: Collection[str]) -> None:
        """The `unneeded` fields of requests and responses are neither checked nor kept."""
        self._connection, self._judged = connection, spool / "judged.jsonl"
        names = [name for name in fields.FIELDS if name != "event"]
        # An empty cell takes as much time and room as a full one, so rare records have a table of their own.
        common = [name for name in names if name in fields.TRAFFIC_FIELDS and name not in unneeded]
        self._loaders = [_BatchLoader(connection, spool, table, common) for table in ("even", "odd")]
        _create(connection, "judged", names)
        self._insert = _insert("judged", names, "true")
        connection.execute(f"CREATE VIEW loaded AS {_union(*_TABLES)}")

    def newer_rows(self) -> str:
        """A query for the rows of `loaded` that come after this call."""
        counts = (self._connection.execute(f"SELECT count(*) FROM {table}").fetchall() for table in _TABLES)
        return _union(*(f"{t} WHERE rowid >= {n}" for t, [(n,)] in zip(_TABLES, counts, strict=True)))

    def load(self, reader: LogReader) -> bool:
        """Whether there was anything new. What came before an unreadable file is kept: it comes only once."""
        failures: list[UserError] = []
        blocks, found = _until_failure(reader.logs.read(), failures), False
        loading: deque[Future[Iterator[LineBlock]]] = deque()
        with _one_thread_fewer(self._connection), ThreadPoolExecutor(len(self._loaders)) as pool:
            for loader in cycle(self._loaders):
                if len(loading) == len(self._loaders):
                    self._load_by_line_reader(loading.popleft().result(), reader)
                if not loader.fill(islice(blocks, BLOCKS_AT_ONCE)):
                    break
                loading.append(pool.submit(loader.load))
                found = True
            for batch in loading:
                self._load_by_line_reader(batch.result(), reader)
        if failures:
            raise failures[0]
        return found

    def _load_by_line_reader(self, doubted: Iterable[LineBlock], reader: LogReader) -> None:
        with self._judged.open("wb") as file:
            for block in doubted:
                file.writelines(_plain(reader.records(block)))
        _take(self._connection, self._insert, self._judged)


def _union(even: str, odd: str, judged: str) -> str:
    return f"FROM (FROM {even} UNION ALL FROM {odd}) WHERE {_KEPT} UNION ALL BY NAME FROM {judged}"


@contextmanager
def _one_thread_fewer(connection: DuckDBPyConnection) -> Iterator[None]:
    """The second batch loader adds a thread. Threads that share a batch must merge rows, which is slow."""
    [(threads,)] = connection.execute("SELECT current_setting('threads')").fetchall()
    connection.execute("SET threads = ?", [max(1, threads - 1)])
    try:
        yield
    finally:
        connection.execute("SET threads = ?", [threads])


def _between(numbers: list[int], start: int, end: int) -> list[int]:
    return numbers[bisect_left(numbers, start) : bisect_left(numbers, end)]


def _until_failure(blocks: Iterator[LineBlock], failures: list[UserError]) -> Iterator[LineBlock]:
    try:
        yield from blocks
    except UserError as error:
        failures.append(error)


def _create(connection: DuckDBPyConnection, table: str, names: Iterable[str]) -> None:
    # Lists stay JSON, which takes far less room.
    declared = ", ".join(f'"{name}" {fields.FIELDS[name].column.removesuffix("[]")}' for name in names)
    connection.execute(f"CREATE TABLE {table} (event {_EVENT}, exchange UBIGINT, {declared})")


def _take(connection: DuckDBPyConnection, insert: str, file: Path) -> int:
    if not file.stat().st_size:
        return 0
    [(rows,)] = connection.execute(insert, [str(file)]).fetchall()
    return int(rows)


def _reading(name: str, part: int) -> str:
    return "(" + _READINGS[fields.FIELDS[name]][part].replace("@", f'("{name}"::VARCHAR)') + ")"


def _sure(names: Iterable[str]) -> str:
    typed = (f'("{n}" IS NULL OR {_reading(n, 1)})' for n in names)
    return f"""v::VARCHAR = '{VERSION}'
        AND (event IN ('response', 'lookup', 'seal') OR event = 'request' AND verdict IN ('allow', 'deny'))
        AND {" AND ".join(typed)}"""


def _insert(table: str, kept: Collection[str], sure: str) -> str:
    """A row that is not `sure` gets no event."""
    raw = {"v": "JSON", "event": "VARCHAR"} | {
        name: "VARCHAR" if fields.FIELDS[name] in _UNQUOTED else "JSON" for name in ("chain", "id", *kept)
    }
    return f"""
        INSERT INTO {table}
        SELECT CASE WHEN {sure} THEN event::{_EVENT} END, hash(chain, id),
            {", ".join(_reading(name, 0) for name in kept)}
        FROM read_ndjson(
            ?, columns = {raw}, ignore_errors = true, hive_partitioning = false,
            compression = 'uncompressed', maximum_object_size = {MAX_LINE + 4096})"""


def _plain(records: Iterable[Record]) -> Iterator[bytes]:
    """The known fields, in a form that DuckDB is sure to read. It would refuse half a surrogate pair."""
    for record in records:
        kept = {
            n: value for n, value in record.items() if n in fields.FIELDS and fields.FIELDS[n].fits(value)
        }
        if "time" in kept and not kept["time"].endswith("Z"):
            kept["time"] = datetime.fromisoformat(kept["time"]).astimezone(UTC).isoformat()
        for name, value in kept.items():
            if isinstance(value, dict):
                # Keys that differ only in half a pair become the same, and a map may hold each just once.
                kept[name] = {key.encode(errors="replace").decode(): text for key, text in value.items()}
        text = json.dumps(kept, ensure_ascii=False, separators=(",", ":"))
        yield text.encode(errors="replace") + b"\n"
