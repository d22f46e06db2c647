"""The types that a record's fields must have when it is read back, derived from records.py.

The line reader and the database both check by them, so that they accept the same records.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from types import UnionType
from typing import Any, Literal, NotRequired, get_args, get_origin, get_type_hints

from exitgate.audit import records
from exitgate.audit.records import Record

_TIME = re.compile(r"[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
LARGEST = 2**63 - 1


@dataclass(frozen=True, slots=True)
class FieldType:
    name: str
    """As a message words it."""
    column: str
    """The SQL type."""
    fits: Callable[[Any], bool]


def _is_time(value: Any) -> bool:
    try:
        return bool(_TIME.fullmatch(value) and datetime.fromisoformat(value))
    except (TypeError, ValueError):
        return False


def _is_finding(value: Any) -> bool:
    return PAIRS.fits(value) and value.keys() >= {"kind", "place", "fingerprint"}


TEXT = FieldType("text", "VARCHAR", lambda value: type(value) is str)
COUNT = FieldType("a count", "BIGINT", lambda value: type(value) is int and 0 <= value <= LARGEST)
AMOUNT = FieldType("an amount", "DOUBLE", lambda value: type(value) in (int, float) and 0 <= value <= LARGEST)
FLAG = FieldType("true or false", "BOOLEAN", lambda value: type(value) is bool)
TIME = FieldType("an RFC 3339 time", "TIMESTAMP", _is_time)
TEXTS = FieldType(
    "a list of texts", "VARCHAR[]", lambda value: type(value) is list and all(type(v) is str for v in value)
)
PAIRS = FieldType(
    "an object of texts",
    "MAP(VARCHAR, VARCHAR)",
    lambda value: type(value) is dict and all(type(v) is str for v in value.values()),
)
TOKEN_COUNTS = tuple(records.UsageRecord.__annotations__)
USAGE = FieldType(
    "four counts of tokens",
    "JSON",
    lambda value: type(value) is dict and all(COUNT.fits(value.get(name)) for name in TOKEN_COUNTS),
)
FINDINGS = FieldType(
    "a list of findings",
    "JSON",
    lambda value: type(value) is list and all(_is_finding(item) for item in value),
)

_BY_HINT: dict[object, FieldType] = {
    str: TEXT,
    int: COUNT,
    float: AMOUNT,
    bool: FLAG,
    list[str]: TEXTS,
    dict[str, str]: PAIRS,
    records.UsageRecord: USAGE,
    list[records.FindingRecord]: FINDINGS,
}
_UNCHECKED = ("v", "prev", "key", "sig", "pid", "listen", "state", "published")
"""Fields that only verification or an operator reads. They are no columns of any table."""


def _field_type(hint: Any) -> FieldType:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (NotRequired, UnionType):  # A union is always `X | None`.
        return _field_type(arguments[0])
    return TEXT if origin is Literal else _BY_HINT[hint]


def fields_of(*events: str) -> dict[str, FieldType]:
    """The checked fields that records of these events may have, the shared ones included."""
    hints = get_type_hints(records.SharedFields)
    for event in events:
        hints |= records.own_fields(event)
    types = {name: _field_type(hint) for name, hint in hints.items() if name not in _UNCHECKED}
    return types | {"time": TIME}


SEAL_EVENTS = ("seal", "stop")
"""They matter only to verification, so their own fields are not checked."""
REVIEWED_EVENTS = tuple(event for event in records.EVENTS if event not in SEAL_EVENTS)
FIELDS = fields_of(*REVIEWED_EVENTS)
_TRAFFIC_EVENTS = ("request", "response", "lookup")
TRAFFIC_FIELDS = fields_of(*_TRAFFIC_EVENTS)
"""Those of the events that make up nearly all of a log."""


def fault(record: Record) -> str | None:
    """What keeps a record from being used, if anything does."""
    if record["event"] in SEAL_EVENTS:
        return None
    if record["event"] not in REVIEWED_EVENTS:
        return "a record whose `event` this release does not know"
    checked = TRAFFIC_FIELDS if record["event"] in _TRAFFIC_EVENTS else FIELDS
    for name, value in record.items():
        if value is not None and name in checked and not checked[name].fits(value):
            return f"a record whose `{name}` is not {checked[name].name}"
    if record.get("time") is None:
        return "a record with no `time`"
    if record["event"] == "request" and record.get("verdict") not in ("allow", "deny"):
        return "a request whose `verdict` is neither allow nor deny"
    return None
