"""How long `exitgate audit summary` takes over a million requests, and in how much memory."""

import sys
from statistics import median

from bench._review import Cost, audit, judge, written

RUNS = 5
MAX_SECONDS = 5


def measure(requests: int) -> Cost:
    with written(requests) as log:
        with log.open("a") as file:
            file.write('{"v":1,"event":"requ')
        summaries, costs = zip(*(audit(log, "summary") for _ in range(RUNS)), strict=True)
    assert {(summary["totals"]["requests"], summary["bad_lines"]) for summary in summaries} == {(requests, 1)}
    times, processor_times, memories = zip(*costs, strict=True)
    cost = Cost(median(times), median(processor_times), max(memories))
    print(
        f"{requests:,} requests: {cost.seconds:.1f} s ({min(times):.1f} to {max(times):.1f}), "
        f"{cost.processor_seconds:.1f} s of processor time, {cost.megabytes:.0f} MB of memory",
        flush=True,
    )
    return cost


if __name__ == "__main__":
    sys.exit(judge(measure, MAX_SECONDS))
