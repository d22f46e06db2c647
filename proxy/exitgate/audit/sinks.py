"""Where the log's lines go. `append` hands the whole line to the kernel or raises OSError.

A line never continues a torn one, whoever tore it. A record that lacks only its newline counts as written,
since readers will take it for one.
"""

import errno
import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path

from exitgate.audit.rotated import is_at, next_name
from exitgate.streams import was_closed

_STREAMS = {
    **dict.fromkeys(("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"), 1),
    **dict.fromkeys(("/dev/stderr", "/dev/fd/2", "/proc/self/fd/2"), 2),
}


class StreamSink:
    """Standard output, a pipe or a device. A slow reader holds the gate up: no log, no traffic."""

    def __init__(self, descriptor: int) -> None:
        self.name = "-"
        self._descriptor = descriptor
        self._torn = False

    def append(self, line: bytes) -> None:
        rest = b"\n" + line if self._torn else line
        while rest:
            try:
                written = os.write(self._descriptor, rest)
            except OSError:
                if rest == b"\n":
                    return
                raise
            self._torn = not rest[:written].endswith(b"\n")
            rest = rest[written:]

    def close(self) -> None:
        os.close(self._descriptor)


class FileSink:
    """A regular file that other gates may append to, and that may be renamed or deleted at any time."""

    def __init__(self, path: Path, rotate_bytes: int = 0) -> None:
        """It is rotated once it holds `rotate_bytes`, unless that is 0."""
        self.name = os.path.realpath(path)
        self._path = Path(self.name)
        self._rotate_bytes = rotate_bytes
        self._end = 0
        self._open()
        # A sandbox that is about to start may hold the file in place for all of this gate's life.
        self._make_room()

    def append(self, line: bytes) -> None:
        size = self._make_room()
        if size != self._end and self._torn(size):
            line = b"\n" + line
        # One call, since another gate's line could land between two.
        written = os.write(self._descriptor, line)
        if written < len(line) - 1:
            raise OSError(errno.ENOSPC, "there was room for only part of a record")
        self._end = size + len(line)

    def close(self) -> None:
        os.close(self._descriptor)

    def _open(self) -> None:
        # A link put in the log's place would steer lines that hold hostile text into some other file.
        if Path(os.path.realpath(self._path)) != self._path:
            raise OSError(errno.ELOOP, "its path now goes through a symbolic link")
        with suppress(FileExistsError):
            self._path.parent.mkdir(mode=0o700, parents=True)
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "it is no longer a regular file")
        if status.st_mode & stat.S_IRWXO:
            with suppress(PermissionError):
                os.fchmod(descriptor, 0o600)
        self._descriptor, self._status = descriptor, status
        self._end = 0

    def _make_room(self) -> int:
        """Gives the size of the file to write to. If it cannot be rotated, it grows."""
        size = self._follow_path()
        if not 0 < self._rotate_bytes <= size:
            return size
        with suppress(OSError):
            self._rotate()
        return self._follow_path()

    def _rotate(self) -> None:
        """A gate that is just writing puts one more line into the old file, which breaks no chain."""
        fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            if not is_at(self._path, self._descriptor):
                return
            old = os.fstat(self._descriptor)
            self._path.rename(next_name(self._path))
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        self._follow_path()
        # A log shipper's group keeps its access.
        os.fchown(self._descriptor, -1, old.st_gid)
        os.fchmod(self._descriptor, old.st_mode & 0o660)

    def _follow_path(self) -> int:
        """Makes sure that the open file is the one at the path, and returns its size."""
        try:
            status = os.stat(self.name)  # noqa: PTH116 (for every record, and `Path.stat` takes twice as long)
            if os.path.samestat(status, self._status):
                return status.st_size
        except FileNotFoundError:
            pass
        old = self._descriptor
        self._open()
        os.close(old)
        return self._status.st_size

    def _torn(self, size: int) -> bool:
        while size and os.pread(self._descriptor, 1, size - 1) != b"\n":
            # Another gate's write can be seen half-way. Touching the file waits for that write to end.
            with suppress(PermissionError):
                os.utime(self._descriptor)
            before, size = size, os.fstat(self._descriptor).st_size
            if size == before:
                return True
        return False


def open_sink(path: Path | None, rotate_bytes: int = 0) -> StreamSink | FileSink:
    stream = _STREAMS.get(str(path)) if path else 1
    if stream and was_closed(stream):
        raise OSError(errno.EBADF, "that stream is closed, so nothing would be logged")
    if path is None or path == Path("/dev/stdout"):
        return StreamSink(os.dup(1))
    if not path.exists() or path.is_file():
        return FileSink(path, rotate_bytes)
    # Without O_NONBLOCK, a named pipe that nobody reads would hang start-up in silence.
    descriptor = os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return StreamSink(descriptor)
