"""Requests over time, in bars of a round width."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from exitgate.audit.records import timestamp
from exitgate.review.filters import Filter
from exitgate.review.store import Row, Store
from exitgate.review.summary import chosen

MAX_BARS = 80
MIN_BARS = 24
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}
_STEPS = {
    "second": (1, 2, 5, 10, 15, 30),
    "minute": (1, 2, 5, 10, 15, 20, 30),
    "hour": (1, 2, 3, 6, 12),
    "day": (1, 2, 7, 14, 30, 90, 365, 3650, 36_500),
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Bar:
    since: str
    until: str
    label: str
    allowed: int
    denied: int


@dataclass(frozen=True, slots=True)
class Timeline:
    bars: list[Bar]
    each: str


def timeline(store: Store, wanted: Filter, totals: Row) -> Timeline | None:
    if not totals["requests"]:
        return None
    first, last = (
        int((datetime.fromisoformat(totals[end]) - _EPOCH).total_seconds()) for end in ("first", "last")
    )
    unit, number = next(
        (unit, number)
        for unit, numbers in _STEPS.items()
        for number in numbers
        if (last - first) / (number * _UNITS[unit]) < MAX_BARS - 1
    )
    width = number * _UNITS[unit]
    query = """
        SELECT floor(epoch(time) / $width)::BIGINT AS bar,
            count(*) FILTER (verdict = 'allow') AS allowed, count(*) FILTER (verdict = 'deny') AS denied
        FROM chosen GROUP BY bar"""
    counts = {
        row["bar"]: (row["allowed"], row["denied"]) for row in chosen(store, wanted, query, width=width)
    }
    form = {"second": "%H:%M:%S", "day": "%Y-%m-%d"}.get(unit, "%d %b %H:%M")
    bars = []
    for bar in range(min(*counts, max(counts) + 1 - MIN_BARS), max(counts) + 1):
        start, end = (_EPOCH + timedelta(seconds=edge * width) for edge in (bar, bar + 1))
        bars.append(Bar(timestamp(start), timestamp(end), f"{start:{form}}", *counts.get(bar, (0, 0))))
    return Timeline(bars, f"one {unit}" if number == 1 else f"{number} {unit}s")
