"""Reads logs as a stream of records. A bad line is counted and reported, and spoils no other.

A torn line is what a write that was cut short has left. Verification splits it with the same functions.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from exitgate.audit.blocks import LineBlock
from exitgate.audit.fields import fault
from exitgate.audit.logs import LogFiles
from exitgate.audit.records import VERSION, Record
from exitgate.terminal import count

MAX_REPORTS = 20


class LogReader:
    def __init__(
        self, logs: LogFiles | Iterable[Path], report: Callable[[str], None], *, typed: bool = False
    ) -> None:
        """With `typed`, a record whose fields are not of their types is a bad line too."""
        self._typed = typed
        self.logs = logs if isinstance(logs, LogFiles) else LogFiles(logs)
        self.logs.on_note = report
        self.bad_lines = 0
        self.reported: list[str] = []
        self._report = report
        self._unnamed = 0

    def __iter__(self) -> Iterator[Record]:
        for block in self.logs.read():
            yield from self.records(block)

    def records(self, block: LineBlock) -> Iterator[Record]:
        if block.fault:
            self._bad(block.file, block.line, block.fault)
        for number, line in enumerate(block.data.split(b"\n"), block.line):
            if not line or line.isspace():
                continue
            whole = _parse(line)
            for record in [whole] if whole else self._salvage(block.file, number, line):
                problem = self._problem(record)
                if problem:
                    self._bad(block.file, number, problem)
                else:
                    yield record

    def report_more(self) -> None:
        """For a reader that never ends: counts the bad lines that were too many to name."""
        if self._unnamed:
            self._report(f"{count(self._unnamed, 'more line')} could not be read.")
            self._unnamed = 0

    def _problem(self, record: Record) -> str | None:
        if record["v"] > VERSION:
            return f"a record of format {record['v']}; upgrade exitgate to read it"
        return fault(record) if self._typed else None

    def _salvage(self, name: str, number: int, line: bytes) -> list[Record]:
        """Reports a line that is no record, and gives the whole records that share it with a torn one."""
        parts = pieces(line)
        torn = begins_a_record(parts[0].rstrip()) and not _is_json(line)
        self._bad(name, number, "a torn record" if torn else "not an audit record")
        return list(filter(None, map(_parse, parts))) if torn else []

    def _bad(self, name: str, number: int, what: str) -> None:
        self.bad_lines += 1
        if self.bad_lines <= MAX_REPORTS:
            self.reported.append(f"{name}:{number}: {what}")
            self._report(self.reported[-1])
        else:
            self._unnamed += 1


def _parse(line: bytes) -> Record | None:
    try:
        record = json.loads(line.decode().removeprefix("\ufeff"))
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


RECORD_START = b'{"v":'
# Quotes inside JSON strings are escaped, so text from a request cannot hold this. A job's label or param may
# be named v, but its value is a string.
_BEFORE_A_RECORD = re.compile(rb'(?=\{"v":(?!"))')
# Writes that were cut within RECORD_START, spelt backwards: a search from the front would be quadratic.
_SHORT_STARTS_REVERSED = re.compile(rb'(?:(?:"v"|v"|")?\{)*+')
_HALF_A_TOKEN = re.compile(r"[a-z0-9.+\\-]{0,6}")


def pieces(line: bytes) -> list[bytes]:
    """A gate may append just as another's write is cut short, and then they share a line.

    Any run of writes that are too short to hold RECORD_START is given as one `{`.
    """
    found = []
    for part in _BEFORE_A_RECORD.split(line):
        short = _SHORT_STARTS_REVERSED.match(part[::-1])
        length = short.end() if short else 0
        if length < len(part):
            found.append(part[: len(part) - length])
        if length:
            found.append(b"{")
    return found


def begins_a_record(piece: bytes) -> bool:
    return RECORD_START.startswith(piece[: len(RECORD_START)])


def is_torn(piece: bytes) -> bool:
    """Whether it is the beginning of a record and no more, so that no lenient reader takes it for one."""
    # Some readers begin a new line at a carriage return.
    if not (begins_a_record(piece) and piece.isascii() and piece.decode().isprintable()):
        return False
    try:
        # Unlike `loads`, this does not fail on what follows a whole record.
        json.JSONDecoder().raw_decode(piece.decode())
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or bool(_HALF_A_TOKEN.fullmatch(error.doc, error.pos))
    except (ValueError, RecursionError):
        pass
    return False
