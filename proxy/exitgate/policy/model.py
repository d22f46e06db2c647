"""The shape of a policy file: its keys and their types. What the text in them means is checked elsewhere.

The loader checks shapes against these types, and the JSON Schema is derived from them and their notes.
"""

import re
from functools import cache
from typing import (
    Annotated,
    Any,
    Literal,
    Required,
    TypedDict,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from exitgate.policy.nodes import Map, Node, Seq
from exitgate.policy.problems import Problems, nearest, quote

Texts = str | list[str]

_Env = Annotated[str, "The name of the gate's environment variable that holds the value."]
_File = Annotated[str, "The file that holds the value, relative to this one."]
_Version = Annotated[Literal[1], "The version of the format."]
_Command = Annotated[list[str], "A program that prints the value, and its arguments. There is no shell."]
_Field = Annotated[str, "The string to take from the source's JSON object, as in token or auth.token."]
_SourceCa = Annotated[str, "PEM certificates trusted for this server, in place of the system's roots."]
_SOURCE_KEYS = ("env", "file", "command", "vault", "oauth2", "github_app")


class SourceModel(TypedDict, total=False):
    env: _Env
    file: _File


class LocalKeyModel(SourceModel, total=False):
    command: _Command
    field: _Field


class VaultModel(TypedDict, total=False):
    url: Required[Annotated[str, "The server, as in https://vault.corp.example:8200."]]
    mount: Annotated[str, "Where the KV version 2 engine is mounted. By default, secret."]
    path: Required[Annotated[str, "The secret's path below the mount."]]
    token: Required[Annotated[LocalKeyModel, "Where the gate reads its Vault token."]]
    namespace: Annotated[str, "The Vault namespace."]
    ca_file: _SourceCa


_Vault = Annotated[VaultModel, "A secret in Vault's KV version 2 engine. It needs a `field`."]


class KeyModel(LocalKeyModel, total=False):
    vault: _Vault


class OAuth2Model(TypedDict, total=False):
    token_url: Required[Annotated[str, "The token endpoint."]]
    client_id: Required[Annotated[str, "The client's ID."]]
    client_secret: Required[Annotated[KeyModel, "Where the gate reads the client's secret."]]
    scopes: Annotated[Texts, "The scopes to ask for."]
    audience: Annotated[str, "The audience to ask for, where the server wants one."]
    client_auth: Annotated[Literal["basic", "body"], "How the ID and secret are sent. By default, basic."]
    ca_file: _SourceCa


class GitHubAppModel(TypedDict, total=False):
    app_id: Required[Annotated[str, "The app's ID, or its client ID."]]
    installation_id: Required[Annotated[int, "The number of the app's installation."]]
    private_key: Required[Annotated[KeyModel, "Where the gate reads the app's PEM key."]]
    repositories: Required[Annotated[Texts, "The repositories that the token is for, without their owner."]]
    permissions: Required[
        Annotated[dict[str, Literal["read", "write", "admin"]], "What it may do, as in {contents: read}."]
    ]
    api_url: Annotated[str, "The API of a GitHub Enterprise Server, as in https://git.corp.example/api/v3."]
    ca_file: _SourceCa


SecretModel = TypedDict(
    "SecretModel",
    {
        "env": _Env,
        "file": _File,
        "command": _Command,
        "vault": _Vault,
        "oauth2": Annotated[OAuth2Model, "A token minted with OAuth 2 client credentials."],
        "github_app": Annotated[GitHubAppModel, "An installation token minted as a GitHub App."],
        "field": _Field,
        "ttl": Annotated[str, "The longest that a fetched value is used, as in 30s, 5m or 1h."],
        "in": Annotated[
            Texts, "Where the placeholder is replaced: header:NAME, query:NAME, path, body:FIELD."
        ],
        "prefix": Annotated[str, "How the placeholder starts, for clients that check a token's shape."],
        "length": Annotated[int, "The placeholder's length, prefix included."],
        "placeholder": Annotated[str, "A fixed placeholder. Not with `prefix`, `length` or `clients`."],
    },
    total=False,
)


class PresetServiceModel(TypedDict, total=False):
    hosts: Annotated[Texts, 'a.example, "*.a.example", a.example:8443 or http://a.example.']
    allow: Annotated[Texts, "What may pass: `all`, `read` or `[METHOD[,METHOD]] /path`, with * and **."]
    ask: Annotated[Texts, "Rules for requests that need a person's approval. They win over `allow`."]
    deny: Annotated[Texts, "Rules for requests that are refused, whatever any service allows."]
    other_credentials: Annotated[Texts, "Rules for requests that may carry a credential of their own."]
    encoded_slash: Annotated[Literal["literal"], "The origin keeps %2f inside a segment, as GitLab does."]


class ServiceModel(PresetServiceModel, total=False):
    preset: Annotated[str, "NAME@VERSION. The service's `hosts` replace the preset's, and its rules add."]
    secrets: Annotated[Texts, "The secrets that may go on requests that this service allows or asks for."]
    inject: Annotated[dict[str, str], 'Headers for clients that send none, as in X-Key: "{SECRET}".']
    private: Annotated[Texts, "Non-public addresses and ranges that the hosts may resolve to."]
    ca_file: Annotated[str, "PEM certificates trusted for these hosts, beside the system's roots."]
    connect_to: Annotated[str, "HOST:PORT to dial in place of the host."]
    tcp: Annotated[bool, "Relay raw tunnels to these HOST:PORT entries, without inspection."]
    rate: Annotated[str, "The most requests in a period, as in 100/min, 5/s, 1000/hour or 5000/day."]
    max_upload: Annotated[str, "The largest body of a request, as in 1MB, 512kB, 1MiB or 0."]
    expires: Annotated[str, "The last day on which the service holds, in UTC, as in 2030-12-31; or a time."]


class ClientModel(TypedDict):
    token: Annotated[SourceModel, "Where the gate reads the password of this client's proxy credentials."]
    services: Annotated[Texts, "The services that permit this client's requests and give it secrets."]


class ExpectationModel(TypedDict, total=False):
    request: Required[Annotated[str, "METHOD URL, or CONNECT HOST:PORT for a raw tunnel."]]
    expect: Required[Annotated[Literal["allow", "ask", "deny"], "The verdict."]]
    client: Annotated[str, "The client that makes the request."]
    service: Annotated[str, "The deciding service."]
    secrets: Annotated[Texts, "Exactly the secrets that may go on the request."]
    reason: Annotated[
        Literal[
            "unknown_client", "denied_by_rule", "host_not_allowed", "request_not_allowed", "private_address"
        ],
        "The reason for a denial.",
    ]


class PolicyModel(TypedDict, total=False):
    version: Required[_Version]
    include: Annotated[Texts, "More policy files, relative to this one."]
    secrets: Annotated[dict[str, SecretModel], "By the name of the variable that holds the placeholder."]
    services: Annotated[dict[str, ServiceModel], "What may be reached, by name. All else is denied."]
    clients: Annotated[dict[str, ClientModel], "Who may use a shared gate, by proxy user name."]
    tests: Annotated[list[ExpectationModel], "Requests and their verdicts, which `exitgate check` runs."]


class PresetModel(TypedDict, total=False):
    version: Required[_Version]
    description: Required[str]
    service: Required[PresetServiceModel]
    tests: list[ExpectationModel]


TRUE = ("true", "yes", "on")
FALSE = ("false", "no", "off")
_ONLY_TEXT = frozenset({str})
_QUOTES = "put it in quotes if it holds `: ` or starts with [ or {"
_ADD = {
    "version": ": start the file with `version: 1`",
    "token": ": add `token: {env: VARIABLE}`",
    "services": ": list those that this client may use",
}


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
            sound = missing(key, model, node, problems, _ADD.get(key, ""))
    return sound


def source_keys(model: Any) -> list[str]:
    """The keys of which a source with this shape has exactly one."""
    return [key for key in _SOURCE_KEYS if key in model.__annotations__]


def missing(key: str, model: Any, node: Node, problems: Problems, mend: str) -> bool:
    """Reports a missing key, unless a misspelling of it has an error of its own."""
    if not any(nearest(typed, [key]) for typed, _ in node.entries() if typed not in _types(model)):
        problems.add(node.key_spot, f"`{key}` is missing{mend}")
    return False


@cache
def _types(model: Any) -> dict[str, Any]:
    return {key: Texts if kind == Texts else kind for key, kind in get_type_hints(model).items()}


def _keys(model: Any) -> str:
    return ", ".join(_types(model))


def _mismatch(value: object, kind: Any) -> str | None:
    """What the value should have been, if it is not that."""
    if kind is Texts:
        fits = type(value) is str or (type(value) is Seq and _ONLY_TEXT.issuperset(map(type, value)))
        return None if fits else f"text or a list of text ({_QUOTES})"
    if kind is str:
        return None if type(value) is str else f"one piece of text ({_QUOTES})"
    if is_typeddict(kind):
        return None if type(value) is Map else f"a mapping, with keys from: {_keys(kind)}"
    if get_origin(kind) is dict:
        return None if type(value) is Map else "a mapping, with a `name:` on each indented line"
    if get_origin(kind) is list:
        how = (
            "as in [gh, auth, token]: there is no shell"
            if kind == list[str]
            else "with each item after a `- `"
        )
        return None if type(value) is Seq else f"a list, {how}"
    word = value.lower() if type(value) is str else ""
    if kind is int:
        return None if re.fullmatch("[0-9]{1,9}", word) else "a whole number"
    if kind is bool:
        return None if word in TRUE + FALSE else "true or false"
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
    if key in ("secrets", "inject", "command"):
        node.spot.keep_private()
    if key == "version":
        problems.add(node.spot, "this release of exitgate reads only `version: 1`")
    elif node.value is None:
        problems.add(node.key_spot, f"`{key}` has an empty value: fill it in or remove it")
    else:
        problems.add(node.spot, f"`{key}` must be {expected}")
    return False
