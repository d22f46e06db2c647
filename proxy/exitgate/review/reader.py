"""Reads logs as a stream of records. A bad line is counted and reported, and spoils no other."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

from exitgate.audit.records import VERSION, Record
from exitgate.errors import UserError
from exitgate.terminal import inert

STDIN = Path("-")
MAX_LINE = 1 << 20
MAX_REPORTS = 20
# Quotes inside JSON strings are escaped, so text from a request cannot hold this.
_RECORD_START = b'{"v":'


class LogReader:
    def __init__(self, paths: Iterable[Path], report: Callable[[str], None]) -> None:
        self.bad_lines = 0
        self._paths = list(paths)
        self._report = report

    def __iter__(self) -> Iterator[Record]:
        for path in self._paths:
            name = "standard input" if path == STDIN else inert(str(path))
            try:
                with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
                    yield from self._records(name, file)
            except OSError as error:
                raise UserError(f"Cannot read the audit log {name}: {error.strerror}.") from None

    def _records(self, name: str, file: BinaryIO) -> Iterator[Record]:
        for number, line in enumerate(_lines(file), 1):
            if line is None:
                self._bad(name, number, "longer than 1 MiB, so not an audit record")
            elif not line.isspace():
                record = _parse(line) or self._salvage(name, number, line)
                if record and record["v"] > VERSION:
                    self._bad(name, number, f"a record of format {record['v']}; upgrade exitgate to read it")
                elif record:
                    yield record

    def _salvage(self, name: str, number: int, line: bytes) -> Record | None:
        """A gate may append just as another tears its line, and then the whole record follows the torn."""
        torn = _RECORD_START.startswith(line[: len(_RECORD_START)].rstrip()) and not _is_json(line)
        self._bad(name, number, "a torn record" if torn else "not an audit record")
        start = line.rfind(_RECORD_START)
        return _parse(line[start:]) if torn and start > 0 else None

    def _bad(self, name: str, number: int, what: str) -> None:
        self.bad_lines += 1
        if self.bad_lines <= MAX_REPORTS:
            self._report(f"{name}:{number}: {what}")


def _lines(file: BinaryIO) -> Iterator[bytes | None]:
    """None stands for a line that is too long to hold."""
    while line := file.readline(MAX_LINE):
        if len(line) < MAX_LINE or line.endswith(b"\n"):
            yield line
            continue
        while line and not line.endswith(b"\n"):
            line = file.readline(MAX_LINE)
        yield None


def _parse(line: bytes) -> Record | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or type(record.get("v")) is not int or record["v"] < 1:
        return None
    return record if record["v"] > VERSION or isinstance(record.get("event"), str) else None


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True
