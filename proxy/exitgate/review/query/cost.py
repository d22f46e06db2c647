"""What model calls cost. A call whose cost is not known is counted apart, and never as free."""

from exitgate.audit.fields import TOKEN_COUNTS

GROUPS = {"model": "model", "client": "client", "job": "job", "day": "time::DATE::VARCHAR"}

_ENDED = "(cost IS NOT NULL OR estimated IS NOT NULL OR model IS NOT NULL)"
_NEVER_ENDED = "(model_call AND response_time IS NULL)"
_TOKENS = ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in TOKEN_COUNTS)


def cost_query(by: str) -> str:
    """A query on `chosen`. The sum is exact, and becomes a float only then."""
    return f"""
        SELECT {GROUPS[by]} AS {by}, sum(cost)::DOUBLE AS cost, count(*) AS calls, {_TOKENS},
            count(*) FILTER (estimated) AS estimated,
            count(*) FILTER ({_ENDED} AND cost IS NULL) AS unpriced,
            count(*) FILTER {_NEVER_ENDED} AS unfinished
        FROM chosen WHERE {_ENDED} OR {_NEVER_ENDED} GROUP BY 1"""
