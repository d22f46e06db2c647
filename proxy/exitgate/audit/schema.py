"""The JSON Schema of one line of the log, derived from the types that the gate writes it with."""

from types import NoneType, UnionType
from typing import Any, Literal, NotRequired, get_args, get_origin, get_type_hints, is_typeddict

from exitgate.audit import records

type RecordSchema = dict[str, Any]

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_SHARED: RecordSchema = {
    "v": {"const": records.VERSION},
    "event": {"type": "string", "examples": list(records.EVENTS)},
    "time": {"type": "string", "format": "date-time", "pattern": r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$"},
    "chain": {"type": "string"},
    "seq": {"type": "integer", "minimum": 1},
    "prev": {"type": "string", "pattern": "^[0-9a-f]{64}$"},
}


def json_schema() -> RecordSchema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "exitgate audit record",
        "description": "One line of the audit log. Later releases may add fields and events.",
        "type": "object",
        "properties": _SHARED,
        "required": list(get_type_hints(records.SharedFields)),
        "allOf": [
            {"if": {"properties": {"event": {"const": event}}}, "then": {"$ref": f"#/$defs/{event}"}}
            for event in records.EVENTS
        ],
        "$defs": {event: _event(event) for event in records.EVENTS},
    }


def _event(event: str) -> RecordSchema:
    hints = records.own_fields(event)
    return {
        "properties": {name: _value(hint) for name, hint in hints.items()},
        "required": [name for name, hint in hints.items() if get_origin(hint) is not NotRequired],
    }


def _value(hint: Any) -> RecordSchema:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is NotRequired:
        return _value(arguments[0])
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _value(arguments[0])}
    if is_typeddict(hint):
        properties = {name: _value(each) for name, each in get_type_hints(hint).items()}
        return {"type": "object", "properties": properties, "required": list(properties)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _value(arguments[1])}
    if origin is UnionType:
        return {"type": [_TYPES[argument] for argument in arguments]}
    return {"type": _TYPES[hint]}
