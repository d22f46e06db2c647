"""What the scripts share. Bad input ends one with a sentence."""

import argparse
import csv
import io
import sqlite3
import sys
from collections.abc import Callable
from pathlib import Path


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--db", type=Path, default=Path("data.db"), help="the SQLite file (default: data.db)")
    return parser


def read_only(path: Path) -> sqlite3.Connection:
    if not path.is_file():
        raise ValueError(f"There is no database {path}. Load a table first.")
    database = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
    database.execute("PRAGMA query_only = ON")
    return database


def select(database: sqlite3.Connection, sql: str) -> tuple[list[str], sqlite3.Cursor]:
    if not (rows := database.execute(sql)).description:
        raise ValueError(f"This is not a query: {sql!r}")
    return [column[0] for column in rows.description], rows


def run(main: Callable[[], None]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # What the agent reads, whatever the locale.
    try:
        main()
    except (ValueError, OSError, LookupError, OverflowError, csv.Error, sqlite3.Error) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
