"""The keys for logins: a service's `capture`, and a secret's `jwt`, `expires_field` and `refreshed_field`."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from exitgate.policy.capture import Capture
from exitgate.policy.loader.document import Node
from exitgate.policy.loader.keys import CaptureModel
from exitgate.policy.loader.problems import Problems
from exitgate.policy.loader.shape import check_shape
from exitgate.policy.model import Service
from exitgate.policy.rules import Rule, parse_rule
from exitgate.policy.secrets import FileSource, SecretLocation, SecretSpec, field_of, whole
from exitgate.policy.wording import quote

_JWT_HEADER = '{"alg":"HS256","typ":"JWT"}'
_MAX_CLAIMS = 2048
_FILE_AND_FIELD = "needs a JSON `file` and a `field` as its source, in each of `or` too"


def with_login_keys(spec: SecretSpec, node: Node, problems: Problems) -> SecretSpec:
    for key in ("expires_field", "refreshed_field"):
        if key in node and not _files(spec):
            problems.add(node[key].key_position, f"a secret with `{key}` {_FILE_AND_FIELD}")
        elif node.text(key) == "":
            problems.add(node[key].key_position, f"`{key}` is empty: name a field, or remove it")
    spec = replace(spec, expires_field=node.text("expires_field"))
    spec = replace(spec, refreshed_field=node.text("refreshed_field"))
    claims = node.text("jwt")
    if claims is None:
        return spec
    if node.keys() & {"prefix", "length", "placeholder"}:
        message = "`jwt` shapes the whole placeholder: remove `prefix`, `length` and `placeholder`"
        problems.add(node["jwt"].key_position, message)
    try:
        return replace(spec, prefix=_jwt_prefix(claims))
    except (ValueError, RecursionError):
        node["jwt"].position.keep_private()  # It may be a real token.
        problems.add(
            node["jwt"].key_position,
            f"`jwt` is a JSON object of claims, at most {_MAX_CLAIMS} characters long, "
            "as in '{\"exp\": 4102444800}'",
        )
        return spec


def _jwt_prefix(text: str) -> str:
    """The header and the claims. The placeholder's random part follows, as the signature."""
    claims = json.loads(text)
    if not isinstance(claims, dict) or len(text) > _MAX_CLAIMS:
        raise ValueError
    parts = (_JWT_HEADER, json.dumps(claims, separators=(",", ":"), allow_nan=False))
    return "".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") + "." for part in parts)


def with_captures(
    service: Service, node: Node, specs: Mapping[str, SecretSpec], problems: Problems
) -> Service:
    """`node` is the service's `capture`."""
    captures = []
    for text, entry in node.entries():
        if not check_shape(CaptureModel, entry, problems):
            continue
        try:
            rule = _rule(text, entry)
        except ValueError as error:
            problems.add(entry.key_position, str(error))
            continue
        capture = Capture(
            rule,
            access_token=entry.text("access_token") or "",
            refresh_token=entry.text("refresh_token") or "",
            id_token=entry.text("id_token"),
            other_fields=tuple(name for name, _ in entry.texts("other_fields")),
            client_id=entry.text("client_id"),
            scope=frozenset((entry.text("scope") or "").split()),
            lock=entry.text("lock"),
        )
        for field, message in _mistakes(capture, service, specs):
            problems.add(entry[field].position, message)
        captures.append(capture)
    return replace(service, capture=tuple(captures))


def _rule(text: str, entry: Node) -> Rule:
    rule = parse_rule(text, "deny", entry.source.path, entry.key_mark.line + 1)
    if rule.template:
        raise ValueError("a `capture` is the same for every job: write its path without ${NAME}")
    if rule.methods != frozenset(["POST"]) or rule.scope or not rule.paths:
        raise ValueError("a capture is for the token endpoint, as in POST /oauth/token")
    return replace(rule, methods=None)


def _mistakes(
    capture: Capture, service: Service, specs: Mapping[str, SecretSpec]
) -> Iterator[tuple[str, str]]:
    refresh = specs.get(capture.refresh_token)
    if refresh and SecretLocation("body", "refresh_token") not in refresh.places:
        yield "refresh_token", f"the secret {quote(refresh.name)} needs `in: [body:refresh_token]`"
    if capture.lock is not None and not re.fullmatch(r"[\w.-]*\w", capture.lock):
        yield "lock", "`lock` is the name of a directory beside the login's file, such as .refresh.lock"
    tokens = [specs[name] for name in capture.secrets.values() if name in specs]
    times = [time for spec in tokens for time in (spec.expires_field, spec.refreshed_field) if time]
    sources = set()
    for field, name in capture.secrets.items():
        if name not in service.secrets:
            yield field, "this names a secret that is not in the service's `secrets`: add it there"
        elif name not in specs:  # It has an error of its own.
            continue
        elif not _files(specs[name]):
            yield field, f"`capture` writes {quote(name)} back, so that secret {_FILE_AND_FIELD}"
        elif refresh and _files(refresh) and _files(refresh) != _files(specs[name]):
            yield field, f"a login is written back in one step: give {quote(name)} the refresh token's `file`"
        elif specs[name].source in sources:
            yield field, "each token needs a secret with a `field` of its own"
        elif any(_overlap(time, field_of(specs[name].source) or "") for time in times):
            yield field, f"an `expires_field` or `refreshed_field` would overwrite the token of {quote(name)}"
        else:
            sources.add(specs[name].source)


def _overlap(one: str, other: str) -> bool:
    """Whether the fields are the same, or one is inside the other."""
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _files(spec: SecretSpec) -> list[Path]:
    """The JSON files that it may come from. None, if it has any other source."""
    paths = []
    for source in (spec.source, *spec.alternatives):
        file = whole(source)
        if type(file) is not FileSource or not field_of(source):
            return []
        paths.append(file.path)
    return paths
