"""Gets blocks of lines into DuckDB at its own speed, and leaves every doubt to the line reader.

Left to itself, DuckDB would take "1" for 1, give no line numbers, and give up on a file for one long line or
a cut gzip. So it hands over each value as raw JSON, and only says which rows are beyond doubt. A block with
any other row is judged line by line, and loaded again.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path

from duckdb import DuckDBPyConnection

from exitgate.audit.records import VERSION, Record
from exitgate.review import fields
from exitgate.review.blocks import MAX_LINE, Block
from exitgate.review.reader import LogReader

BLOCKS_AT_ONCE = 96

# For each kind, from the raw JSON at @: the value, and whether that is surely what the line reader would say.
_READINGS = {
    fields.TEXT: ("@ ->> '$'", """prefix(@, '"')"""),
    fields.COUNT: ("TRY_CAST(@ AS BIGINT)", "TRY_CAST(@ AS BIGINT) >= 0 AND NOT contains(@, '.')"),
    fields.AMOUNT: ("TRY_CAST(@ AS DOUBLE)", "TRY_CAST(@ AS DOUBLE) BETWEEN 0 AND 9e18"),
    fields.FLAG: ("@ = 'true'", "@ = 'true' OR @ = 'false'"),
    fields.TIME: ("TRY_CAST(@ AS TIMESTAMP)", "@ LIKE '2___-__-__T__:__:__.______Z'"),
    fields.TEXTS: ("@", r"""@ = '[]' OR regexp_full_match(@, '\[("([^"\\]|\\.)*",?)*\]')"""),
}


@dataclass(frozen=True, slots=True)
class _Batch:
    file: Path
    blocks: list[tuple[Block, int]]
    """Each without its data, which is in the file, and with the length of that."""


class Loader:
    """Fills the table `loaded`, where `exchange` is the same for a request and all that belongs to it."""

    def __init__(self, database: DuckDBPyConnection, spool: Path, columns: Collection[str]) -> None:
        self._database, self._spool = database, spool
        self._insert = _insert(columns)
        # Lists stay JSON, which takes far less room.
        declared = ", ".join(f'"{name}" {fields.FIELDS[name].column.removesuffix("[]")}' for name in columns)
        database.execute(f"CREATE TABLE loaded (sure BOOLEAN, exchange UBIGINT, {declared})")

    def load(self, reader: LogReader) -> bool:
        """Whether there was anything new."""
        batches, found = self._batches(reader.logs.read()), False
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(next, batches, None)
            while batch := coming.result():
                coming, found = ahead.submit(next, batches, None), True
                self._load(batch, reader)
                batch.file.unlink()
        return found

    def _batches(self, blocks: Iterator[Block]) -> Iterator[_Batch]:
        for number in count():
            batch = _Batch(self._spool / f"{number}.jsonl", [])
            with batch.file.open("wb") as file:
                for block in islice(blocks, BLOCKS_AT_ONCE):
                    length = file.write(block.data)
                    if block.data and not block.data.endswith(b"\n"):
                        length += file.write(b"\n")
                    batch.blocks.append((replace(block, data=b""), length))
            if not batch.blocks:
                return
            yield batch

    def _load(self, batch: _Batch, reader: LogReader) -> None:
        rows = self._take(batch.file)
        [(last,)] = self._database.execute("SELECT coalesce(max(rowid), 0) FROM loaded").fetchall()
        row = last + 1 - rows
        # Rows are lines, in order, unless a line was blank or ran into the next.
        aligned = rows == sum(block.lines for block, _ in batch.blocks)
        if not aligned:
            self._database.execute("DELETE FROM loaded WHERE rowid >= ?", [row])
        query = "SELECT rowid FROM loaded WHERE rowid >= ? AND NOT (sure AND time IS NOT NULL)"
        doubted = {rowid for (rowid,) in self._database.execute(query, [row]).fetchall()}
        judged = self._spool / "judged.jsonl"
        with batch.file.open("rb") as source, judged.open("wb") as file:
            for block, length in batch.blocks:
                end = row + block.lines
                if aligned and not block.fault and (not doubted or doubted.isdisjoint(range(row, end))):
                    source.seek(length, 1)
                else:
                    self._database.execute("DELETE FROM loaded WHERE rowid >= ? AND rowid < ?", [row, end])
                    file.writelines(_plain(reader.records(replace(block, data=source.read(length)))))
                row = end
        self._take(judged)

    def _take(self, file: Path) -> int:
        if not file.stat().st_size:
            return 0
        [(rows,)] = self._database.execute(self._insert, [str(file)]).fetchall()
        return int(rows)


def _insert(columns: Collection[str]) -> str:
    def read(name: str, part: int) -> str:
        return "(" + _READINGS[fields.FIELDS[name]][part].replace("@", f'("{name}"::VARCHAR)') + ")"

    typed = " AND ".join(f'("{name}" IS NULL OR {read(name, 1)})' for name in fields.FIELDS)
    sure = f"""v::VARCHAR = '{VERSION}' AND event IS NOT NULL AND {typed}
        AND (event::VARCHAR != '"request"' OR verdict::VARCHAR IN ('"allow"', '"deny"'))"""
    raw = dict.fromkeys(("v", *fields.FIELDS), "JSON") | {"time": "VARCHAR"}
    return f"""
        INSERT INTO loaded
        SELECT CASE WHEN {sure} THEN true ELSE false END, hash(chain, id),
            {", ".join(read(name, 0) for name in columns)}
        FROM read_ndjson(
            ?, columns = {raw}, ignore_errors = true, hive_partitioning = false,
            compression = 'uncompressed', maximum_object_size = {2 * MAX_LINE})"""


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
