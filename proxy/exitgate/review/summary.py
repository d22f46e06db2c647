"""The answers that a reviewer wants first. Totals are exact; a list that is cut says how much is left out."""

from dataclasses import dataclass
from typing import Any

from exitgate.policy.policy import Policy
from exitgate.review import fields, mends
from exitgate.review.filters import Filter
from exitgate.review.store import Row, Store

EXAMPLES = 5
COLUMNS = tuple(
    name
    for name in fields.FIELDS
    if name not in ("id", "chain", "seq", "detail", "address", "query_keys", "duration_ms", "status")
)
"""Loading no more than it needs makes a summary faster."""

_PLACE = "scheme, host, port"
_SEEN = "min(time) AS first, max(time) AS last"
_CLIENTS = "list_sort(coalesce(list(DISTINCT client) FILTER (client IS NOT NULL), [])) AS clients"
_FORWARDED = "(verdict = 'allow' OR enforced IS FALSE)"
_DENIAL = f"reason, {_PLACE}, service, enforced"
_ATTEMPT = "method, path, operations, overrides, truncated"

# Each is cut to its first rows, and `chosen` is the requests that the filter lets through.
_SECTIONS = {
    "secrets": f"""
        SELECT secret, {_PLACE}, count(*) AS requests, {_SEEN}
        FROM (SELECT unnest(secrets) AS secret, {_PLACE}, time FROM chosen WHERE {_FORWARDED})
        GROUP BY ALL ORDER BY secret, requests DESC, {_PLACE}""",
    # Every reason's commonest group comes first, so that a flood of one cannot hide another.
    "denials": f"""
        FROM (
            SELECT {_DENIAL}, count(*) AS requests, {_SEEN}, {_CLIENTS}
            FROM chosen WHERE verdict = 'deny' GROUP BY ALL)
        ORDER BY row_number() OVER (PARTITION BY reason ORDER BY requests DESC, {_DENIAL}) > 1,
            requests DESC, {_DENIAL}""",
    "new_hosts": f"""
        SELECT host, time AS first, requests, requests - forwarded AS denied
        FROM (
            SELECT host, count(*) AS requests, count(*) FILTER {_FORWARDED} AS forwarded
            FROM chosen GROUP BY host)
        JOIN (FROM (SELECT host, min(time) AS time FROM attempts GROUP BY host) WHERE {{period}})
        USING (host) ORDER BY first DESC, host""",
    "uploads": f"""
        SELECT bytes_sent, time, client, method, {_PLACE}, path FROM chosen
        WHERE bytes_sent > 0 ORDER BY bytes_sent DESC, time""",
    "masked": f"""
        SELECT {_PLACE}, sum(masked) AS masked, count(*) AS responses, {_SEEN} FROM chosen
        WHERE masked > 0 GROUP BY ALL ORDER BY masked DESC, {_PLACE}""",
    "approvals": f"""
        SELECT a.time, outcome, "by", via, seconds, waited_ms, client, method, {_PLACE}, path
        FROM (FROM approvals WHERE {{period}}) a {{join}} chosen USING (exchange) ORDER BY a.time DESC""",
    # A gate that starts under another policy than the last one has changed it too.
    "policy_changes": """
        FROM (
            SELECT time, outcome, policy,
                coalesce(previous, lag(policy) OVER (ORDER BY time)) AS previous, error
            FROM (SELECT time, outcome, policy, previous, error FROM policies
                UNION ALL SELECT time, 'started', policy, NULL, NULL FROM starts))
        WHERE {period} AND (outcome != 'started' OR policy != previous) ORDER BY time DESC""",
}
_TOTALS = f"""
    SELECT count(*) AS requests, count(*) FILTER (verdict = 'allow') AS allowed,
        count(*) FILTER (NOT {_FORWARDED}) AS denied,
        count(*) FILTER (verdict = 'deny' AND enforced IS FALSE) AS would_deny,
        count(response_reason) AS failed, count(DISTINCT host) AS hosts, count(DISTINCT client) AS clients,
        coalesce(sum(bytes_sent), 0) AS bytes_sent, coalesce(sum(bytes_received), 0) AS bytes_received,
        coalesce(sum(masked), 0) AS masked, count(*) FILTER (bytes_sent > 0) AS uploads, {_SEEN}
    FROM chosen"""


@dataclass(frozen=True, slots=True)
class Summary:
    totals: Row
    sections: dict[str, list[Row]]
    left_out: dict[str, int]
    bad_lines: int

    def as_object(self) -> dict[str, Any]:
        return {
            "totals": self.totals,
            **self.sections,
            "left_out": self.left_out,
            "bad_lines": self.bad_lines,
        }


def chosen(store: Store, wanted: Filter, query: str, **more: object) -> list[Row]:
    """Runs a query on `chosen`. Responses are joined only where they are needed, since that is slow."""
    condition, parameters = wanted.sql()
    answered = any(name in query + condition for name in ("bytes_", "masked", "response_"))
    source = "requests" if answered else "attempts"
    return store.rows(
        f"WITH chosen AS NOT MATERIALIZED (FROM {source} WHERE {condition}) {query}", parameters | more
    )


def summarise(store: Store, wanted: Filter, top: int, policy: Policy | None = None) -> Summary:
    [totals] = chosen(store, wanted, _TOTALS)
    sections, left_out = {}, {}
    for name, template in _SECTIONS.items():
        query = template.format(period=wanted.period_sql()[0], join="JOIN" if wanted.wanted else "LEFT JOIN")
        # Where a secret went is never left out.
        rows = chosen(store, wanted, query if name == "secrets" else f"{query} LIMIT {top + 1:d}")
        found = len(rows)
        if name != "secrets" and found > top:
            found, rows = totals[name] if name == "uploads" else _count(store, wanted, query), rows[:top]
        sections[name], left_out[name] = rows, found - len(rows)
    _add_examples(store, wanted, sections["denials"], policy)
    return Summary(totals, sections, left_out, store.reader.bad_lines)


def _count(store: Store, wanted: Filter, query: str) -> int:
    return int(chosen(store, wanted, f"SELECT count(*) AS found FROM ({query})")[0]["found"])


def _add_examples(store: Store, wanted: Filter, denials: list[Row], policy: Policy | None) -> None:
    query = f"""
        FROM (
            SELECT {_DENIAL}, {_ATTEMPT}, count(*) AS requests, {_CLIENTS} FROM chosen
            WHERE verdict = 'deny' AND list_contains($hosts, coalesce(host, '')) GROUP BY ALL)
        QUALIFY row_number() OVER (PARTITION BY {_DENIAL} ORDER BY requests DESC, path, method) <= {EXAMPLES}
        ORDER BY requests DESC, path, method"""
    hosts = sorted({denial["host"] or "" for denial in denials})
    examples: dict[tuple[object, ...], list[Row]] = {}
    for row in chosen(store, wanted, query, hosts=hosts) if denials else ():
        examples.setdefault(_key(row), []).append(row)
    for denial in denials:
        rows = examples[_key(denial)]
        denial["examples"] = [
            {name: row[name] for name in (*_ATTEMPT.split(", "), "clients", "requests")} for row in rows
        ]
        denial["allow_with"] = mends.allowing(rows, policy) or None
        denial["now_allowed"] = mends.settled(rows, policy) if policy else None


def _key(row: Row) -> tuple[object, ...]:
    return tuple(row[name] for name in _DENIAL.split(", "))
