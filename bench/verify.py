"""How long `exitgate audit verify` takes over a million requests, and in how much memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench._logs import write_log
from exitgate.audit.rotated import DEFAULT_BYTES

SMALL, LARGE = 100_000, 1_000_000
MAX_SECONDS = 30
MAX_MEGABYTES = 1000
MAX_RATIO = 1.2 * LARGE / SMALL
"""Linear, with a fifth for noise."""


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float


def measure(requests: int) -> Cost:
    """The whole command, start-up included, over two gates' log of one day for each million requests."""
    with tempfile.TemporaryDirectory() as directory:
        print(f"writing {requests:,} requests", file=sys.stderr)
        log = write_log(Path(directory), requests, rotate_bytes=DEFAULT_BYTES, days=requests / LARGE)
        size = sum(file.stat().st_size for file in log.parent.glob(f"{log.name}*"))
        command = [sys.executable, "-m", "exitgate", "audit", "verify", "--strict", "--json"]
        start = time.perf_counter()
        with subprocess.Popen([*command, "--state", directory], stdout=subprocess.PIPE) as process:
            assert process.stdout
            report = json.loads(process.stdout.read())
            _, status, usage = os.wait4(process.pid, 0)
        cost = Cost(
            time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
        )
    assert status == 0 and report["records"] > requests, report
    print(
        f"{requests:,} requests ({report['records']:,} records, {size / 1e6:.0f} MB): {cost.seconds:.1f} s, "
        f"{cost.processor_seconds:.1f} s of processor time, {cost.megabytes:.0f} MB of memory",
        flush=True,
    )
    return cost


def main() -> int:
    small, large = measure(SMALL), measure(LARGE)
    # By processor time, which other work on the machine disturbs less.
    ratio = large.processor_seconds / small.processor_seconds
    print(
        f"ratio: {ratio:.1f} (targets: under {MAX_SECONDS} s and {MAX_MEGABYTES} MB, at most {MAX_RATIO:g})"
    )
    return int(large.seconds >= MAX_SECONDS or large.megabytes >= MAX_MEGABYTES or ratio > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
