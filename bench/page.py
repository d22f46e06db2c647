"""How long the live page's queries take over a million requests, while a gate adds to the log.

Each time includes taking in what the log has gained. `python -m bench.page DIR` keeps the log in DIR.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from bench._logs import LONG_JOB, write_log
from bench._review import LARGE
from exitgate.audit.logs import LogFiles
from exitgate.audit.reader import LogReader
from exitgate.audit.rotated import DEFAULT_BYTES
from exitgate.review.query.database import LogDatabase
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.gates import gate_status
from exitgate.review.query.stories import list_jobs, story
from exitgate.review.query.summary import summarise
from exitgate.review.web.queries import newest, timeline
from exitgate.state import AUDIT_NAME

RUNS = 3
MAX_SECONDS = 1
MAX_OVERVIEW_SECONDS = 3
GROWTH = 200
"""Requests that the log gains before each query."""
ROWS = 50
ALL = RequestFilter()
NARROWED = [
    {},
    {"verdict": "deny", "quiet": "false"},
    {"host": "api.code.example", "port": "443"},
    {"secret": "CODE_TOKEN"},
    {"reason": "host_not_allowed"},
    {"job": LONG_JOB},
    {"model": "small-1"},
    {"fingerprint": f"{7:016x}"},
    {"since": "2000-01-01T00:00:00Z", "until": "2999-01-01T00:00:00Z"},
    {"text": "https://api.code.example/repos/acme/app/issues/42"},
    {"text": "e"},
    {"text": "POST agent-7 404", "secret": "MODEL_KEY", "model": "small-1"},
]


def queries(database: LogDatabase, state: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    for narrowed in NARROWED:
        name = " ".join(f"{key}={value}" for key, value in narrowed.items()) or "all requests"
        yield name, partial(_rows, database, narrowed)
    far = newest(database, ALL, {}, ROWS, skip=LARGE // 2).older
    yield "a page in the middle", lambda: newest(database, ALL, {}, ROWS, before=far)
    yield "the gate's status", lambda: gate_status(database, state)
    yield "the list of jobs", lambda: list_jobs(database, ALL, ROWS)
    yield "a story of 50,000 requests", lambda: story(database, ALL, LONG_JOB)
    yield "overview", lambda: timeline(database, ALL, summarise(database, ALL, 8).totals)


def _rows(database: LogDatabase, narrowed: dict[str, str]) -> None:
    assert len(newest(database, ALL, narrowed, ROWS).rows) > 1, narrowed


def timed(*steps: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and seconds of processor time."""
    start, used = time.perf_counter(), time.process_time()
    for step in steps:
        step()
    return time.perf_counter() - start, time.process_time() - used


def measure(state: Path, scratch: Path) -> int:
    if not (state / AUDIT_NAME).exists():
        print(f"writing {LARGE:,} requests", file=sys.stderr)
        write_log(state, LARGE, rotate_bytes=DEFAULT_BYTES, jobs=True)
    growing = scratch / "growing"
    grow = partial(write_log, growing, GROWTH, days=0.0001, jobs=True)
    logs = LogFiles([*LogFiles.named([state / AUDIT_NAME]).files(), grow(seed=2)], live=True)
    seeds, missed = iter(range(3, 10**6)), False
    with closing(logs), closing(LogDatabase(LogReader(logs, print, typed=True))) as database:
        print("loading: {:.1f} s, {:.1f} s of processor time".format(*timed(database.refresh)))
        print("indexing: {:.1f} s, {:.1f} s of processor time".format(*timed(database.prepare_search)))
        for name, query in queries(database, state):
            costs = []
            for _ in range(RUNS):
                grow(seed=next(seeds))
                costs.append(timed(database.refresh, query))
            seconds, used = map(median, zip(*costs, strict=True))
            print(f"{seconds:5.2f} s, {used:.2f} s of processor time: {name}", flush=True)
            missed |= seconds >= (MAX_OVERVIEW_SECONDS if name == "overview" else MAX_SECONDS)
    print(f"targets: under {MAX_SECONDS} s, and the overview under {MAX_OVERVIEW_SECONDS} s")
    return int(missed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(measure(Path(sys.argv[1] if sys.argv[1:] else directory), Path(directory)))
