"""What the page shows beside the summary: its table of requests, and its timeline."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from exitgate.audit import fields
from exitgate.audit.records import timestamp
from exitgate.errors import UserError
from exitgate.review.query.chosen import chosen
from exitgate.review.query.database import LogDatabase, Row
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.search import search_words

# The table's own controls, beside `text`. report.js does the same for the rows of a report.
_CONDITIONS = {
    "id": "id = @",
    "verdict": "verdict = @ OR @ = 'would-deny' AND verdict = 'deny' AND NOT enforced",
    "host": "host = @",
    "port": "port = TRY_CAST(@ AS BIGINT)",
    "secret": "list_contains(secrets, @)",
    "reason": "reason = @ OR response_reason = @",
    "job": "job = @",
    "model": "exchange IN (SELECT exchange FROM responses WHERE model = @)",
    "fingerprint": """exchange IN (
        SELECT exchange FROM loaded WHERE list_contains(findings ->> '$[*].fingerprint', @))""",
    "since": "time >= TRY_CAST(@ AS TIMESTAMP)",
    "until": "time < TRY_CAST(@ AS TIMESTAMP)",
}
NARROWINGS = ("text", "quiet", *_CONDITIONS)
_MAX_SKIP = 10**12
_ORDER = "time DESC, coalesce(seq, 0) DESC, exchange DESC"


@dataclass(frozen=True, slots=True)
class RequestListing:
    rows: list[Row]
    """The newest first."""
    total: int
    newer: int = 0
    """How many of the total come before the first row."""
    older: str | None = None
    """The `before` of the next page, if there is one."""
    quiet: int = 0
    """How many quiet denials match, whether or not they are left out."""


def newest(
    database: LogDatabase,
    wanted: RequestFilter,
    narrowed: Mapping[str, str],
    most: int,
    skip: int = 0,
    before: str | None = None,
) -> RequestListing:
    """With `before`, the rows stay the same while the log grows. `skip` counts from there."""
    given = {name: narrowed[name] for name in _CONDITIONS if narrowed.get(name)}
    conditions = [f"({_CONDITIONS[name].replace('@', f'$by_{name}')})" for name in given]
    values: dict[str, object] = {f"by_{name}": value for name, value in given.items()}
    for n, word in enumerate(search_words(narrowed.get("text", ""))):
        database.prepare_search()
        conditions.append(f"exchange IN (SELECT exchange FROM searched WHERE contains(haystack, $word_{n}))")
        values[f"word_{n}"] = word
    on_page = "true"
    if before:
        on_page = "time < $time OR time = $time AND (coalesce(seq, 0), exchange) < ($seq, $exchange)"
        values |= _position(before)
    shown = {"": "true", "true": "quiet", "false": "NOT quiet"}.get(narrowed.get("quiet", ""), "false")
    query = f"""FROM (
        WITH found AS MATERIALIZED (
            SELECT time, seq, exchange, quiet IS TRUE AS quiet, {on_page} AS on_page
            FROM chosen WHERE {" AND ".join(conditions) or "true"})
        FROM (
            SELECT count(*) FILTER ({shown}) AS total, count(*) FILTER ({shown} AND NOT on_page) AS newer,
                count(*) FILTER (quiet) AS quiet
            FROM found)
        LEFT JOIN (
            SELECT time, seq, exchange FROM found WHERE {shown} AND on_page
            ORDER BY {_ORDER} LIMIT {most:d} OFFSET {min(skip, _MAX_SKIP):d}
        ) ON true) ORDER BY {_ORDER}"""
    found = chosen(database, wanted, query, **values)
    keys = [key for key in found if key["time"]]
    total = found[0]["total"]
    newer = min(total, found[0]["newer"] + skip)
    older = _place_of(keys[-1]) if keys and newer + len(keys) < total else None
    return RequestListing(_full_rows(database, keys), total, newer, older, found[0]["quiet"])


def _place_of(row: Row) -> str:
    return f"{row['time']}_{row['seq'] or 0}_{row['exchange']}"


def _position(before: str) -> dict[str, object]:
    parts = re.fullmatch("(.*Z)_([0-9]{1,19})_([0-9]{1,20})", before)
    if not parts or not fields.TIME.fits(parts[1]):
        raise UserError("That address names no page of the table.")
    time = datetime.fromisoformat(parts[1]).replace(tzinfo=None)
    return {"time": time, "seq": int(parts[2]), "exchange": int(parts[3])}


def sample(database: LogDatabase, wanted: RequestFilter, most: int) -> RequestListing:
    """The newest requests. Up to half of the room is kept for denials and masked echoes, however old."""
    [found] = chosen(
        database, wanted, "SELECT count(*) AS total, count(*) FILTER (quiet) AS quiet FROM chosen"
    )
    query = f"""
        SELECT exchange, time FROM chosen
        ORDER BY exchange IN (
            SELECT exchange FROM chosen WHERE (verdict = 'deny' AND quiet IS NOT TRUE) OR masked > 0
            ORDER BY time DESC LIMIT {most // 2:d}
        ) DESC, time DESC LIMIT {most:d}"""
    return RequestListing(
        _full_rows(database, chosen(database, wanted, query)), found["total"], quiet=found["quiet"]
    )


def _full_rows(database: LogDatabase, keys: list[Row]) -> list[Row]:
    """Fetched apart, since sorting whole rows takes many times the memory."""
    query = f"""
        FROM requests SEMI JOIN (
            SELECT unnest($exchanges::UBIGINT[]) AS exchange, unnest($times::TIMESTAMP[]) AS time
        ) USING (exchange, time) ORDER BY {_ORDER} LIMIT {len(keys)}"""
    return database.rows(
        query, {"exchanges": [k["exchange"] for k in keys], "times": [k["time"] for k in keys]}
    )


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
class TimelineBar:
    since: str
    until: str
    label: str
    allowed: int
    denied: int


@dataclass(frozen=True, slots=True)
class Timeline:
    bars: list[TimelineBar]
    each: str


def timeline(database: LogDatabase, wanted: RequestFilter, totals: Row) -> Timeline | None:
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
        FROM chosen WHERE time BETWEEN $first::TIMESTAMP AND $last::TIMESTAMP GROUP BY bar"""
    # Another thread may have loaded more since the totals, far outside the span that the width was made for.
    rows = chosen(database, wanted, query, width=width, first=totals["first"], last=totals["last"])
    counts = {row["bar"]: (row["allowed"], row["denied"]) for row in rows}
    form = {"second": "%H:%M:%S", "day": "%Y-%m-%d"}.get(unit, "%d %b %H:%M")
    bars = []
    for bar in range(min(*counts, max(counts) + 1 - MIN_BARS), max(counts) + 1):
        start, end = (_EPOCH + timedelta(seconds=edge * width) for edge in (bar, bar + 1))
        bars.append(
            TimelineBar(timestamp(start), timestamp(end), f"{start:{form}}", *counts.get(bar, (0, 0)))
        )
    return Timeline(bars, f"one {unit}" if number == 1 else f"{number} {unit}s")
