"""Load a table into SQLite, wholly or not at all."""

import json
import re
import sqlite3
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from exitgate_agent.builtin.spreadsheets.scripts import columns, common, readers
from exitgate_agent.builtin.spreadsheets.scripts.readers import Rows, Value

TOTAL = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)
READERS = {".json": readers.from_json, ".jsonl": readers.from_json, ".xlsx": readers.workbook}


def parse() -> Namespace:
    parser = common.parser(__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("table")
    parser.add_argument("--encoding", default="utf-8-sig")
    parser.add_argument("--delimiter", choices=readers.DELIMITERS, help="default: the heading's commonest")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="lines above the heading")
    parser.add_argument("--footer", type=int, metavar="N", help="rows to drop at the end, such as totals")
    parser.add_argument("--sheet", help="the worksheet of an .xlsx")
    parser.add_argument("--decimal", choices=".,", help="the decimal mark; allows 1,000 and currency signs")
    parser.add_argument(
        "--null", action="append", default=[], metavar="TEXT", help="text that means no value"
    )
    parser.add_argument("--text", action="append", default=[], metavar="COLUMN", help="keep a column as text")
    parser.add_argument("--replace", action="store_true", help="overwrite the table")
    return parser.parse_args()


def table(rows: Rows, options: Namespace) -> dict[str, list[Value]]:
    rows = [(number, row) for number, row in rows if any(value is not None for value in row)]
    if not rows:
        raise ValueError(f"{options.file} has no rows.")
    (first, heading), body = rows[0], _without_footer(rows[1:], options.footer)
    names = {index: str(name).strip() for index, name in enumerate(heading) if name is not None}
    advice = f"If row {first} is not the heading, give --skip; otherwise check --delimiter and the quoting."
    if len({name.lower() for name in names.values()}) < len(names):
        raise ValueError(f"Row {first} names a column twice. {advice}")
    for number, row in body:
        if any(value is not None and index not in names for index, value in enumerate(row)):
            raise ValueError(f"Row {number} has a value in a column with no heading. {advice}")
        if len(row) <= max(names):
            raise ValueError(
                f"Row {number} has {len(row)} fields, and the heading {max(names) + 1}. {advice}"
            )
        if row == heading:
            raise ValueError(f"Row {number} repeats the heading. Remove it from a copy of the file.")
    if unknown := set(options.text) - set(names.values()):
        raise ValueError(f"--text names no column: {', '.join(sorted(unknown))}.")
    cells = {name: [(number, row[index]) for number, row in body] for index, name in names.items()}
    return {name: columns.typed(name, column, options) for name, column in cells.items()}


def _without_footer(body: Rows, count: int | None) -> Rows:
    if count is None and body and TOTAL.fullmatch(str(next(v for v in body[-1][1] if v is not None))):
        raise ValueError(
            f"Row {body[-1][0]} looks like totals. --footer 1 drops it, and --footer 0 keeps it."
        )
    return body[:-count] if count else body


def store(data: dict[str, list[Value]], options: Namespace) -> str:
    name = _quoted(options.table)
    definition = ", ".join(f"{_quoted(column)} {_type(values)}" for column, values in data.items())
    with closing(sqlite3.connect(options.db, timeout=60, autocommit=False)) as database, database:
        if options.replace:
            database.execute(f"DROP TABLE IF EXISTS {name}")
        database.execute(f"CREATE TABLE {name} ({definition})")
        marks = ", ".join("?" * len(data))
        database.executemany(f"INSERT INTO {name} VALUES ({marks})", zip(*data.values(), strict=True))
    return f"{name} ({definition})"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _type(values: list[Value]) -> str:
    kinds = set(map(type, values))
    return "TEXT" if str in kinds else "REAL" if float in kinds else "INTEGER"


def main() -> None:
    options = parse()
    if options.file.stat().st_size > readers.MAX_BYTES:
        raise ValueError(f"{options.file} is over the limit of {readers.MAX_BYTES >> 20} MiB.")
    data = table(READERS.get(options.file.suffix.lower(), readers.delimited)(options), options)
    rows = list(zip(*data.values(), strict=True))
    print(f"Loaded {len(rows):,} rows into {store(data, options)}")
    for label, row in zip(("First", "Last"), rows[:1] + rows[1:][-1:], strict=False):
        print(f"{label}: {json.dumps(row, ensure_ascii=False)[:500]}")


if __name__ == "__main__":
    common.run(main)
