"""What model calls cost. A call whose cost is not known is counted apart, and never as free."""

from exitgate.audit.fields import TOKEN_COUNTS
from exitgate.review.query.chosen import chosen
from exitgate.review.query.database import LogDatabase, Row
from exitgate.review.query.filters import RequestFilter

GROUPS = {"model": "model", "client": "client", "job": "job", "day": "time::DATE::VARCHAR"}

_ENDED = "(cost IS NOT NULL OR estimated IS NOT NULL OR model IS NOT NULL)"
_NEVER_ENDED = "(model_call AND response_time IS NULL)"
_TOKENS = ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in TOKEN_COUNTS)
IS_CALL = f"({_ENDED} OR {_NEVER_ENDED})"
COST_COLUMNS = f"""
    sum(cost)::DOUBLE AS cost, count(*) FILTER {IS_CALL} AS calls, {_TOKENS},
    count(*) FILTER (estimated) AS estimated, count(*) FILTER ({_ENDED} AND cost IS NULL) AS unpriced,
    count(*) FILTER {_NEVER_ENDED} AS unfinished"""
"""The sum is exact, and becomes a float only then."""


def cost_query(by: str) -> str:
    """A query on `chosen`."""
    return f"SELECT {GROUPS[by]} AS {by}, {COST_COLUMNS} FROM chosen WHERE {IS_CALL} GROUP BY 1"


def costs(database: LogDatabase, wanted: RequestFilter, by: str) -> list[Row]:
    """Days come in order, and anything else with the dearest first."""
    order = "day" if by == "day" else f"cost DESC NULLS LAST, {by}"
    return chosen(database, wanted, f"FROM ({cost_query(by)}) ORDER BY {order}")
