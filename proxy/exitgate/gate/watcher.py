"""Noticing that a policy's files have changed, and that whoever is changing them has finished.

It polls, following symbolic links, so that an editor's rename, Kubernetes' swap of a link and a network
file system all look the same.
"""

import fcntl
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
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


def changed_since(files: Sequence[Path], nanoseconds: int) -> bool:
    return any(identity is None or identity[-1] >= nanoseconds for identity in fingerprint(files))


def being_written(file: Path) -> bool:
    """Half a policy can be valid and lack its `deny`. Linux gives no lease on a file open for writing."""
    if sys.platform == "linux":
        with suppress(OSError):  # A lease is only for the file's owner and for root.
            descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
            try:
                # A writer that comes during the lease causes a signal, which by default would end the gate.
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
            finally:
                os.close(descriptor)
    return False
