"""Checking one level of a policy file against its type in `keys`."""

import re
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from exitgate.policy.loader.document import Node, YamlList, YamlMapping
from exitgate.policy.loader.keys import FALSE, TRUE, PolicyModel, Texts
from exitgate.policy.loader.problems import Problems
from exitgate.policy.wording import nearest, quote

_ONLY_TEXT = frozenset({str})
_QUOTES = "put it in quotes if it holds `: ` or starts with [ or {"
_ADD = {
    "version": ": start the file with `version: 1`",
    "services": ": list those that this client may use",
}


def check_shape(model: Any, node: Node, problems: Problems) -> bool:
    """Reports unknown keys, missing keys and wrong types at this one level. True if there were none."""
    if type(node.value) is not YamlMapping:
        problems.add(
            node.key_position, f"expected an indented `key: value` here, with keys from: {_keys(model)}"
        )
        return False
    types, valid = _types(model), True
    for key, value in node.value.items():
        if key not in types:
            if model is not PolicyModel or not key.startswith("x-"):
                valid = _report_unknown_key(key, node[key], model, problems)
        elif expected := _mismatch(value, types[key]):
            valid = _report_wrong_type(key, node[key], expected, model, problems) and valid
    for key in model.__required_keys__:
        if key not in node.value:
            valid = missing(key, model, node, problems, _ADD.get(key, ""))
    return valid


def missing(key: str, model: Any, node: Node, problems: Problems, fix: str) -> bool:
    """Reports a missing key, unless a misspelling of it has an error of its own."""
    if not any(nearest(typed, [key]) for typed, _ in node.entries() if typed not in _types(model)):
        problems.add(node.key_position, f"`{key}` is missing{fix}")
    return False


@cache
def _types(model: Any) -> dict[str, Any]:
    return {key: Texts if kind == Texts else kind for key, kind in get_type_hints(model).items()}


def _keys(model: Any) -> str:
    return ", ".join(_types(model))


def _mismatch(value: object, kind: Any) -> str | None:
    """What the value should have been, if it is not that."""
    if kind is Texts:
        fits = type(value) is str or (type(value) is YamlList and _ONLY_TEXT.issuperset(map(type, value)))
        return None if fits else f"text or a list of text ({_QUOTES})"
    if kind is str:
        return None if type(value) is str else f"one piece of text ({_QUOTES})"
    if is_typeddict(kind):
        return None if type(value) is YamlMapping else f"a mapping, with keys from: {_keys(kind)}"
    if get_origin(kind) is dict:
        return None if type(value) is YamlMapping else "a mapping, with a `name:` on each indented line"
    if get_origin(kind) is list:
        how = (
            "as in [gh, auth, token]: there is no shell"
            if kind == list[str]
            else "with each item after a `- `"
        )
        return None if type(value) is YamlList else f"a list, {how}"
    word = value.lower() if type(value) is str else ""
    if kind is int:
        return None if re.fullmatch("[0-9]{1,9}", word) else "a whole number, of 1 to 9 digits alone"
    if kind is bool:
        return None if word in TRUE + FALSE else "true or false"
    choices = [str(choice) for choice in get_args(kind)]
    return None if word in choices else " or ".join(choices)


def _report_unknown_key(key: str, node: Node, model: Any, problems: Problems) -> bool:
    hint = nearest(key, _types(model))
    if not hint or type(node.value) is YamlMapping:
        # It may be a secret under a key of the writer's own, such as `token: ...`.
        node.position.keep_private()
    problems.add(
        node.key_position, f"unknown key {quote(key)}{hint or f'; the keys here are {_keys(model)}'}"
    )
    return False


def _report_wrong_type(key: str, node: Node, expected: str, model: Any, problems: Problems) -> bool:
    if node.value is None and model is PolicyModel and key != "version":
        # A section whose items are all commented out.
        return True
    node = next((item for item in node.items() if type(item.value) is not str), node)
    if key in ("secrets", "inject", "command", "env"):
        node.position.keep_private()
    if key == "version":
        problems.add(node.position, "this release of exitgate reads only `version: 1`")
    elif node.value is None and key == "jobs":
        problems.add(node.key_position, "`jobs` has an empty value: write `jobs: {}` for the defaults")
    elif node.value is None:
        problems.add(node.key_position, f"`{key}` has an empty value: fill it in or remove it")
    else:
        problems.add(node.position, f"`{key}` must be {expected}")
    return False
