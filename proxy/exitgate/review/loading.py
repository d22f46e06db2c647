"""Gets blocks of lines into DuckDB at its own speed, and leaves every doubt to the line reader.

Left to itself, DuckDB would take "1" for 1, give no line numbers, and give up on a file for one long line or
a cut gzip. So it hands over each value unconverted, and only says which rows are beyond doubt. Every
other line is judged by the line reader, and loaded again.
"""

import json
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import cycle, islice
from pathlib import Path

from duckdb import DuckDBPyConnection

from exitgate.audit.records import VERSION, Record
from exitgate.review import fields
from exitgate.review.blocks import MAX_LINE, PIECE, Block
from exitgate.review.reader import LogReader

BLOCKS_AT_ONCE = 96_000_000 // PIECE
_KEPT = "sure AND time IS NOT NULL"

# Texts come without their quotes, which is much quicker, and any other value in their place comes as JSON.
_UNQUOTED = (fields.TEXT, fields.TIME)
# For each kind, from what stands at @: the value, and whether that is surely what the line reader would say.
_READINGS = {
    fields.TEXT: ("@", "NOT json_valid(@)"),
    fields.COUNT: ("TRY_CAST(@ AS BIGINT)", "TRY_CAST(@ AS BIGINT) >= 0 AND NOT contains(@, '.')"),
    fields.AMOUNT: ("TRY_CAST(@ AS DOUBLE)", "TRY_CAST(@ AS DOUBLE) BETWEEN 0 AND 9e18"),
    fields.FLAG: ("@ = 'true'", "@ = 'true' OR @ = 'false'"),
    fields.TIME: ("TRY_CAST(@ AS TIMESTAMP)", "strlen(@) = 27 AND prefix(@, '2') AND suffix(@, 'Z')"),
    fields.TEXTS: ("@", r"""@ = '[]' OR regexp_full_match(@, '\[("([^"\\]|\\.)*",?)*\]')"""),
}


@dataclass(frozen=True, slots=True)
class _Batch:
    file: Path
    blocks: list[tuple[Block, int]]
    """Each without its data, which is in the file, and with the length of that."""


class Loader:
    """Fills the view `loaded`, where `exchange` is the same for a request and all that belongs to it."""

    def __init__(self, database: DuckDBPyConnection, spool: Path, unneeded: Collection[str]) -> None:
        """The `unneeded` fields of requests and responses are neither checked nor kept."""
        self._database, self._spool = database, spool
        # An empty cell takes as much time and room as a full one, so rare records have a table of their own.
        common = [name for name in fields.FIELDS if name not in (*fields.RARE, *unneeded)]
        self._bulk = _insert("bulk", common, _sure(common))
        self._judged = _insert("judged", fields.FIELDS, "true")
        for table, names in (("bulk", common), ("judged", fields.FIELDS)):
            # Lists stay JSON, which takes far less room.
            declared = ", ".join(f'"{n}" {fields.FIELDS[n].column.removesuffix("[]")}' for n in names)
            database.execute(f"CREATE TABLE {table} (sure BOOLEAN, exchange UBIGINT, {declared})")
        database.execute(f"CREATE VIEW loaded AS FROM bulk WHERE {_KEPT} UNION ALL BY NAME FROM judged")

    def load(self, reader: LogReader) -> bool:
        """Whether there was anything new."""
        batches, found = self._batches(reader.logs.read()), False
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(next, batches, None)
            while batch := coming.result():
                coming, found = ahead.submit(next, batches, None), True
                self._load(batch, reader)
        return found

    def _batches(self, blocks: Iterator[Block]) -> Iterator[_Batch]:
        """One file is written while the other is loaded. Writing over them is quicker than making more."""
        for name in cycle(("even.jsonl", "odd.jsonl")):
            batch = _Batch(self._spool / name, [])
            batch.file.touch()
            with batch.file.open("r+b") as file:
                for block in islice(blocks, BLOCKS_AT_ONCE):
                    length = file.write(block.data)
                    if block.data and not block.data.endswith(b"\n"):
                        length += file.write(b"\n")
                    batch.blocks.append((replace(block, data=b""), length))
                file.truncate()
            if not batch.blocks:
                return
            yield batch

    def _load(self, batch: _Batch, reader: LogReader) -> None:
        rows = self._take(self._bulk, batch.file)
        [(last,)] = self._database.execute("SELECT coalesce(max(rowid), 0) FROM bulk").fetchall()
        first = last + 1 - rows
        doubted: list[int] | None = None
        # Rows are lines, in order, unless a line was blank or ran into the next.
        if rows == sum(block.lines for block, _ in batch.blocks):
            query = f"SELECT rowid - $1 FROM bulk WHERE rowid >= $1 AND NOT ({_KEPT}) ORDER BY 1"
            doubted = [row for (row,) in self._database.execute(query, [first]).fetchall()]
        else:
            self._database.execute("UPDATE bulk SET sure = false WHERE rowid >= ?", [first])
        with (judged := self._spool / "judged.jsonl").open("wb") as file:
            for block in _again(batch, doubted):
                file.writelines(_plain(reader.records(block)))
        self._take(self._judged, judged)

    def _take(self, insert: str, file: Path) -> int:
        if not file.stat().st_size:
            return 0
        [(rows,)] = self._database.execute(insert, [str(file)]).fetchall()
        return int(rows)


def _again(batch: _Batch, doubted: list[int] | None) -> Iterator[Block]:
    """The batch's lines with these numbers, or all of them, and its faults."""
    first = 0
    with batch.file.open("rb") as file:
        for block, length in batch.blocks:
            if doubted is None or block.fault:
                yield replace(block, data=file.read(length))
            elif own := doubted[bisect_left(doubted, first) : bisect_left(doubted, first + block.lines)]:
                lines = file.read(length).split(b"\n")
                yield from (Block(block.file, block.line + n - first, lines[n - first]) for n in own)
            else:
                file.seek(length, 1)
            first += block.lines


def _reading(name: str, part: int) -> str:
    return "(" + _READINGS[fields.FIELDS[name]][part].replace("@", f'("{name}"::VARCHAR)') + ")"


def _sure(names: Iterable[str]) -> str:
    typed = (f'("{n}" IS NULL OR {_reading(n, 1)})' for n in names if n != "event")
    return f"""v::VARCHAR = '{VERSION}'
        AND (event IN ('response', 'lookup', 'seal') OR event = 'request' AND verdict IN ('allow', 'deny'))
        AND {" AND ".join(typed)}"""


def _insert(table: str, kept: Collection[str], sure: str) -> str:
    raw = {"v": "JSON"} | {
        name: "VARCHAR" if fields.FIELDS[name] in _UNQUOTED else "JSON" for name in ("chain", "id", *kept)
    }
    return f"""
        INSERT INTO {table}
        SELECT CASE WHEN {sure} THEN true ELSE false END, hash(chain, id),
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
        text = json.dumps(kept, ensure_ascii=False, separators=(",", ":"))
        yield text.encode(errors="replace") + b"\n"
