"""How long `exitgate audit verify` takes over a million requests, and in how much memory."""

import sys

from bench._review import Cost, audit, judge, written

MAX_SECONDS = 30


def measure(requests: int) -> Cost:
    with written(requests) as log:
        size = sum(file.stat().st_size for file in log.parent.glob(f"{log.name}*"))
        report, cost = audit(log, "verify", "--strict")
    assert report["records"] > requests, report
    print(
        f"{requests:,} requests ({report['records']:,} records, {size / 1e6:.0f} MB): {cost.seconds:.1f} s, "
        f"{cost.processor_seconds:.1f} s of processor time, {cost.megabytes:.0f} MB of memory",
        flush=True,
    )
    return cost


if __name__ == "__main__":
    sys.exit(judge(measure, MAX_SECONDS))
