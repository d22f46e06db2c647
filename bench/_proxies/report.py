"""Samples, the tables that are made of them, and the targets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median, quantiles

from bench._proxies.loads import OPEN_CONNECTIONS
from bench._proxies.peers import DIRECT, GATE, LARGE_GATE, MITMDUMP, SCANNING_GATE, SQUID, SRT


@dataclass(frozen=True, slots=True)
class Sample:
    """One round of one load. Times are in seconds for one of the load's units."""

    wall: float
    cpu: float
    peak_bytes: int
    waits: list[float]

    @property
    def p50(self) -> float:
        return median(self.waits)


type Samples = dict[str, list[Sample]]
"""By peer, in the order of the rounds."""


def table(title: str, unit: str, samples: Samples) -> str:
    return _lay_out(title, {name: _cells(unit, rounds) for name, rounds in samples.items()})


def memory_table(footprints: Mapping[str, tuple[int, float]], *, streaming: bool) -> str:
    rows = {
        name: {"at rest": f"{rest / 1e6:.0f} MB", "a connection": f"{each / 1e3:.0f} kB"}
        for name, (rest, each) in footprints.items()
    }
    state = "in the middle of a slow reply" if streaming else "idle after one reply"
    return _lay_out(f"Memory with {OPEN_CONNECTIONS:,} connections, each {state}", rows)


def _lay_out(title: str, rows: Mapping[str, Mapping[str, str]]) -> str:
    columns = list(max(rows.values(), key=len))
    lines = [["", *columns], *([name, *(row.get(c, "") for c in columns)] for name, row in rows.items())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    texts = ("  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines)
    return "\n".join(["", title, *texts])


def _cells(unit: str, rounds: Sequence[Sample]) -> dict[str, str]:
    cells = {}
    wall = median(sample.wall for sample in rounds)
    if unit == "start":  # The proxy that is kept running has no part in it.
        return {"wall time": _time(wall)}
    if peak := max(sample.peak_bytes for sample in rounds):
        cells[f"CPU/{unit}"] = _time(median(sample.cpu for sample in rounds))
        cells["peak memory"] = f"{peak / 1e6:.0f} MB"
    if unit == "run":
        cells["wall time"] = _time(wall)
    elif unit not in ("event", "turn"):
        cells[f"{unit}/s"] = f"{1 / wall:.2f}" if unit == "GB" else f"{1 / wall:,.0f}"
    if waits := [wait for sample in rounds for wait in sample.waits]:
        cells |= {"p50": _time(median(waits)), "p99": _time(quantiles(waits, n=100)[98])}
    return cells


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:#.3g} ms"


@dataclass(frozen=True, slots=True)
class Target:
    what: str
    load: str
    against: str
    most: float
    figure: str = "cpu"
    peer: str = GATE

    def compare(self, ours: Sample, theirs: Sample) -> float:
        """A ratio, or for a wait the milliseconds that were added."""
        mine, other = getattr(ours, self.figure), getattr(theirs, self.figure)
        return float((mine - other) * 1000 if self.figure == "p50" else mine / other)


TARGETS = (
    Target("CPU an event in a stream, over mitmdump's", "events", MITMDUMP, 0.5),
    # The aim of 0.35 is out of reach, as docs/performance.md explains. This limit is to catch a step back.
    Target("CPU a kept-alive request, over mitmdump's", "kept", MITMDUMP, 0.65),
    Target("CPU a new connection with a POST, over sandbox-runtime's", "post", SRT, 1),
    Target("CPU a GB over HTTP/2, over Squid's", "http2", SQUID, 1.1),
    Target("CPU an agent's turn, all features on, over mitmdump's", "agent", MITMDUMP, 1, peer=SCANNING_GATE),
    Target("CPU a new connection, over mitmdump's", "new", MITMDUMP, 0.75),
    Target("CPU a new connection, over sandbox-runtime's", "new", SRT, 1),
    Target("CPU a GB of random bytes, over Squid's", "binary", SQUID, 1),
    Target("CPU a GB of JSON, over Squid's", "text", SQUID, 1),
    Target("Time to start, over sandbox-runtime's", "start", SRT, 1, "wall"),
    Target("Time to start with a pattern to hide, over sandbox-runtime's", "start-hiding", SRT, 1, "wall"),
    Target("Milliseconds added to an event", "events", DIRECT, 2, "p50"),
    Target("CPU a kept-alive request, 10,000 services over one", "kept-10k", GATE, 1.1, peer=LARGE_GATE),
    Target("CPU a new connection, 10,000 services over one", "new-10k", GATE, 1.1, peer=LARGE_GATE),
    Target("CPU a GB, 10,000 services over one", "binary-10k", GATE, 1.1, peer=LARGE_GATE),
)


def verdicts(results: dict[str, Samples]) -> Iterator[tuple[str, str]]:
    """Each target is judged by the median of its rounds, comparing samples that were taken side by side."""
    for target in TARGETS:
        samples = results.get(target.load, {})
        if target.peer not in samples or target.against not in samples:
            yield "not run", target.what
            continue
        rounds = list(map(target.compare, samples[target.peer], samples[target.against]))
        figure, spread = median(rounds), f"{min(rounds):.2f} to {max(rounds):.2f}"
        text = f"{target.what}: {figure:.2f} ({spread}; target at most {target.most:g})"
        yield "met" if figure <= target.most else "MISSED", text
