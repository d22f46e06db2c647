"""Rows as aligned text and as CSV. A cell can neither steer a terminal nor be a spreadsheet's formula."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import TextIO

from rich.cells import cell_len

from exitgate.terminal import escape_terminal

_WIDEST = 60
"""A longer cell is printed whole, and does not widen its column."""
# Some spreadsheets split a line at semicolons, so a cell may also start after one.
_BEFORE_FORMULA = re.compile('(?:^|(?<=;))(?=[ "]*[-=+@\uff1d\uff0b\uff0d\uff20])')


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> Iterator[str]:
    widths = [
        max((n for n in map(cell_len, cells) if n <= _WIDEST), default=0) for cells in zip(*rows, strict=True)
    ]
    for row in rows:
        gaps = (" " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True))
        cells = (
            gap + text if n in right else text + gap
            for n, (text, gap) in enumerate(zip(row, gaps, strict=True))
        )
        yield "  ".join(cells).rstrip()


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def cell(value: object) -> str:
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    elif isinstance(value, bool | list | tuple | dict):
        value = json.dumps(value, default=str)
    elif isinstance(value, Decimal):
        value = f"{value:f}"
    return "" if value is None else escape_terminal(str(value))


def csv_writer(file: TextIO, names: Sequence[str]) -> Callable[[Iterable[object]], object]:
    """Writes the heading, and gives what writes a row."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_defused, names))
    return lambda row: writer.writerow(map(_defused, row))


def _defused(value: object) -> str:
    if is_number(value):
        return cell(value)
    return _BEFORE_FORMULA.sub("'", cell(value))
