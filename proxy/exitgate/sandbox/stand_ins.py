"""Only what exists can be made read-only, so a missing path gets a stand-in that changes nothing.

It stays for as long as any sandbox needs it: each launcher holds a shared lock on it.
"""

import fcntl
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from exitgate.errors import StartError
from exitgate.sandbox.paths import exists

# Marks a stand-in as ours, so that whichever sandbox ends last removes it, also after one was killed.
_STAND_IN_MTIME = 1
_ATTEMPTS = 100


class Part(NamedTuple):
    path: Path
    stand_in: bytes | None = b""
    """The content of a harmless file, or None for an empty directory."""


def hold(part: Part, cleanup: ExitStack) -> None:
    """See that the part exists until `cleanup`: removing it would lift the protection in every sandbox."""
    for _ in range(_ATTEMPTS):
        try:
            _make(part)
            lock = os.open(part.path, os.O_RDONLY | os.O_NONBLOCK)
            cleanup.callback(_release, part, lock)
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if os.fstat(lock).st_nlink:
                return None
        except (FileNotFoundError, BlockingIOError):
            time.sleep(0.01)  # Another launcher is removing its stand-in.
        except OSError as error:
            return _give_up(part.path, error)
    raise StartError(f"cannot protect {part.path} from the sandbox: another process keeps it locked.")


def _give_up(path: Path, error: OSError) -> None:
    """What the user cannot create, the sandbox cannot, unless it may change the directory's mode."""
    nearest = next(filter(exists, path.parents))
    changeable = nearest.stat().st_uid == os.getuid() and not os.statvfs(nearest).f_flag & os.ST_RDONLY
    if changeable and not exists(path):
        raise StartError(f"cannot protect {path} from the sandbox: {error.strerror}.") from None


def _make(part: Part) -> None:
    part.path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        if part.stand_in is None:
            part.path.mkdir()
        else:
            with part.path.open("xb") as file:
                file.write(part.stand_in)
        os.utime(part.path, (_STAND_IN_MTIME, _STAND_IN_MTIME))


def _release(part: Part, lock: int) -> None:
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(now := part.path.lstat(), os.fstat(lock)) and now.st_mtime == _STAND_IN_MTIME:
            if part.stand_in is None:
                part.path.rmdir()
            elif now.st_size == len(part.stand_in):
                part.path.unlink()
    os.close(lock)
