"""The files of a log, read once or again and again. Each pass gives only what is new.

A file is known by its first line, which holds a chain's name and a number. So it is still known after it has
been renamed, copied or compressed, and is new once it has been emptied.
"""

import os
import stat
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import Self, cast

from exitgate.audit.blocks import GZIP_ERRORS, LineBlock, ReadPosition, blocks, decompressed
from exitgate.audit.rotated import oldest_first, rotated_by_age
from exitgate.errors import UserError
from exitgate.terminal import escape_terminal

STDIN = Path("-")
STDIN_NAME = "standard input"
SETTLED_SECONDS = 2
"""A last line that has had no end for this long counts as torn, and no longer as being written."""


class LogFiles:
    def __init__(self, paths: Iterable[Path], *, with_rotated: bool = False, live: bool = False) -> None:
        self.paths = oldest_first({os.path.realpath(path): path for path in paths}.values())
        self.on_note: Callable[[str], object] = len
        self.on_progress: Callable[[int], None] | None = None
        """Is told how many bytes on disk this pass has got through."""
        self._with_rotated, self._live = with_rotated, live
        self._began = time.time()
        self._first_pass = True
        self._done = 0
        self._positions: dict[tuple[bytes, int], ReadPosition] = {}
        self._finished: set[tuple[int, ...]] = set()
        self._held: dict[Path, BufferedReader] = {}

    @classmethod
    def named(cls, paths: Sequence[Path], *, must_exist: bool = True, live: bool = False) -> Self:
        """The logs as a user names them: one that is named alone brings its rotated files.

        With `must_exist`, reading raises UserError if there is neither the log nor a rotated file.
        """
        logs = cls(paths, with_rotated=len(paths) == 1 and STDIN not in paths, live=live)
        if must_exist and not logs.files():
            return cls(paths, live=live)
        return logs

    def files(self) -> list[Path]:
        """Oldest first. They include what is rotated out of a log from now on, `with_rotated` or not."""
        found: list[Path] = []
        for path in self.paths:
            if self._with_rotated:
                found += _rotated(path)
            elif not self._first_pass:
                found += [old for old in _rotated(path) if _modified(old) >= self._began]
            if (self._first_pass and not self._with_rotated) or not _missing(path):
                found.append(path)
        return list(dict.fromkeys(found))

    def can_be_read_again(self) -> bool:
        """A pipe cannot."""
        return all(path != STDIN and path.is_file() for path in self.files())

    def from_the_start(self) -> "LogFiles":
        """The same logs, for one more reader."""
        return LogFiles(self.paths, with_rotated=self._with_rotated)

    def size(self) -> int:
        return total_size(self.files())

    def read(self) -> Iterator[LineBlock]:
        self._done = 0
        twins: Counter[bytes] = Counter()
        while self._held:
            path, file = self._held.popitem()
            # It may have been deleted since the last pass, or moved to a name that tells nothing.
            with file:
                yield from self._read(path, file, Counter())
        for path in self._listed():
            try:
                yield from self._open(path, twins)
            except OSError as error:
                may_be_gone = not self._first_pass or (self._with_rotated and path in self.paths)
                if not (may_be_gone and isinstance(error, FileNotFoundError)):
                    raise unreadable(path, error) from None
        self._first_pass = False

    def close(self) -> None:
        for file in self._held.values():
            file.close()

    def _listed(self) -> Iterator[Path]:
        """A log that is rotated while older files are being read, or just as it is opened, is not missed."""
        files = self.files()
        if not self._with_rotated:
            yield from files
            return
        yield from files[:-1]
        seen = set(files[:-1])
        newest = [path for path in self.files() if path not in seen]
        yield from newest
        seen.update(newest, self.paths)
        yield from (path for path in self.files() if path not in seen)

    def _open(self, path: Path, twins: Counter[bytes]) -> Iterator[LineBlock]:
        if path == STDIN:
            stdin = cast(BufferedReader, sys.stdin.buffer)
            stream = decompressed(stdin if hasattr(stdin, "peek") else BufferedReader(stdin))
            yield from blocks(STDIN_NAME, stream, ReadPosition())
            return
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                yield from blocks(escape_terminal(str(path)), decompressed(file), ReadPosition())
                return
            yield from self._read(path, file, twins)
            if self._live and path in self.paths:
                self._held[path] = file
                stack.pop_all()

    def _read(self, path: Path, held: BufferedReader, twins: Counter[bytes]) -> Iterator[LineBlock]:
        status = os.fstat(held.fileno())
        inode = (status.st_dev, status.st_ino)
        version = (*inode, status.st_size, status.st_mtime_ns)
        if version in self._finished:
            return
        growing = self._live and abs(time.time() - status.st_mtime) < SETTLED_SECONDS
        # A buffer of its own, since an earlier one may hold what has been overwritten.
        os.lseek(held.fileno(), 0, os.SEEK_SET)
        with open(held.fileno(), "rb", closefd=False) as file:
            stream, first, position = decompressed(file), b"", ReadPosition()
            with suppress(*GZIP_ERRORS):
                first = stream.readline(1024)
            if growing and len(first) < 1024 and not first.endswith(b"\n"):
                return
            if first:
                position = self._position(first.rstrip(), twins, path, stream, inode)
                position.inode = inode
            with suppress(*GZIP_ERRORS):
                stream.seek(position.offset)
            for block in blocks(escape_terminal(str(path)), stream, position, growing=growing):
                yield block
                if self.on_progress:
                    self.on_progress(self._done + file.tell())
        self._done += status.st_size
        if not growing:
            self._finished.add(version)

    def _position(
        self,
        first_line: bytes,
        twins: Counter[bytes],
        path: Path,
        stream: BufferedIOBase,
        inode: tuple[int, int],
    ) -> ReadPosition:
        """Where to go on reading the file that has this first line.

        In the first pass, a second file with the same first line is read whole, unless it is a copy. One that
        appears in a later pass is taken for the same file, renamed or compressed.
        """
        twin = self._positions.get((first_line, 0))
        if twin and self._first_pass:
            name = escape_terminal(str(path))
            if _repeats(stream, twin):
                if twin.inode != inode:
                    self.on_note(f"{name}: read from line {twin.line:,}, since it repeats an earlier file.")
                return twin
            self.on_note(f"{name} begins like an earlier file. Records in both are counted more than once.")
        key = (first_line, twins[first_line])
        twins[first_line] += 1
        if not self._first_pass and key not in self._positions:
            key = (first_line, 0)
        return self._positions.setdefault(key, ReadPosition())


def open_with_rotated(log: Path, stack: ExitStack) -> tuple[BufferedReader | None, list[Path]]:
    """The log, open unless it is missing, and the files that had been rotated out of it at that moment."""
    rotated = rotated_by_age(log)
    while True:
        try:
            file = stack.enter_context(log.open("rb"))
        except FileNotFoundError:
            file = None
        except OSError as error:
            raise unreadable(log, error) from None
        before, rotated = rotated, rotated_by_age(log)
        if rotated == before:
            return file, rotated


def total_size(paths: Iterable[Path]) -> int:
    total = 0
    for path in paths:
        with suppress(OSError):
            total += path.stat().st_size
    return total


def _rotated(log: Path) -> list[Path]:
    """While a file is being compressed both forms are there, and only the plain one is whole."""
    files = rotated_by_age(log)
    return [path for path in files if not (path.suffix == ".gz" and path.with_suffix("") in files)]


def _repeats(stream: BufferedIOBase, read: ReadPosition) -> bool:
    """Whether the stream starts with all that was read. Its last lines suffice: they hash the rest."""
    with suppress(*GZIP_ERRORS):
        stream.seek(read.offset - len(read.tail))
        return bool(read.tail) and stream.read(len(read.tail)) == read.tail
    return False


def _modified(path: Path) -> float:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime
    return 0


def _missing(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError) and path != STDIN
    return False


def unreadable(path: Path, error: OSError) -> UserError:
    hint = ""
    if isinstance(error, IsADirectoryError):
        hint = " Name a file, or give a state directory to --state."
    return UserError(f"Cannot read the audit log {escape_terminal(str(path))}: {error.strerror}.{hint}")
