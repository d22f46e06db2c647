"""The answers that a reviewer wants first. Totals are exact; a list that is cut says how much is left out."""

from dataclasses import dataclass
from typing import Any

from exitgate.policy.model import Policy
from exitgate.reasons import Reason
from exitgate.review.query import suggestions
from exitgate.review.query.chosen import FINDING_OUTCOME, FORWARDED, HAS_FINDINGS, PLACE, chosen
from exitgate.review.query.cost import cost_query
from exitgate.review.query.database import LogDatabase, Row
from exitgate.review.query.filters import RequestFilter

EXAMPLES = 5
UNNEEDED = (
    "id",
    "chain",
    "seq",
    "status",
    "address",
    "query_keys",
    "removed",
    "duration_ms",
    "policy",
    "approval",
    "error",
    "captured",
)
"""Fields of requests and responses that a summary is faster without."""

_SEEN = "min(time) AS first, max(time) AS last"
_CLIENTS = "list_sort(coalesce(list(DISTINCT client) FILTER (client IS NOT NULL), [])) AS clients"
_NOT_QUIET = "quiet IS NOT TRUE"
_DENIAL = f"reason, {PLACE}, service, enforced"
_ATTEMPT = "method, path, operations, overrides, truncated"
_COMMONEST = "requests DESC, path, method"

# A query and its order. `chosen` is the requests that the filter lets through.
_SECTIONS = {
    "secrets": (
        f"""SELECT secret, {PLACE}, count(*) AS requests, {_SEEN}
        FROM (SELECT unnest(secrets) AS secret, {PLACE}, time FROM chosen WHERE {FORWARDED})
        GROUP BY ALL""",
        f"secret, requests DESC, {PLACE}",
    ),
    "denials": (
        f"""SELECT {_DENIAL}, count(*) AS requests, {_SEEN}, {_CLIENTS}
        FROM chosen WHERE verdict = 'deny' AND {_NOT_QUIET} GROUP BY ALL""",
        # Every reason's commonest group has a place, so that a flood of one reason cannot hide another.
        f"""row_number() OVER (PARTITION BY reason ORDER BY requests DESC, {_DENIAL}) > 1,
        requests DESC, {_DENIAL}""",
    ),
    "findings": (
        f"""SELECT finding.kind, finding.fingerprint, {PLACE},
            {FINDING_OUTCOME} AS outcome,
            count(DISTINCT exchange) AS requests, {_SEEN}
        FROM (SELECT unnest(findings) AS finding, * FROM chosen WHERE {HAS_FINDINGS})
        GROUP BY ALL""",
        f"outcome, requests DESC, kind, fingerprint, {PLACE}",
    ),
    "cost": (cost_query("model"), "cost DESC NULLS LAST, model"),
    "new_hosts": (
        f"""SELECT host, time AS first, requests, denied
        FROM (
            SELECT host, count(*) AS requests, count(*) FILTER (NOT {FORWARDED}) AS denied
            FROM chosen WHERE {_NOT_QUIET} GROUP BY host)
        JOIN (SELECT host, min(time) AS time FROM attempts WHERE {_NOT_QUIET} GROUP BY host) USING (host)
        WHERE {{period}}""",
        "first DESC, host",
    ),
    "uploads": (
        f"SELECT bytes_sent, time, client, method, {PLACE}, path FROM chosen WHERE bytes_sent > 0",
        "bytes_sent DESC, time",
    ),
    "masked": (
        f"""SELECT {PLACE}, sum(masked) AS masked, count(*) AS responses, {_SEEN}
        FROM chosen WHERE masked > 0 GROUP BY ALL""",
        f"masked DESC, {PLACE}",
    ),
    "approvals": (
        f"""SELECT a.time, a.id, outcome, "by", via, seconds, waited_ms, client, method, {PLACE}, path
        FROM (FROM approvals WHERE {{period}}) a
        {{join}} (
            SELECT DISTINCT ON (exchange) * FROM chosen SEMI JOIN approvals USING (exchange) ORDER BY time
        ) USING (exchange)""",
        "time DESC",
    ),
    # A gate that starts under another policy than the last one has changed it too.
    "policy_changes": (
        """FROM (
            SELECT * REPLACE (coalesce(previous, lag(policy) OVER (ORDER BY time)) AS previous)
            FROM (SELECT time, outcome, policy, previous, error FROM policies
                UNION ALL SELECT time, 'started', policy, NULL, NULL FROM starts))
        WHERE {period} AND {meanwhile} AND (outcome != 'started' OR policy != previous)""",
        "time DESC",
    ),
}
_ONLY_WITH = {"findings": "findings", "cost": "coalesce(model_call, estimated, cost > 0)"}
"""Sections that need a slow join, and are skipped unless some record has this."""
_TOTALS = f"""
    SELECT count(*) AS requests, count(*) FILTER (verdict = 'allow') AS allowed,
        count(*) FILTER (NOT {FORWARDED}) AS denied, count(*) FILTER (quiet) AS quiet,
        count(*) FILTER (verdict = 'deny' AND enforced IS FALSE) AS would_deny,
        count(response_reason) AS failed, count(DISTINCT host) AS hosts, count(DISTINCT client) AS clients,
        coalesce(sum(bytes_sent), 0) AS bytes_sent, coalesce(sum(bytes_received), 0) AS bytes_received,
        coalesce(sum(masked), 0) AS masked, count(*) FILTER (bytes_sent > 0) AS uploads, {_SEEN},
        count(DISTINCT job) AS jobs
    FROM chosen"""
_SERVED = """
    SELECT host, port, service, max(time) AS last FROM attempts
    WHERE service IS NOT NULL AND host IN (SELECT unnest($hosts)) GROUP BY ALL"""
_DURING_JOBS = """time >= (SELECT min(time) FROM records WHERE {0})
    AND time <= (SELECT max(time) FROM records WHERE {0})"""
# A budget may also run out in the middle of an upload, and then the response has the reason.
_JOBS = f"""
    SELECT jobs.*, coalesce(refusals, 0) AS budget_refusals, first AS first_budget_refusal
    FROM (FROM jobs WHERE {{0}}) jobs LEFT JOIN (
        SELECT job, count(*) AS refusals, min(time) AS first FROM requests
        WHERE {{0}} AND '{Reason.BUDGET_EXHAUSTED}' IN (reason, response_reason) GROUP BY job
    ) USING (job) ORDER BY started, job"""


@dataclass(frozen=True, slots=True)
class LogSummary:
    totals: Row
    sections: dict[str, list[Row]]
    left_out: dict[str, int]
    bad_lines: int
    jobs: list[Row]
    """Those that were asked for by id, each over its whole life."""

    def as_object(self) -> dict[str, Any]:
        return {
            "totals": self.totals,
            "jobs": self.jobs,
            **self.sections,
            "left_out": self.left_out,
            "bad_lines": self.bad_lines,
        }


def summarise(
    database: LogDatabase, wanted: RequestFilter, top: int, policy: Policy | None = None
) -> LogSummary:
    [totals] = chosen(database, wanted, _TOTALS)
    of_jobs, job_parameters = wanted.jobs.sql()
    jobs = database.rows(_JOBS.format(of_jobs), job_parameters) if wanted.jobs.ids else []
    parts = {
        "period": wanted.period_sql()[0],
        "join": "JOIN" if wanted.wanted or wanted.jobs else "LEFT JOIN",
        "meanwhile": _DURING_JOBS.format(of_jobs) if wanted.jobs else "true",
    }
    sections: dict[str, list[Row]] = {}
    left_out = {}
    for name, (template, order) in _SECTIONS.items():
        query = template.format_map(parts)
        # Where a secret went is never left out. Uploads are many, and counted among the totals.
        most = top if name != "secrets" else None
        if name in _ONLY_WITH and not database.rows(f"FROM loaded WHERE {_ONLY_WITH[name]} NOTNULL LIMIT 1"):
            rows, found = [], 0
        elif name == "uploads":
            rows, found = (
                chosen(database, wanted, f"{query} ORDER BY {order} LIMIT $most", most=most),
                totals["uploads"],
            )
        else:
            counted = f"SELECT *, count(*) OVER () AS found FROM ({query}) ORDER BY {order} LIMIT $most"
            rows = chosen(database, wanted, counted, most=most)
            found = max((row.pop("found") for row in rows), default=0)
        sections[name], left_out[name] = rows, max(0, found - len(rows))
    sections["denials"].sort(key=lambda denial: -denial["requests"])
    if sections["denials"]:
        _add_examples(database, wanted, sections["denials"], policy)
    return LogSummary(totals, sections, left_out, database.reader.bad_lines, jobs)


def _with_params(database: LogDatabase, rows: list[Row]) -> list[Row]:
    """So that a suggested rule has `${NAME}`, and not one job's value."""
    ids = [row["job"] for row in rows if row["job"]]
    query = "SELECT job, params FROM jobs WHERE list_contains($ids, job)"
    params = {job["job"]: job["params"] for job in database.rows(query, {"ids": ids})} if ids else {}
    return [row | {"params": params.get(row["job"])} for row in rows]


def _add_examples(
    database: LogDatabase, wanted: RequestFilter, denials: list[Row], policy: Policy | None
) -> None:
    query = f"""
        FROM (
            SELECT {_DENIAL}, {_ATTEMPT}, arg_max(detail, time) AS detail, max(time) AS last,
                count(*) AS requests, {_CLIENTS}, min(job) AS job
            FROM chosen
            WHERE verdict = 'deny' AND {_NOT_QUIET} AND list_contains($hosts, coalesce(host, ''))
            GROUP BY ALL)
        QUALIFY row_number() OVER (PARTITION BY {_DENIAL} ORDER BY {_COMMONEST}) <= {EXAMPLES}
        ORDER BY {_COMMONEST}"""
    hosts = sorted({denial["host"] or "" for denial in denials})
    served: dict[str, list[Row]] = {}
    for row in database.rows(_SERVED, {"hosts": hosts}):
        served.setdefault(row["host"], []).append(row)
    examples: dict[tuple[object, ...], list[Row]] = {}
    for row in _with_params(database, chosen(database, wanted, query, hosts=hosts)):
        row["overtaken"] = _is_overtaken(row, served.get(row["host"], []))
        examples.setdefault(_key(row), []).append(row)
    known = [row["service"] for row in database.rows("SELECT DISTINCT service FROM attempts")]
    groups = [examples[_key(denial)] for denial in denials]
    with_agents = bool(database.rows("FROM starts WHERE profile IS NOT NULL LIMIT 1"))
    suggested = suggestions.suggest_rules(groups, policy, known, with_agents=with_agents)
    for denial, rows, lines in zip(denials, groups, suggested, strict=True):
        denial["examples"] = [
            {name: row[name] for name in (*_ATTEMPT.split(", "), "detail", "clients", "requests")}
            for row in rows
        ]
        denial["allow_with"] = lines or None
        denial["needs_policy"] = lines is None
        denial["now_allowed"] = suggestions.now_allowed(rows, policy) if policy else None


def _is_overtaken(example: Row, served: list[Row]) -> bool:
    """Whether another service has decided a request there since, as when the policy has gained one."""
    others = (
        row for row in served if row["port"] == example["port"] and row["service"] != example["service"]
    )
    return any(row["last"] > example["last"] for row in others)


def _key(row: Row) -> tuple[object, ...]:
    return tuple(row[name] for name in _DENIAL.split(", "))
