"""How long `exitgate audit summary` takes over a million requests, and in how much memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bench._logs import write_log
from bench.verify import LARGE, MAX_MEGABYTES, MAX_RATIO, SMALL, Cost
from exitgate.audit.rotated import DEFAULT_BYTES

RUNS = 5
MAX_SECONDS = 5


def run(state: str, requests: int) -> Cost:
    command = [sys.executable, "-m", "exitgate", "audit", "summary", "--json", "--state", state]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        summary = json.loads(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - start
    assert (summary["totals"]["requests"], summary["bad_lines"]) == (requests, 1), summary["totals"]
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def measure(requests: int) -> Cost:
    """The whole command, start-up included, over a rotated log that ends in a torn line."""
    with tempfile.TemporaryDirectory() as state:
        print(f"writing {requests:,} requests", file=sys.stderr)
        log = write_log(Path(state), requests, rotate_bytes=DEFAULT_BYTES, days=requests / LARGE)
        with log.open("a") as file:
            file.write('{"v":1,"event":"requ')
        times, processor_times, memories = zip(*(run(state, requests) for _ in range(RUNS)), strict=True)
    cost = Cost(median(times), median(processor_times), max(memories))
    print(
        f"{requests:,} requests: {cost.seconds:.1f} s ({min(times):.1f} to {max(times):.1f}), "
        f"{cost.processor_seconds:.1f} s of processor time, {cost.megabytes:.0f} MB of memory",
        flush=True,
    )
    return cost


def main() -> int:
    small, large = measure(SMALL), measure(LARGE)
    ratio = large.processor_seconds / small.processor_seconds
    print(f"ratio of processor times: {ratio:.1f} (target at most {MAX_RATIO:g})")
    print(f"targets for {LARGE:,}: under {MAX_SECONDS} s and {MAX_MEGABYTES} MB")
    return int(large.seconds >= MAX_SECONDS or large.megabytes >= MAX_MEGABYTES or ratio > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
