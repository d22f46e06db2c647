"""The list of jobs, and each job's story: its requests, folded into a few steps in order of time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from exitgate.audit.records import timestamp
from exitgate.review.query.chosen import FINDING_OUTCOME, FORWARDED, HAS_FINDINGS, PLACE, chosen
from exitgate.review.query.cost import COST_COLUMNS, IS_CALL
from exitgate.review.query.database import LogDatabase, Row
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.gates import GateStatus
from exitgate.review.query.jobs import JobFilter

STEPS_OF_A_KIND = 8
_COUNTS = {
    "requests": "count(*)",
    "denied": f"count(*) FILTER (NOT {FORWARDED} AND quiet IS NOT TRUE)",
    "would_deny": "count(*) FILTER (verdict = 'deny' AND enforced IS FALSE AND quiet IS NOT TRUE)",
    "quiet": "count(*) FILTER (quiet)",
    "failed": "count(response_reason)",
    "findings": f"count(*) FILTER ({HAS_FINDINGS})",
}
_ZERO_IF_NONE = (*_COUNTS, "calls", "estimated", "unpriced", "unfinished")
# Each gate that serves a job writes a `job` record. A plain run ends when its gate does.
_JOBS = f"""
    WITH figures AS (
        SELECT job, min(client) AS client, min(time) AS first, max(time) AS last, {COST_COLUMNS},
            {", ".join(f"{count} AS {name}" for name, count in _COUNTS.items())}
        FROM chosen WHERE job IS NOT NULL GROUP BY job),
    declared AS (
        SELECT job, arg_min(client, time) AS client, arg_min(params, time) AS params,
            arg_min(labels, time) AS labels, arg_min(chain, time) AS chain,
            min(TRY_CAST(started AS TIMESTAMP)) AS started, min(TRY_CAST(expires AS TIMESTAMP)) AS expires,
            min(time) FILTER (event = 'job_end') AS ended, arg_min(outcome, time) AS outcome
        FROM judged WHERE event IN ('job', 'job_end') AND job IS NOT NULL AND {{of_jobs}} GROUP BY job),
    stops AS (SELECT chain, min(time) AS stopped FROM judged WHERE event = 'stop' GROUP BY chain)
    SELECT job, coalesce(declared.client, figures.client) AS client, params, labels, started, expires, ended,
        outcome, chain, stopped, first, last, cost,
        {", ".join(f"coalesce({name}, 0) AS {name}" for name in _ZERO_IF_NONE)}, count(*) OVER () AS total
    FROM figures {{join}} declared USING (job) LEFT JOIN stops USING (chain)
    ORDER BY coalesce(started, first) DESC, job LIMIT $most"""

_HELD = """(
    FROM own JOIN (
        SELECT DISTINCT ON (exchange) exchange, outcome, "by" FROM judged WHERE event = 'approval'
    ) USING (exchange))"""
# For each kind of step: which requests it has, and what they have in common. Those of one request
# come in this order.
_STEPS = {
    "held": (_HELD, f'outcome, "by", {PLACE}'),
    "reached": (f"own WHERE {FORWARDED}", PLACE),
    "secret": (f"(SELECT unnest(secrets) AS secret, * FROM own WHERE {FORWARDED})", f"secret, {PLACE}"),
    "denied": ("own WHERE verdict = 'deny' AND quiet IS NOT TRUE", f"reason, enforced, {PLACE}"),
    "quiet": ("own WHERE quiet", "quiet"),
    "failed": (
        "(SELECT * REPLACE (response_reason AS reason) FROM own WHERE response_reason IS NOT NULL)",
        f"reason, status, {PLACE}",
    ),
    "finding": (
        f"""(SELECT DISTINCT job, time, exchange, method, path, {PLACE}, finding.kind AS found,
                finding.fingerprint, {FINDING_OUTCOME} AS outcome
            FROM (SELECT unnest(findings) AS finding, * FROM own))""",
        f"found, fingerprint, outcome, {PLACE}",
    ),
    "masked": ("own WHERE masked > 0", PLACE),
    "cost": (f"own WHERE {IS_CALL}", "model"),
}
_FIGURES = {
    "reached": ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in ("bytes_sent", "bytes_received")),
    "cost": COST_COLUMNS,
}
_GROUPS = " UNION ALL BY NAME ".join(
    f"""(SELECT job, '{kind}' AS kind, {alike}, count(*) AS requests, min(time) AS first, max(time) AS last,
            arg_min(method, time) AS method, arg_min(path, time) AS path, {_FIGURES.get(kind, "")}
        FROM {source} GROUP BY job, {alike})"""
    for kind, (source, alike) in _STEPS.items()
)
# The first of each reason and secret comes before the second of any, so that a flood cannot hide it.
_STORIES = f"""
    WITH own AS MATERIALIZED (FROM chosen),
    steps AS (
        SELECT *, row_number() OVER (
            PARTITION BY job, kind, reason, secret, outcome ORDER BY requests DESC, first) > 1 AS again
        FROM ({_GROUPS}))
    SELECT * EXCLUDE (again), count(*) OVER (PARTITION BY job, kind) AS of_its_kind FROM steps
    QUALIFY row_number() OVER (PARTITION BY job, kind ORDER BY again, requests DESC, first) <= $most
    ORDER BY kind = 'cost', first, list_position({list(_STEPS)}, kind), secret, fingerprint"""
_NARROWED_BY = ("job", "host", "port", "secret", "reason", "model", "fingerprint")


@dataclass(frozen=True, slots=True)
class JobListing:
    rows: list[Row]
    """The newest first."""
    total: int


@dataclass(frozen=True, slots=True)
class JobStory:
    job: Row
    """Its row of the list, which has its start and its end."""
    steps: list[Row] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)
    """How many more steps there are of each kind."""


def list_jobs(
    database: LogDatabase, wanted: RequestFilter, most: int, gates: GateStatus | None = None
) -> JobListing:
    """The figures count the chosen requests. A filter on requests leaves out the jobs that have none."""
    on_requests = replace(wanted, jobs=JobFilter())
    query = _JOBS.format(of_jobs=wanted.jobs.sql()[0], join="LEFT JOIN" if on_requests else "FULL JOIN")
    rows = chosen(database, wanted, f"FROM ({query})", most=most)
    total = max((row.pop("total") for row in rows), default=0)
    return JobListing([_with_state(row, gates or GateStatus("unknown")) for row in rows], total)


def stories(
    database: LogDatabase, wanted: RequestFilter, jobs: Sequence[Row], most: int = STEPS_OF_A_KIND
) -> list[JobStory]:
    """Of these rows of `list_jobs`, with at most so many steps of each kind."""
    told = {job["job"]: JobStory(job) for job in jobs}
    if not told:
        return []
    wanted = replace(wanted, jobs=JobFilter(tuple(told)))
    for step in chosen(database, wanted, f"FROM ({_STORIES})", most=most):
        found, left_out = told[step["job"]], step.pop("of_its_kind") - most
        if left_out > 0:
            found.left_out[step["kind"]] = left_out
        found.steps.append(step | {"narrowed": _narrowed(step)})
    return list(told.values())


def story(
    database: LogDatabase,
    wanted: RequestFilter,
    job: str,
    most: int = STEPS_OF_A_KIND,
    gates: GateStatus | None = None,
) -> JobStory | None:
    """None if `list_jobs` has no such job."""
    if wanted.jobs.ids and job not in wanted.jobs.ids:
        return None
    only = replace(wanted, jobs=replace(wanted.jobs, ids=(job,)))
    return next(iter(stories(database, wanted, list_jobs(database, only, 1, gates=gates).rows, most)), None)


def _with_state(job: Row, gates: GateStatus) -> Row:
    chain, stopped, outcome = job.pop("chain"), job.pop("stopped"), job.pop("outcome")
    job |= {"params": job["params"] or {}, "labels": job["labels"] or {}}
    job["plain"] = bool(job["started"] and not job["expires"])
    if job["ended"]:
        return job | {"state": "expired" if outcome == "expired" else "revoked"}
    if job["expires"] and job["expires"] <= timestamp(datetime.now(UTC)):
        return job | {"state": "expired", "ended": job["expires"]}
    if job["expires"]:
        return job | {"state": "live"}
    if job["plain"] and stopped:
        return job | {"state": "finished", "ended": stopped}
    if chain in gates.running:
        return job | {"state": "running"}
    return job | {"state": "killed" if chain in gates.killed else "unknown"}


def _narrowed(step: Row) -> dict[str, str]:
    """The table's controls that show this step's requests."""
    narrowed = {name: str(step[name]) for name in _NARROWED_BY if step[name] is not None}
    if step["kind"] in ("denied", "quiet"):
        narrowed["quiet"] = "true" if step["quiet"] else "false"
    return narrowed
