"""Queries on `chosen`, the requests that a filter lets through, and the phrases that they share."""

from exitgate.review.query.database import LogDatabase, Row
from exitgate.review.query.filters import RequestFilter

PLACE = "scheme, host, port"
FORWARDED = "(verdict = 'allow' OR enforced IS FALSE)"
HAS_FINDINGS = "exchange IN (SELECT exchange FROM loaded WHERE findings::VARCHAR != '[]')"
"""Far quicker than reading every request's list."""
FINDING_OUTCOME = f"""CASE
    WHEN NOT {FORWARDED} AND message_of IS NULL OR finding.action = 'deny' THEN 'refused'
    WHEN finding.action = 'redact' THEN 'redacted' ELSE 'left' END"""


def chosen(database: LogDatabase, wanted: RequestFilter, query: str, **more: object) -> list[Row]:
    """Runs a query on `chosen`. Responses are joined only where they are needed, since that is slow."""
    condition, parameters = wanted.sql()
    answered = any(name in query + condition for name in ("bytes_", "masked", "response_", "findings"))
    source = "requests" if answered else "attempts"
    return database.rows(
        f"WITH chosen AS NOT MATERIALIZED (FROM {source} WHERE {condition}) {query}", parameters | more
    )
