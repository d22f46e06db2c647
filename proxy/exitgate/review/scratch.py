"""A private temporary directory that goes when its process does, even after SIGKILL.

A signal handler could not do this: Python runs none while DuckDB is within a long join.
"""

import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir

# Its input ends when we do. A service manager sends SIGTERM to both.
_SWEEPER = """
import signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
import shutil, sys
sys.stdin.read()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@contextmanager
def scratch() -> Iterator[Path]:
    directory = Path(gettempdir(), f"exitgate-review-{secrets.token_hex(16)}")
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _SWEEPER, directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    ):
        directory.mkdir(mode=0o700)
        yield directory
