"""The JSON Schema of one line of the log, derived from the types that the gate writes it with."""

from types import NoneType, UnionType
from typing import Any, Literal, NotRequired, get_args, get_origin, get_type_hints

from exitgate.audit import records

type Schema = dict[str, Any]

_EVENTS: dict[str, tuple[type, ...]] = {
    "start": (records.StartRecord, records.Signed),
    "policy": (records.PolicyRecord,),
    "approval": (records.ApprovalRecord,),
    "lookup": (records.LookupRecord,),
    "request": (records.RequestRecord,),
    "response": (records.ResponseRecord,),
    "seal": (records.SealRecord, records.Signed),
    "stop": (records.Signed,),
}
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_SHARED: Schema = {
    "v": {"const": records.VERSION},
    "event": {"type": "string", "examples": list(_EVENTS)},
    "time": {"type": "string", "format": "date-time", "pattern": r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$"},
    "chain": {"type": "string"},
    "seq": {"type": "integer", "minimum": 1},
    "prev": {"type": "string", "pattern": "^[0-9a-f]{64}$"},
}


def json_schema() -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "exitgate audit record",
        "description": "One line of the audit log. Later releases may add fields and events.",
        "type": "object",
        "properties": _SHARED,
        "required": list(_SHARED),
        "allOf": [
            {"if": {"properties": {"event": {"const": event}}}, "then": {"$ref": f"#/$defs/{event}"}}
            for event in _EVENTS
        ],
        "$defs": {event: _event(shapes) for event, shapes in _EVENTS.items()},
    }


def _event(shapes: tuple[type, ...]) -> Schema:
    hints = {k: hint for shape in shapes for k, hint in get_type_hints(shape, include_extras=True).items()}
    return {
        "properties": {name: _value(hint) for name, hint in hints.items()},
        "required": [name for name, hint in hints.items() if get_origin(hint) is not NotRequired],
    }


def _value(hint: Any) -> Schema:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is NotRequired:
        return _value(arguments[0])
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _value(arguments[0])}
    if origin is UnionType:
        return {"type": [_TYPES[argument] for argument in arguments]}
    return {"type": _TYPES[hint]}
