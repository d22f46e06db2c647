"""The `secrets` section. A value may have been pasted anywhere in it, so no message quotes one."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from exitgate.policy.loader.document import Node, YamlMapping
from exitgate.policy.loader.keys import TRUE, SecretModel
from exitgate.policy.loader.problems import FilePosition, Problems
from exitgate.policy.loader.shape import check_shape
from exitgate.policy.loader.sources import SourceReader
from exitgate.policy.model import Client, Service
from exitgate.policy.secrets import (
    DEFAULT_PLACES,
    MIN_RANDOM,
    REDIRECTING_HEADERS,
    VARIABLE,
    JobSource,
    SecretLocation,
    SecretSpec,
    SigningKeys,
)

MIN_FIXED = 8
MAX_PREFIX = 64
MAX_LENGTH = 1024

_URL_SAFE = r"[A-Za-z0-9_.~-]*"
_HEADER = r"[a-z0-9!#$%&'*+.^_`|~-]+"
SANDBOX_VARIABLES = (
    r"PATH|HOME|USER|LOGNAME|SHELL|PWD|TMPDIR|TERM|COLORTERM|TZ|LANG|LANGUAGE|LC_\w+|LD_\w+|XDG_\w+|IFS|ENV"
    r"|BASH_ENV|PYTHONPATH|PYTHONHOME|NODE_OPTIONS|JAVA_TOOL_OPTIONS|EXITGATE_\w+|(?i:\w+_PROXY)"
    r"|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|\w+_CAINFO|NODE_EXTRA_CA_CERTS|PIP_CERT|DENO_CERT|NIX_SSL_CERT_FILE"
    r"|(?i:NPM_CONFIG_CAFILE)|GRPC_DEFAULT_SSL_ROOTS_FILE_PATH|GIT_CONFIG\w*|GIT_(AUTHOR|COMMITTER)_\w+"
)
_STRUCTURAL_HEADERS = (
    r"host|content-(length|encoding)|transfer-encoding|connection|keep-alive|te|trailer|upgrade|expect"
    r"|accept-encoding|proxy-.*|x-http-method(-override)?|x-method-override"
)
_NO_VALUES = (
    "a policy never holds a secret's value: write `env: VARIABLE` or `file: PATH` under the secret's name"
)


def read_secret(name: str, node: Node, sources: SourceReader, problems: Problems) -> SecretSpec | None:
    if not re.fullmatch(VARIABLE, name):
        problems.add(
            node.key_position, "a secret's name is a variable's: letters, digits and _, no digit first"
        )
    elif re.fullmatch(SANDBOX_VARIABLES, name):
        problems.add(node.key_position, f"{name} is part of the sandbox's own set-up: choose another name")
    pasted = _pasted(node)
    if pasted:
        pasted.position.keep_private()
        problems.add(pasted.key_position, _NO_VALUES)
        return None
    if not check_shape(SecretModel, node, problems):
        node.position.keep_private()
        return None
    prefix, placeholder = node.text("prefix"), node.text("placeholder")
    text = node.text("length")
    length = int(text) if text else None
    for key, message in _placeholder_problems(prefix, length, placeholder):
        problems.add(node[key].position, message)
    places = _places(node, problems) if "in" in node else DEFAULT_PLACES
    source = sources.read(node, SecretModel, "a secret", name)
    others = sources.alternatives(node["or"], name)
    optional = (node.text("optional") or "").lower() in TRUE
    if source is None:
        return None
    return SecretSpec(
        name, source, places, prefix, length, placeholder, alternatives=others, optional=optional
    )


def check_placeholders(secrets: list[tuple[SecretSpec, FilePosition]], problems: Problems) -> None:
    fixed = [(spec.placeholder, spec.name, position) for spec, position in secrets if spec.placeholder]
    owners = {text: name for text, name, _ in reversed(fixed)}
    sizes = {len(text) for text in owners if MIN_FIXED <= len(text) <= MAX_LENGTH}
    for text, name, position in fixed:
        parts = (text[at : at + size] for size in sizes for at in range(len(text[:MAX_LENGTH]) - size + 1))
        inner = next((owners[part] for part in parts if owners.get(part, name) != name), None)
        if inner:
            problems.add(position, f"the placeholder of {name} contains that of {inner}: make them differ")


def check_from_job(
    specs: Iterable[SecretSpec],
    services: Iterable[Service],
    clients: Sequence[Client],
    nodes: Mapping[str, Node],
    problems: Problems,
) -> None:
    """Only a job has a value for such a secret, so nobody else may have a service that lists it."""
    names = {spec.name for spec in specs if isinstance(spec.source, JobSource)}
    if not names:
        return
    if not any(client.jobs for client in clients):  # Removing the last one must still end its jobs.
        for name in sorted(names):
            message = "only a job is given such a secret: add a client with `jobs` under `clients`"
            problems.add_flaw(nodes[name]["from_job"].key_position, message)
        return
    plain = {service: client.name for client in clients if not client.jobs for service in client.services}
    for service in services:
        for name in sorted(names.intersection(service.secrets)) if service.name in plain else ():
            problems.add(
                nodes[name]["from_job"].key_position,
                f"only a job is given {name}, but the client {plain[service.name]} has no `jobs` and has "
                f"the service {service.name}, which lists it: give that client a service of its own",
            )


def _pasted(node: Node) -> Node | None:
    if not isinstance(node.value, YamlMapping):
        return None if node.value is None else node
    for key, entry in node.entries():
        if key.lower() == "value" or (key not in SecretModel.__annotations__ and entry.value is None):
            return entry
    return None


def _placeholder_problems(
    prefix: str | None, length: int | None, fixed: str | None
) -> Iterator[tuple[str, str]]:
    for key, text in (("prefix", prefix), ("placeholder", fixed)):
        if text and not re.fullmatch(_URL_SAFE, text):
            yield key, f"`{key}` may hold only letters, digits and _ - . ~"
    if prefix and len(prefix) > MAX_PREFIX:
        yield "prefix", f"`prefix` has at most {MAX_PREFIX} characters"
    least = len(prefix or "") + MIN_RANDOM
    if length is not None and not least <= length <= MAX_LENGTH:
        yield "length", f"`length` must be {least} to {MAX_LENGTH}, to leave {MIN_RANDOM} random characters"
    if fixed is not None and not MIN_FIXED <= len(fixed) <= MAX_LENGTH:
        yield "placeholder", f"`placeholder` must have {MIN_FIXED} to {MAX_LENGTH} characters"
    if fixed is not None and (prefix, length) != (None, None):
        yield "placeholder", "`placeholder` fixes the whole text: remove it, or `prefix` and `length`"


def _places(node: Node, problems: Problems) -> frozenset[SecretLocation]:
    places = set()
    if not node.texts("in"):
        problems.add(node["in"].position, "`in` is empty: name a place, or remove it for the usual headers")
    for text, mark in node.texts("in"):
        try:
            place = parse_location(text)
        except ValueError as error:
            problems.add(node.at(mark), str(error))
            continue
        places.add(place)
        if place.kind == "header" and _is_removed(place.name):
            problems.add_flaw(node.at(mark), "the gate removes this header, so no secret can arrive in it")
    return frozenset(places)


def can_carry_secret(place: SecretLocation) -> bool:
    """Whether `in` may name it."""
    try:
        parse_location(str(place))
    except ValueError:
        return False
    return not (place.kind == "header" and _is_removed(place.name))


def _is_removed(header: str) -> bool:
    return header.replace("_", "-") in REDIRECTING_HEADERS or header == "http2-settings"


def parse_location(text: str) -> SecretLocation:
    kind, _, name = (part.strip() for part in text.partition(":"))
    match kind.lower():
        case "path" if not name:
            return SecretLocation("path")
        case "header" if re.fullmatch(_STRUCTURAL_HEADERS, name.lower()):
            raise ValueError("this header routes or frames the request, so it cannot carry a secret")
        case "header" if re.fullmatch(_HEADER, name.lower()):
            return SecretLocation("header", name.lower())
        case "query" if re.fullmatch(r"[^\s,]+", name):
            return SecretLocation("query", name)
        case "body" if re.fullmatch(r"[^\s,]+", name):
            return SecretLocation("body", name)
        case "message" if re.fullmatch(r"[^\s,]+", name):
            return SecretLocation("message", name)
    raise ValueError("a place is header:NAME, query:NAME, path, body:FIELD or message:FIELD")


_KEY_ID, _SECRET_KEY, _SESSION_TOKEN = "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"


def with_signing(spec: SecretSpec, nodes: Mapping[str, Node], problems: Problems) -> SecretSpec:
    """A key that signs has no places: its placeholder is never simply replaced."""
    keys = _signing_keys(spec.name, nodes)
    if keys is None:
        return spec
    if spec.optional:
        problems.add(nodes[spec.name]["optional"].key_position, "AWS keys sign together: remove `optional`")
    if "in" in nodes[spec.name]:
        problems.add(nodes[spec.name]["in"].key_position, "the gate only signs with AWS keys: remove `in`")
    return replace(spec, places=frozenset(), signing=keys)


def check_listed_together(service: Node, nodes: Mapping[str, Node], problems: Problems) -> None:
    listed = [name for name, _ in service.texts("secrets")]
    for keys in filter(None, (_signing_keys(name, nodes) for name in listed)):
        absent = [name for name in keys.names if name not in listed]
        if absent:
            problems.add(
                service["secrets"].key_position, f"AWS keys sign together: list {', '.join(absent)} too"
            )
        if any(
            f"{{{name}}}" in str(entry.value)
            for _, entry in service["inject"].entries()
            for name in keys.names
        ):
            problems.add(
                service["inject"].key_position, "the gate only signs with AWS keys: `inject` takes none"
            )


def _signing_keys(name: str, nodes: Mapping[str, Node]) -> SigningKeys | None:
    """The AWS keys that this secret is one of. They are known by their names, as they are to every SDK."""
    for ending in (_KEY_ID, _SECRET_KEY, _SESSION_TOKEN):
        stem = name.removesuffix(ending)
        if stem != name and stem + _KEY_ID in nodes and stem + _SECRET_KEY in nodes:
            token = stem + _SESSION_TOKEN
            return SigningKeys(stem + _KEY_ID, stem + _SECRET_KEY, token if token in nodes else None)
    return None
