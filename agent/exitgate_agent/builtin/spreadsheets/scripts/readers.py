"""A file's rows, each with its number in the file. The first is the heading."""

import csv
import io
import json
import re
import zipfile
from argparse import Namespace
from datetime import date, datetime, time, timedelta
from pathlib import Path

Value = str | int | float | None
Rows = list[tuple[int, list[Value]]]
MAX_BYTES = 100 << 20
DELIMITERS = ",;\t|"


def delimited(options: Namespace) -> Rows:
    lines = io.StringIO(_text(options.file, options.encoding), newline=None).readlines()
    skip = options.skip
    if declared := re.fullmatch(r"sep=(.)\s*", "".join(lines[:1])):  # Excel's hint.
        options.delimiter, skip = options.delimiter or declared[1], max(skip, 1)
    heading = re.sub(r'"[^"]*"', "", next((line for line in lines[skip:] if line.strip()), ""))
    options.delimiter = options.delimiter or max(DELIMITERS, key=heading.count)
    csv.field_size_limit(MAX_BYTES)
    reader = csv.reader(lines[skip:], delimiter=options.delimiter, skipinitialspace=True, strict=True)
    try:
        return [(skip + reader.line_num, [cell.strip() or None for cell in row]) for row in reader]
    except csv.Error as error:
        raise ValueError(f"Line {skip + reader.line_num} has broken quoting: {error}.") from None


def from_json(options: Namespace) -> Rows:
    text = _text(options.file, options.encoding)
    try:
        if options.file.suffix.lower() == ".json":
            records = json.loads(text)
        else:
            records = [json.loads(line) for line in text.split("\n") if line.strip()]
    except json.JSONDecodeError as error:
        raise ValueError(f"This is not JSON ({error}): {error.doc[error.pos :][:80]!r}") from None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError(f"The JSON is not an array of objects. It starts: {text[:200]!r}")
    names = list(dict.fromkeys(name for record in records for name in record))
    return [
        (0, names),
        *((n, [_value(record.get(name)) for name in names]) for n, record in enumerate(records, 1)),
    ]


def workbook(options: Namespace) -> Rows:
    from openpyxl import load_workbook

    try:
        values, formulas = (load_workbook(options.file, data_only=only) for only in (True, False))
    except zipfile.BadZipFile:
        raise ValueError(f"{options.file} is not an .xlsx workbook.") from None
    titles = values.sheetnames
    if (title := options.sheet or (titles[0] if len(titles) == 1 else None)) not in titles:
        raise ValueError(f"Choose a sheet with --sheet: {', '.join(titles)}.")
    rows: Rows = []
    for number, row in enumerate(values[title].iter_rows(min_row=options.skip + 1), options.skip + 1):
        for cell in row:
            if (
                cell.value is None
                and cell.data_type == "n"
                and formulas[title][cell.coordinate].data_type == "f"
            ):
                raise ValueError(
                    f"{cell.coordinate} is a formula with no stored result. Recalculate and save."
                )
        rows.append((number, [_value(cell.value) for cell in row]))
    return rows


def _text(path: Path, encoding: str) -> str:
    try:
        text = path.read_bytes().decode(encoding)
    except UnicodeError as error:
        raise ValueError(f"{error}. Give --encoding, such as cp1252 or utf-16.") from None
    if "\0" in text:
        raise ValueError(f"{path} is not text in {encoding}. Give --encoding, such as utf-16-le.")
    return text


def _value(value: object) -> Value:
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, date | time | timedelta) or (isinstance(value, int) and abs(value) >= 1 << 63):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    return json.dumps(value, ensure_ascii=False)
