"""The shape of a policy file: its keys and their types. What the text in them means is checked elsewhere.

pydantic can describe these types as a JSON Schema. Loading does not go through it, because importing it
would take longer than all the rest of a sandbox's start.
"""

import re
from functools import cache
from typing import Any, Literal, Required, TypedDict, get_args, get_origin, get_type_hints

from exitgate.policy.nodes import Map, Node, Seq
from exitgate.policy.problems import Problems, nearest, quote

Texts = str | list[str]

SecretModel = TypedDict(
    "SecretModel",
    {"env": str, "file": str, "in": Texts, "prefix": str, "length": int, "placeholder": str},
    total=False,
)


class ServiceModel(TypedDict, total=False):
    hosts: Required[Texts]
    allow: Texts
    ask: Texts
    deny: Texts
    secrets: Texts
    other_credentials: Texts
    private: Texts
    ca_file: str
    connect_to: str
    encoded_slash: Literal["literal"]
    tcp: bool


class ExpectationModel(TypedDict, total=False):
    request: Required[str]
    expect: Required[Literal["allow", "ask", "deny"]]
    service: str
    secrets: Texts


class PolicyModel(TypedDict, total=False):
    version: Required[Literal[1]]
    include: Texts
    secrets: dict[str, SecretModel]
    services: dict[str, ServiceModel]
    tests: list[ExpectationModel]


TRUE = ("true", "yes", "on")
_FALSE = ("false", "no", "off")
_QUOTES = "put it in quotes if it holds `: ` or starts with [ or {"
_ADD = {"version": ": start the file with `version: 1`", "hosts": ": add `hosts: [example.com]`"}


def check_shape(model: Any, node: Node, problems: Problems) -> bool:
    """Reports unknown keys, missing keys and wrong types at this one level. True if there were none."""
    if type(node.value) is not Map:
        problems.add(node.key_spot, f"expected an indented `key: value` here, with keys from: {_keys(model)}")
        return False
    types, sound = _types(model), True
    for key, value in node.value.items():
        if key not in types:
            if model is not PolicyModel or not key.startswith("x-"):
                sound = _unknown(key, node[key], model, problems)
        elif expected := _mismatch(value, types[key]):
            sound = _wrong(key, node[key], expected, model, problems) and sound
    for key in model.__required_keys__:
        if key not in node.value:
            sound = False
            if not any(nearest(typed, [key]) for typed in node.value if typed not in types):
                problems.add(node.key_spot, f"`{key}` is missing{_ADD.get(key, '')}")
    return sound


@cache
def _types(model: Any) -> dict[str, Any]:
    return {key: Texts if kind == Texts else kind for key, kind in get_type_hints(model).items()}


def _keys(model: Any) -> str:
    return ", ".join(_types(model))


def _mismatch(value: object, kind: Any) -> str | None:
    """What the value should have been, if it is not that."""
    if kind is Texts:
        fits = type(value) is str or (type(value) is Seq and set(map(type, value)) <= {str})
        return None if fits else f"text or a list of text ({_QUOTES})"
    if kind is str:
        return None if type(value) is str else f"one piece of text ({_QUOTES})"
    if get_origin(kind) is dict:
        return None if type(value) is Map else "a mapping, with a `name:` on each indented line"
    if get_origin(kind) is list:
        return None if type(value) is Seq else "a list, with each item after a `- `"
    word = value.lower() if type(value) is str else ""
    if kind is int:
        return None if re.fullmatch("[0-9]{1,9}", word) else "a whole number"
    if kind is bool:
        return None if word in TRUE + _FALSE else "true or false"
    choices = [str(choice) for choice in get_args(kind)]
    return None if word in choices else " or ".join(choices)


def _unknown(key: str, node: Node, model: Any, problems: Problems) -> bool:
    hint = nearest(key, _types(model))
    if not hint or type(node.value) is Map:
        # `token: ...` and the like.
        node.spot.keep_private()
    problems.add(node.key_spot, f"unknown key {quote(key)}{hint or f'; the keys here are {_keys(model)}'}")
    return False


def _wrong(key: str, node: Node, expected: str, model: Any, problems: Problems) -> bool:
    if node.value is None and model is PolicyModel and key != "version":
        # A section whose items are all commented out.
        return True
    node = next((item for item in node.items() if type(item.value) is not str), node)
    if key == "secrets":
        node.spot.keep_private()
    if key == "version":
        problems.add(node.spot, "this release of exitgate reads only `version: 1`")
    elif node.value is None:
        problems.add(node.key_spot, f"`{key}` has an empty value: fill it in or remove it")
    else:
        problems.add(node.spot, f"`{key}` must be {expected}")
    return False
