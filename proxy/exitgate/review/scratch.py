"""A private temporary directory that goes when its process does, even after SIGKILL.

A second process sees to that. A signal handler could not: Python runs none while DuckDB is in a long join.
"""

import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Its input ends when we do.
_SWEEPER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"
_in_use: set[Path] = set()


@contextmanager
def scratch() -> Iterator[Path]:
    directory = Path(gettempdir(), f"exitgate-review-{secrets.token_hex(16)}")
    with _sweeper(directory):
        _in_use.add(directory)
        try:
            directory.mkdir(mode=0o700)
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            _in_use.remove(directory)


def remove_all() -> None:
    """For a process that ends now. If it is a container's first, no sweeper outlives it."""
    for directory in list(_in_use) * 3:  # Another thread may make a file meanwhile.
        shutil.rmtree(directory, ignore_errors=True)


def _sweeper(directory: Path) -> subprocess.Popen[bytes]:
    # It inherits the mask, so a service manager that signals every process does not end it early.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)
    try:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _SWEEPER, directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
