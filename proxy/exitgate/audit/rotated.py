"""The names of a log's rotated files, and the lock that keeps a log from being rotated."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

DEFAULT_BYTES = 100_000_000
# Ours, and logrotate's by number and by date.
_SUFFIX = r"(?:\.\d+|[.-]\d{4}[\dTZ:._-]{4,})?"
_COMPRESSED = r"(?:\.(?:gz|bz2|xz|zst))?"


def rotated_files(log: Path) -> list[Path]:
    """The regular files beside `log` that were rotated out of it, by name."""
    pattern = re.compile(re.escape(log.name) + _SUFFIX + _COMPRESSED)
    with suppress(OSError), os.scandir(log.parent) as entries:
        found = [
            e
            for e in entries
            if e.name != log.name and pattern.fullmatch(e.name) and e.is_file(follow_symlinks=False)
        ]
        return sorted(map(Path, found))
    return []


def original(file: Path) -> Path:
    """The log that `file` was rotated out of, or else itself."""
    return Path(re.sub(f"{_SUFFIX}{_COMPRESSED}$", "", str(file), count=1))


def next_name(log: Path) -> Path:
    """A second that is taken gives way to the next, so that names stay in order."""
    time = datetime.now(UTC)
    while True:
        name = f"{log}.{time:%Y%m%dT%H%M%SZ}"
        if not (os.path.lexists(name) or os.path.lexists(f"{name}.gz")):
            return Path(name)
        time += timedelta(seconds=1)


@contextmanager
def held_in_place(log: Path) -> Iterator[None]:
    """No gate rotates the log meanwhile, since that takes the same lock exclusively."""
    while True:
        descriptor = os.open(log, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if is_at(log, descriptor):
                yield
                return
        finally:
            os.close(descriptor)


def is_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False
