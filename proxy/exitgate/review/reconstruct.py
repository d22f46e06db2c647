"""Rebuilds the request that was judged from its record. No field is trusted to have its type."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from exitgate.audit.records import Record
from exitgate.policy.hosts import Target, normalise_host
from exitgate.policy.jobs import JOB_PARAM, Params, is_value
from exitgate.policy.model import Verdict
from exitgate.policy.operations import KINDS, Operation
from exitgate.policy.request import PolicyRequest
from exitgate.policy.wording import BY_CEILING
from exitgate.reasons import Reason

UNLISTED = (Reason.HOST_NOT_ALLOWED, Reason.REQUEST_NOT_ALLOWED)
_UNANSWERED = (Reason.APPROVAL_DENIED, Reason.APPROVAL_TIMEOUT)
_CUT_AT = 4096
_PATH = re.compile(r"/[!-~\x80-\xff]*|\*")


def request_of(record: Record) -> PolicyRequest | None:
    """None for an attempt that never became a request that a policy could judge."""
    scheme, host, port, method, path = map(record.get, ("scheme", "host", "port", "method", "path"))
    if not (isinstance(scheme, str) and isinstance(host, str) and type(port) is int):
        return None
    target = _target(scheme, host, port)
    client = record["client"] if isinstance(record.get("client"), str) else None
    if target and scheme == "tcp":
        return PolicyRequest(target, "CONNECT", "", client=client, time=_time(record))
    if target and isinstance(method, str) and isinstance(path, str) and _PATH.fullmatch(path):
        overrides = tuple(texts(record, "overrides"))
        return PolicyRequest(
            target,
            method,
            path,
            overrides,
            client,
            _time(record),
            _operations(record),
            params=_params(record),
        )
    return None


def with_params(records: Iterable[Record]) -> Iterator[Record]:
    """Gives each request the `params` of its job's record, if that came before it."""
    params: dict[str, object] = {}
    for record in records:
        job = str(record.get("job"))
        if record["event"] == "job" and record.get("params"):
            params[job] = record["params"]
        yield record | {"params": params[job]} if record["event"] == "request" and job in params else record


def verdict_of(record: Record) -> Verdict | None:
    """What the policy said. None if another check refused the attempt, since the record then gives that."""
    reason = record.get("reason")
    if reason in _UNANSWERED or (record.get("verdict") == "allow" and record.get("approval")):
        return "ask"
    if record.get("verdict") == "allow":
        return "allow"
    return "deny" if reason in (*UNLISTED, Reason.DENIED_BY_RULE) else None


def path_is_cut(record: Record) -> bool:
    """`truncated` is also set for the query's keys, which no rule sees."""
    return bool(record.get("truncated")) and not (record.get("query_keys") and len(record["path"]) < _CUT_AT)


def texts(record: Record, field: str) -> list[str]:
    values = record.get(field)
    return [str(value) for value in values] if isinstance(values, list) else []


def _params(record: Record) -> Params:
    """A value that was redacted is left out, like any other that no job can have."""
    logged = record.get("params")
    params = (logged if isinstance(logged, dict) else {}) | {JOB_PARAM: record.get("job")}
    return tuple(sorted((name, str(value)) for name, value in params.items() if is_value(value)))


def _operations(record: Record) -> tuple[Operation, ...]:
    """None at all if some were left out."""
    operations = tuple(map(Operation.parse, texts(record, "operations")))
    return operations if all(operation.kind in KINDS for operation in operations) else ()


@lru_cache(maxsize=1024)
def _target(scheme: str, host: str, port: int) -> Target | None:
    if scheme in ("http", "https", "tcp") and 0 < port < 65536:
        with suppress(ValueError):
            return Target(scheme, normalise_host(host), port)  # type: ignore[arg-type]
    return None


def _time(record: Record) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(record.get("time"))).timestamp()
    return None


def by_ceiling(record: Record) -> bool:
    """Whether the ceiling refused it, so that no rule in the team's policy would help."""
    return str(record.get("detail")).startswith(BY_CEILING)
