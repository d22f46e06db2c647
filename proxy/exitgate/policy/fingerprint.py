"""Telling that a policy's files have changed, without reading them."""

from collections.abc import Sequence
from pathlib import Path

type Fingerprint = tuple[tuple[int, ...] | None, ...]


def fingerprint(files: Sequence[Path]) -> Fingerprint:
    return tuple(map(_identity, files))


def _identity(file: Path) -> tuple[int, ...] | None:
    try:
        found = file.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
