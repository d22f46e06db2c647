"""Checks JSON against an SDK's own request types, so that the SDK decides what a request may hold."""

from collections.abc import Iterable, Sequence
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict


class Rejected(Exception):
    pass


def require(condition: object, message: str) -> None:
    if not condition:
        raise Rejected(message)


@cache
def _fields(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def conform(value: Any, kind: Any, place: str = "body") -> None:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        conform(value, arguments[0], place)
    elif origin in (Union, UnionType):
        _any_of(value, arguments, place)
    elif origin is Literal:
        require(value in arguments, f"{place}: {value!r} is not allowed")
    elif is_typeddict(kind):
        _object(value, _fields(kind), place)
    elif origin in (list, Iterable, Sequence) or getattr(origin, "__name__", "") == "SequenceNotStr":
        require(isinstance(value, list), f"{place}: not an array")
        for index, each in enumerate(value):
            conform(each, arguments[0], f"{place}.{index}")
    else:
        require(isinstance(value, (int, float) if kind is float else origin or kind), f"{place}: wrong type")


def _object(value: Any, fields: dict[str, Any], place: str) -> None:
    require(isinstance(value, dict), f"{place}: not an object")
    for name in sorted(value, key=lambda name: name not in ("type", "role")):
        require(name in fields, f"{place}: unknown field {name}")
        conform(value[name], fields[name], f"{place}.{name}")
    for name, kind in fields.items():
        require(name in value or get_origin(kind) is not Required, f"{place}: missing field {name}")


def _any_of(value: Any, kinds: Sequence[Any], place: str) -> None:
    complaints = []
    for kind in kinds:
        try:
            return conform(value, kind, place)
        except Rejected as rejection:
            complaints.append(str(rejection))
    raise Rejected(max(complaints, key=lambda complaint: (" field " in complaint, complaint.count("."))))
