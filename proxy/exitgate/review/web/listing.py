"""The rows of the page's table of requests."""

from collections.abc import Mapping
from dataclasses import dataclass

from exitgate.review.filters import Filter
from exitgate.review.store import Row, Store
from exitgate.review.summary import chosen

# The table's own controls. page.js does the same for the rows of a report.
NARROWINGS = {
    "text": """contains(lower(concat_ws(' ', method, concat(host, path), id, client, service, reason,
        array_to_string(secrets, ' '), status, response_reason)), lower($by_text))""",
    "verdict": "verdict = $by_verdict",
    "host": "host = $by_host",
    "secret": "list_contains(secrets, $by_secret)",
    "reason": "reason = $by_reason",
    "since": "time >= TRY_CAST($by_since AS TIMESTAMP)",
    "until": "time < TRY_CAST($by_until AS TIMESTAMP)",
}


@dataclass(frozen=True, slots=True)
class Listing:
    rows: list[Row]
    """The newest first."""
    total: int


def newest(store: Store, wanted: Filter, narrowed: Mapping[str, str], most: int) -> Listing:
    given = {name: narrowed[name] for name in NARROWINGS if narrowed.get(name)}
    source = f"FROM chosen WHERE {' AND '.join(NARROWINGS[name] for name in given) or 'true'}"
    values = {f"by_{name}": value for name, value in given.items()}
    [found] = chosen(store, wanted, f"SELECT count(*) AS total {source}", **values)
    keys = chosen(
        store, wanted, f"SELECT exchange, time {source} ORDER BY time DESC LIMIT {most:d}", **values
    )
    return Listing(_whole(store, keys), found["total"])


def sample(store: Store, wanted: Filter, most: int) -> Listing:
    """The newest requests. Up to half of the room is kept for denials and masked echoes, however old."""
    [found] = chosen(store, wanted, "SELECT count(*) AS total FROM chosen")
    query = f"""
        SELECT exchange, time FROM chosen
        ORDER BY exchange IN (
            SELECT exchange FROM chosen WHERE verdict = 'deny' OR masked > 0
            ORDER BY time DESC LIMIT {most // 2:d}
        ) DESC, time DESC LIMIT {most:d}"""
    return Listing(_whole(store, chosen(store, wanted, query)), found["total"])


def _whole(store: Store, keys: list[Row]) -> list[Row]:
    """Fetched apart, since sorting whole rows takes many times the memory."""
    query = f"""
        FROM requests SEMI JOIN (
            SELECT unnest($exchanges::UBIGINT[]) AS exchange, unnest($times::TIMESTAMP[]) AS time
        ) USING (exchange, time) ORDER BY time DESC, seq DESC LIMIT {len(keys)}"""
    return store.rows(query, {"exchanges": [k["exchange"] for k in keys], "times": [k["time"] for k in keys]})
