"""How far each chain has got, kept in the state directory: a log cannot show that its own end is missing.

A gate rewrites its own small file around each record, and holds a lock on it for as long as it lives. When it
stops, the head moves to one shared file, so that the directory stays small.
"""

import fcntl
import json
import os
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from exitgate.audit.records import FIRST_PREV
from exitgate.audit.sinks import FileSink
from exitgate.errors import UserError
from exitgate.terminal import escape_terminal

_DIRECTORY = "chains"
_STOPPED = "stopped.jsonl"
_SHAPE = {"chain": str, "log": str, "seq": int, "hash": str, "time": str, "next": str}


class ChainHead(NamedTuple):
    chain: str
    log: str
    """The real path that the chain was written to, or "-" for a stream."""
    seq: int
    hash: str
    time: str
    next: str
    """The hash of a record that the gate was about to write, or else zeros."""
    gate: Literal["running", "stopped", "crashed"]


class HeadFile:
    """Raises OSError only when it is made. A head may lag behind its log, and is never ahead of it."""

    def __init__(self, state: Path, chain: str, log: str) -> None:
        self._path = state / _DIRECTORY / f"{chain}.head"
        self._start = json.dumps({"chain": chain, "log": log})[:-1]
        self._state = self._line = b""
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def advance(self, seq: int, digest: str, time: str) -> None:
        self._state = f'{self._start}, "seq": {seq}, "hash": "{digest}", "time": "{time}"'.encode()
        self.announce(FIRST_PREV)

    def announce(self, digest: str) -> None:
        """Call before a record is written, so that a gate which dies just after still vouches for it."""
        if not self._state:
            return
        # Never shorter than the line before, and in a block that the file has, so a full disk does no harm.
        self._line = b'%b, "next": "%b"}\n' % (self._state, digest.encode())
        try:
            os.pwrite(self._descriptor, self._line, 0)
        except OSError:
            # A stale head would make the records after it look forged.
            with suppress(OSError):
                self._path.unlink()

    def close(self, *, stopped: bool) -> None:
        with suppress(OSError):
            if stopped:
                with closing(FileSink(self._path.with_name(_STOPPED))) as shared:
                    shared.append(self._line)
            if stopped or not self._line:
                self._path.unlink()
        os.close(self._descriptor)


def read_heads(state: Path, *, with_stopped: bool = True) -> dict[str, ChainHead]:
    """Call before reading the log, which then holds at least what these say."""
    directory = state / _DIRECTORY
    heads: list[ChainHead | None] = []
    try:
        with suppress(FileNotFoundError):
            heads += [_own_head(path) for path in directory.iterdir() if _is_head(path)]
            # Last, so that a gate which stops meanwhile is in one place or the other.
            stopped = directory / _STOPPED
            if with_stopped and stopped.is_file():
                with stopped.open("rb") as lines:
                    heads += [_parse(line, "stopped") for line in lines]
    except OSError as error:
        raise UserError(
            f"Cannot read {escape_terminal(str(error.filename or directory))}: {error.strerror}."
        ) from None
    return {head.chain: head for head in heads if head}


def _is_head(path: Path) -> bool:
    return path.suffix == ".head" and path.is_file()


def _own_head(path: Path) -> ChainHead | None:
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            # A read can see half of a write, but two in a row do not see the same half.
            previous, line = None, os.pread(file.fileno(), 1 << 16, 0)
            while line != previous:
                previous, line = line, os.pread(file.fileno(), 1 << 16, 0)
            return _parse(line, "running")
        return _parse(file.read(1 << 16), "crashed")
    return None


def _parse(line: bytes, gate: Literal["running", "stopped", "crashed"]) -> ChainHead | None:
    """None for what a full disk or a gate killed at its very start has left."""
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or any(type(fields.get(k)) is not kind for k, kind in _SHAPE.items()):
        return None
    return ChainHead(**{name: fields[name] for name in _SHAPE}, gate=gate)
