"""Which columns are numbers. SQL would sum "1,234" as 1 and "n/a" as 0, so what is in doubt is an error."""

import re
from argparse import Namespace

from exitgate_agent.builtin.spreadsheets.scripts.readers import Value

PLAIN = re.compile(r"[-+]?(\d+|\d*\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
CODE = re.compile(r"\+?0\d+|\d{16,}|\+\d{7,}")  # Postcodes, long identifiers and telephone numbers.
NUMBER_LIKE = re.compile(r"[-+\u2212($€£¥\s]*[.,]?\d[\d.,'\u2019\s]*[-)%$€£¥\s]*")
DOTTED = re.compile(r"\d{1,2}\.\d{1,2}\.\d+|\d{4}\.\d\d\.\d\d")  # Dates and versions.
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


def typed(name: str, cells: list[tuple[int, Value]], options: Namespace) -> list[Value]:
    values = [None if value in options.null else value for _, value in cells]
    if name in options.text:
        return [None if value is None else str(value) for value in values]
    if options.delimiter is None and not options.decimal:  # JSON and workbooks say which values are text.
        return values
    texts = [value for value in values if isinstance(value, str)]
    numeric = sum(isinstance(value, int | float) for value in values) + sum(map(_number_like, texts))
    if 2 * numeric < len(values) - values.count(None) or any(map(CODE.fullmatch, texts)):
        return values
    for index, value in enumerate(values):
        if isinstance(value, str):
            values[index] = _number(value, options)
            if values[index] is None:
                raise ValueError(
                    f"Row {cells[index][0]} has {value!r} in the column {name!r}, which looks numeric. Give "
                    f"--decimal . or --decimal , if it is a number, --null {value!r} if it means no value, "
                    f"or --text {name!r} to keep the column as it is written."
                )
    return values


def _number_like(text: str) -> bool:
    return bool(PLAIN.fullmatch(text) or NUMBER_LIKE.fullmatch(text)) and not DOTTED.fullmatch(text)


def _number(text: str, options: Namespace) -> int | float | None:
    if options.decimal:
        text = _plain(text, options.decimal)
    elif options.delimiter == ";" and MAYBE_THOUSANDS.fullmatch(text):
        return None
    if not PLAIN.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def _plain(text: str, decimal: str) -> str:
    """Without a currency sign or separators of thousands, or nothing if those are out of place."""
    text = re.sub(r"\s*[$€£¥]\s*", "", text).replace("\u2212", "-")
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)
    whole, mark, fraction = text.partition(decimal)
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,'\u2019\s]\d{3})+", whole):
        whole = re.sub(r"[^-\d]", "", whole)
    return "" if "." in whole else f"{whole}.{fraction}" if mark else whole
