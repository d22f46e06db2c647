"""Where the log's lines go. `append` hands the whole line to the kernel or raises OSError.

A line never continues a torn one, whoever tore it.
"""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path


class StreamSink:
    """Standard output, a pipe or a device. A slow reader holds the gate up: no log, no traffic."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._torn = False

    def append(self, line: bytes) -> None:
        rest = b"\n" + line if self._torn else line
        while rest:
            written = os.write(self._descriptor, rest)
            self._torn = not rest[:written].endswith(b"\n")
            rest = rest[written:]

    def close(self) -> None:
        os.close(self._descriptor)


class FileSink:
    """A regular file that other gates may append to, and that may be renamed or deleted at any time."""

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        self._end = 0
        self._open()

    def append(self, line: bytes) -> None:
        size = self._follow_path()
        if size != self._end and self._torn(size):
            line = b"\n" + line
        # One call, since another gate's line could land between two.
        if os.write(self._descriptor, line) < len(line):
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

    def _follow_path(self) -> int:
        """Makes sure that the open file is the one at the path, and returns its size."""
        try:
            status = self._path.stat()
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


def open_sink(path: Path | None) -> StreamSink | FileSink:
    if path is None or path == Path("/dev/stdout"):
        return StreamSink(os.dup(1))
    if not path.exists() or path.is_file():
        return FileSink(path)
    # Without O_NONBLOCK, a named pipe that nobody reads would hang start-up in silence.
    descriptor = os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return StreamSink(descriptor)
