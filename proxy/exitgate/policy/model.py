"""The shape of a policy file: its keys and their types. What the text in them means is checked elsewhere."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from exitgate.policy.document import Map, Node
from exitgate.policy.problems import Problems, nearest, quote


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _version(value: object) -> object:
    return 1 if value == "1" else value


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


Texts = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class SecretModel(Model):
    env: str | None = Field(None, description="The gate's environment variable that holds the value.")
    file: str | None = Field(None, description="The file that holds the value.")
    places: Texts = Field(
        default_factory=list, alias="in", description="header:NAME, query:NAME, path or body:FIELD."
    )
    prefix: str | None = Field(None, description="How the placeholder starts.")
    length: int | None = Field(None, description="The placeholder's length, prefix included.")
    placeholder: str | None = Field(None, description="A fixed placeholder.")


class ServiceModel(Model):
    hosts: Texts = Field(description="Such as example.com, *.example.com or http://example.com:8080.")
    allow: Texts = Field(default_factory=list, description="all, read, or rules such as GET /path/**.")
    ask: Texts = Field(default_factory=list, description="Rules for requests that need a person's approval.")
    deny: Texts = Field(
        default_factory=list, description="Rules for requests that are refused, whatever allows them."
    )
    secrets: Texts = Field(
        default_factory=list, description="The secrets that may go on the requests that this allows."
    )
    other_credentials: Texts = Field(
        default_factory=list, description="Rules for requests that may carry other credentials."
    )
    private: Texts = Field(
        default_factory=list, description="Non-public addresses that the hosts may resolve to."
    )
    ca_file: str | None = Field(None, description="PEM certificates to trust beside the system's roots.")
    connect_to: str | None = Field(None, description="HOST:PORT to dial in place of the host.")
    encoded_slash: Literal["literal"] | None = Field(None, description="The origin keeps %2f in a segment.")
    tcp: bool = Field(False, description="The hosts are reached by raw tunnels, which are not inspected.")


class ExpectationModel(Model):
    request: str = Field(description="METHOD URL.")
    expect: Annotated[Literal["allow", "ask", "deny"], BeforeValidator(_lower)]
    service: str | None = Field(None, description="The service that should decide.")
    secrets: Texts = Field(
        default_factory=list, description="Exactly the secrets that may go on the request."
    )


class PolicyModel(Model):
    model_config = ConfigDict(json_schema_extra={"patternProperties": {"^x-": {}}})

    version: Annotated[Literal[1], BeforeValidator(_version)]
    include: Texts | None = Field(None, description="More policy files, relative to this one.")
    secrets: dict[str, SecretModel] | None = None
    services: dict[str, ServiceModel] | None = None
    tests: list[ExpectationModel] | None = None


_ADD = {"version": ": start the file with `version: 1`", "hosts": ": add `hosts: [example.com]`"}
_EXPECTED = {
    "string_type": "text (put it in quotes if it holds `: ` or starts with [ or {)",
    "list_type": "a list, as in [a, b], or one value",
    "dict_type": "a mapping, with one `name:` on each indented line",
    "model_type": "a mapping, with one `key: value` on each indented line",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
}


def validate[M: Model](model: type[M], node: Node, problems: Problems, value: object = None) -> M | None:
    """The model of the node (or of a `value` cut from it), or None if its problems were reported."""
    try:
        return model.model_validate(node.value if value is None else value)
    except ValidationError as error:
        details = error.errors(include_url=False, include_input=False)
    keys = [field.alias or name for name, field in model.model_fields.items()]
    unknown = [str(detail["loc"][0]) for detail in details if detail["type"] == "extra_forbidden"]
    for key in unknown:
        if node[key].value is not None and not nearest(key, keys):
            node[key].spot.keep_private()
        hint = nearest(key, keys) or f"; the keys here are {', '.join(keys)}"
        problems.add(node[key].key_spot, f"unknown key {quote(key)}{hint}")
    for detail in details:
        if detail["type"] == "missing":
            key = str(detail["loc"][0])
            if not any(nearest(typed, [key]) for typed in unknown):
                problems.add(node.key_spot, f"`{key}` is missing{_ADD.get(key, '')}")
        elif detail["type"] != "extra_forbidden":
            _report_type(detail, node, problems)
    return None


def _report_type(detail: ErrorDetails, node: Node, problems: Problems) -> None:
    for step in detail["loc"]:
        node = node[step]
    key = detail["loc"][0] if detail["loc"] else None
    subject = "this" if key is None else f"an item of `{key}`" if len(detail["loc"]) > 1 else f"`{key}`"
    expected = _EXPECTED.get(detail["type"]) or detail.get("ctx", {}).get("expected", "something else")
    if key == "secrets" and isinstance(node.value, Map):
        for _, entry in node.entries():
            entry.spot.keep_private()
    if key == "version":
        problems.add(node.spot, "this release of exitgate reads only `version: 1`")
    elif key == "tests":
        problems.add(node.spot, "`tests` must be a list, each item starting with `- request:`")
    elif node.value is None:
        problems.add(node.key_spot, f"{subject} is empty: it must be {expected}")
    else:
        problems.add(node.spot, f"{subject} must be {expected}")
