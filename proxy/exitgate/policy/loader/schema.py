"""The JSON Schema of a policy file, derived from the types in `keys`, which the loader checks too.

An editor's YAML reader guesses at types where ours keeps text, so a number passes wherever text does.
"""

from typing import Annotated, Any, Required, get_args, get_origin, get_type_hints, is_typeddict

from exitgate.policy import presets
from exitgate.policy.loader.keys import (
    FALSE,
    TRUE,
    ClientBudgetModel,
    ClientModel,
    JobBudgetModel,
    PolicyModel,
    ServiceModel,
    Texts,
    source_keys,
)

type JsonSchema = dict[str, Any]

_TEXT = ["string", "number"]
_CONSTRAINTS: dict[Any, JsonSchema] = {
    PolicyModel: {"patternProperties": {"^x-": {"description": "Ignored: a place for YAML anchors."}}},
    ServiceModel: {"anyOf": [{"required": ["hosts"]}, {"required": ["preset"]}]},
    ClientModel: {"oneOf": [{"required": ["token"]}, {"required": ["jobs"]}]},
    JobBudgetModel: {"minProperties": 1},
    ClientBudgetModel: {"minProperties": 2},
}


def json_schema() -> JsonSchema:
    schema = _of(PolicyModel)
    sections = schema["properties"]
    # A section whose items are all commented out.
    for key in ("include", "secrets", "services", "prices", "sandbox", "agent", "extend", "tests"):
        sections[key]["type"].append("null")
    variables = sections["sandbox"]["properties"]["env"]
    variables["additionalProperties"] = {"type": [*_TEXT, "boolean", "null"]}
    sections["clients"]["minProperties"] = 1
    sections["services"]["additionalProperties"]["properties"]["preset"]["enum"] = presets.available()
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "exitgate policy", **schema}


def _of(kind: Any) -> JsonSchema:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Required:
        return _of(arguments[0])
    if origin is Annotated:
        return {"description": arguments[1], **_of(arguments[0])}
    if is_typeddict(kind):
        return _of_model(kind)
    if origin is dict:
        return {"type": ["object"], "additionalProperties": _of(arguments[1])}
    if origin is list:
        return {"type": ["array"], "items": _of(arguments[0])}
    if kind == Texts:
        return {"type": [*_TEXT, "array"], "items": {"type": _TEXT}}
    if kind is str:
        return {"type": _TEXT}
    if kind is int:
        return {"type": ["integer", "string"], "pattern": "^[0-9]+$"}
    choices = (True, False, *TRUE, *FALSE) if kind is bool else (*arguments, *map(str, arguments))
    return {"enum": list(dict.fromkeys(choices))}


def _of_model(model: Any) -> JsonSchema:
    return {
        "type": ["object"],
        "properties": {key: _of(kind) for key, kind in get_type_hints(model, include_extras=True).items()},
        "required": sorted(model.__required_keys__),
        "additionalProperties": False,
        **_CONSTRAINTS.get(model, {}),
        **_one_source(source_keys(model)),
    }


def _one_source(keys: list[str]) -> JsonSchema:
    needs = {"dependencies": {"vault": ["field"]}} if "vault" in keys else {}
    return {"oneOf": [{"required": [key]} for key in keys], **needs} if keys else {}
