"""Write queries to a workbook, a sheet each. Text stays text, and never becomes a formula."""

import math
import re
import tempfile
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import cast

from openpyxl import Workbook
from openpyxl.cell import Cell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.worksheet import Worksheet

from exitgate_agent.builtin.spreadsheets.scripts import common

MAX_ROWS, MAX_CHARS, MAX_DIGITS, MAX_TITLE = 1_048_576, 32_767, 15, 31  # Excel's limits.
# The format writes what XML cannot hold as _xHHHH_, so text that looks like that is escaped too.
ESCAPED = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
Value = str | int | float | bytes | None


def put(cell: Cell, value: Value, number_format: str | None = None) -> None:
    if isinstance(value, bytes):
        value = value.hex()
    elif (isinstance(value, int) and abs(value) >= 10**MAX_DIGITS) or value in (math.inf, -math.inf):
        value = str(value)
    if not isinstance(value, str):
        cell.value, cell.number_format = value, number_format or "General"
        return
    if len(text := ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", value)) > MAX_CHARS:
        raise ValueError(f"Cell {cell.coordinate} would have {len(text):,} characters; {MAX_CHARS:,} fit.")
    cell.value, cell.data_type = text, "s"
    cell.number_format = "@"  # Or editing the cell would make a formula of it.


def fill(
    sheet: Worksheet, names: list[str], rows: Iterable[Sequence[Value]], formats: dict[str, str]
) -> None:
    widths = [0] * len(names)
    for number, row in enumerate(chain([names], rows), 1):
        if number > MAX_ROWS:
            raise ValueError(f"The sheet {sheet.title} would have over {MAX_ROWS:,} rows.")
        for index, value in enumerate(row):
            put(cast(Cell, sheet.cell(number, index + 1)), value, formats.get(names[index]))
            widths[index] = max(widths[index], len(str(value)))
    for column, width in enumerate(widths, 1):
        sheet.cell(1, column).font = Font(bold=True)
        sheet.column_dimensions[get_column_letter(column)].width = min(width + 4, 60)
    sheet.freeze_panes, sheet.auto_filter.ref = "A2", sheet.dimensions


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--sheet", nargs=2, metavar=("TITLE", "SQL"), action="append", required=True)
    parser.add_argument("--format", nargs=2, metavar=("COLUMN", "FORMAT"), action="append", default=[])
    parser.add_argument("--replace", action="store_true", help="overwrite the file")
    options = parser.parse_args()
    if options.file.exists() and not options.replace:
        raise ValueError(f"{options.file} exists. Give --replace to overwrite it.")
    database, book, formats, seen = common.read_only(options.db), Workbook(), dict(options.format), set()
    book.remove(book.worksheets[0])
    for title, sql in options.sheet:
        if not 0 < len(title) <= MAX_TITLE or title.lower() in map(str.lower, book.sheetnames):
            raise ValueError(f"A sheet needs a title of its own, of up to {MAX_TITLE} characters: {title!r}.")
        names, rows = common.select(database, sql)
        fill(book.create_sheet(title), names, rows, formats)
        seen.update(names)
    if unknown := formats.keys() - seen:
        raise ValueError(f"--format names a column that no sheet has: {', '.join(sorted(unknown))}.")
    options.file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.file.parent) as directory:
        book.save(draft := Path(directory, "draft.xlsx"))
        draft.replace(options.file)
    print(
        f"Wrote {options.file}:", ", ".join(f"{sheet.title} ({sheet.max_row - 1:,} rows)" for sheet in book)
    )


if __name__ == "__main__":
    common.run(main)
