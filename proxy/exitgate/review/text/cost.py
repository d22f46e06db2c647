"""Rows of `cost_query` as a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from exitgate.audit.fields import TOKEN_COUNTS
from exitgate.review.text.tables import aligned
from exitgate.review.wording import cost_caveats, dollars, total_cost, word

_COUNTS = ("calls", *TOKEN_COUNTS)
_CAVEATS = ("estimated", "unpriced", "unfinished")


def cost_table(by: str, rows: Sequence[Mapping[str, Any]], *, with_total: bool = False) -> Iterator[str]:
    if with_total:
        total = {name: sum(row[name] for row in rows) for name in (*_COUNTS, *_CAVEATS)}
        known = [row["cost"] for row in rows if row["cost"] is not None]
        rows = [*rows, total | {by: "total", "cost": total_cost(known) if known else None}]
    places = max(len(dollars(row["cost"] or 0).partition(".")[2]) for row in rows)
    cells = [[by, "cost", "calls", "input", "output", "cache read", "cache write", ""]]
    for row in rows:
        cost = "unknown" if row["cost"] is None else dollars(row["cost"], places)
        counts = (f"{row[name]:,}" for name in _COUNTS)
        cells.append([word(row[by]), cost, *counts, cost_caveats(*(row[name] for name in _CAVEATS))])
    return aligned(cells, range(1, 7))
