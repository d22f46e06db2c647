"""What the benchmarks of `exitgate audit` share: a command's cost at two sizes, against its targets."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from bench._logs import write_log
from exitgate.audit.rotated import DEFAULT_BYTES

SMALL, LARGE = 100_000, 1_000_000
MAX_MEGABYTES = 1000
MAX_RATIO = 1.2 * LARGE / SMALL
"""Linear, with a fifth for noise."""


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float


@contextmanager
def written(requests: int) -> Iterator[Path]:
    """Two gates' rotated log, of one day for each million requests, in a state directory."""
    with tempfile.TemporaryDirectory() as state:
        print(f"writing {requests:,} requests", file=sys.stderr)
        log = write_log(Path(state), requests, rotate_bytes=DEFAULT_BYTES, days=requests / LARGE)
        # Or else the kernel writes the log to disk while the command is timed.
        os.sync()
        yield log


def audit(log: Path, *arguments: str) -> tuple[Any, Cost]:
    """The command's answer and its cost, start-up included."""
    command = [sys.executable, "-m", "exitgate", "audit", *arguments, "--json", "--state", str(log.parent)]
    start = time.perf_counter()
    with (
        tempfile.TemporaryFile() as said,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=said) as process,
    ):
        assert process.stdout
        answer = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        said.seek(0)
        assert status == 0, (answer, said.read())
    return json.loads(answer), Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def judge(measure: Callable[[int], Cost], max_seconds: float) -> int:
    small, large = measure(SMALL), measure(LARGE)
    # By processor time, which other work on the machine disturbs less.
    ratio = large.processor_seconds / small.processor_seconds
    print(f"ratio of processor times: {ratio:.1f} (target at most {MAX_RATIO:g})")
    print(f"targets for {LARGE:,}: under {max_seconds} s and {MAX_MEGABYTES} MB")
    return int(large.seconds >= max_seconds or large.megabytes >= MAX_MEGABYTES or ratio > MAX_RATIO)
