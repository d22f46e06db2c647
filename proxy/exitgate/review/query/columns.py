"""The columns of the SQL tables and of `audit show --csv`.

audit/records.py says which fields there are. This module only holds the order in which columns were released,
since scripts may read them by position. A field that is not named here comes last, so these lists never grow.
"""

from collections.abc import Iterable

from exitgate.audit.fields import FIELDS, TOKEN_COUNTS, fields_of
from exitgate.audit.requests import LOOKUP_STATUSES, RESPONSE_FIELDS
from exitgate.reasons import Reason

EVENT_TABLES = {
    "attempts": "request",
    "responses": "response",
    "lookups": "lookup",
    "held": "held",
    "approvals": "approval",
    "policies": "policy",
    "starts": "start",
}
_RELEASED_ORDER = {
    "attempts": """time id client method scheme host port path query_keys verdict enforced reason detail
        service secrets operations overrides truncated approval policy chain seq removed exchange""",
    "responses": """time id status address bytes_sent bytes_received duration_ms masked error reason chain seq
        removed exchange""",
    "lookups": "time id host chain seq exchange",
    "held": "time id client job method scheme host port path service secrets expires chain seq exchange",
    "approvals": "time id outcome by via seconds waited_ms body_sha256 chain seq exchange",
    "policies": "time outcome policy previous error chain seq exchange",
    "starts": "time version policy report_only chain seq exchange",
    "requests": """time id client method scheme host port path query_keys verdict enforced reason detail
        service secrets operations overrides truncated approval policy chain seq status address bytes_sent
        bytes_received duration_ms masked error response_time response_reason exchange removed
        response_removed""",
    "records": """time event chain id client method scheme host path verdict reason detail service policy
        approval address error outcome previous by via body_sha256 version seq port status bytes_sent
        bytes_received masked duration_ms seconds waited_ms enforced truncated report_only query_keys secrets
        operations overrides removed""",
    "csv": """time id client verdict enforced reason method scheme host port path query_keys service secrets
        status address bytes_sent bytes_received duration_ms masked error response_time response_reason detail
        operations overrides truncated approval policy chain seq""",
}
_NOT_IN_CSV = ("exchange", "removed", "response_removed", "captured", "usage")
_OF_JOBS = ("job", "params", "labels", "started", "expires")
"""These follow all other fields, some of which were released in the order of their declaration."""
_OF_COST_AND_SCANNING = ("model", "usage", *TOKEN_COUNTS, "cost", "estimated", "findings", "model_call")
"""And these follow those of jobs."""


def table_columns(table: str) -> list[str]:
    if table == "records":
        return _ordered(table, FIELDS)
    if table == "requests":
        return _ordered(table, [*table_columns("attempts"), *RESPONSE_FIELDS.values()])
    return _ordered(table, [name for name in fields_of(EVENT_TABLES[table]) if name != "event"])


def csv_columns() -> list[str]:
    return _ordered("csv", [name for name in table_columns("requests") if name not in _NOT_IN_CSV])


def lookup_status(table: str) -> str:
    """`LoggedExchange.status` as SQL, for a request in this table that has no response."""
    cases = (f"WHEN prefix({table}.detail, '{start}') THEN {n}" for start, n in LOOKUP_STATUSES.items())
    return f"CASE WHEN {table}.reason = '{Reason.UPSTREAM_ERROR}' THEN CASE {' '.join(cases)} END END"


def _ordered(table: str, names: Iterable[str]) -> list[str]:
    released = _RELEASED_ORDER[table].split()
    others = [name for name in names if name not in released]
    if "usage" in others:
        others += [name for name in TOKEN_COUNTS if name not in others]
    last = [name for name in _OF_COST_AND_SCANNING if name in others]
    others = [name for name in others if name not in last]
    return released + sorted(others, key=lambda name: name in _OF_JOBS) + last
