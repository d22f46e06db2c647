"""Putting a team's policy under a ceiling, which must declare all that the policy takes from the machine.

That is its secrets' sources, its clients' tokens, and what its sandbox is given. What goes where is not
settled here, but for each request, in `policy/ceiling.py`.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

from exitgate.policy.loader.problems import MAX_PROBLEMS, PolicyError, Problem
from exitgate.policy.model import Ceiling, Client, Policy
from exitgate.policy.secrets import (
    NAMED,
    CommandSource,
    EnvSource,
    FileSource,
    Injection,
    JobSource,
    SecretLocation,
    SecretSource,
    SecretSpec,
    chain,
)

_WITHDRAWN = EnvSource("(withdrawn by the ceiling)")
"""For a secret that no longer fits. Its own source is not read again, and its last value stays masked."""
_PLAIN_INJECTION = r"(?:[A-Za-z-]{1,15} )?\{\}|Basic [A-Za-z0-9_-]{1,15}:\{\}"
"""A scheme or a short user name leaves no room for a stranger's key beside the secret."""


def within(team: Policy, ceiling: Policy) -> Policy:
    """Raises PolicyError with all that does not fit."""
    policy, misfits = fitted(team, ceiling)
    if misfits:
        raise PolicyError(misfits[:MAX_PROBLEMS], more=len(misfits) > MAX_PROBLEMS)
    return policy


def fitted(team: Policy, ceiling: Policy) -> tuple[Policy, list[Problem]]:
    """The policy, in which a secret or a client that does not fit is of no use, and what does not fit."""
    misfits: list[tuple[str, str]] = []
    declared = _DeclaredSecrets(ceiling, team)
    secrets, names = dict(team.secrets), defaultdict(set)
    for spec in (*team.secrets.values(), *team.unused_sources):
        matches, why = declared.matching(spec)
        if why:
            misfits.append((f"secrets.{spec.name}", f"the secret {spec.name} {why}"))
            if spec is team.secrets.get(spec.name):
                secrets[spec.name] = replace(spec, source=_WITHDRAWN)
        elif spec is team.secrets.get(spec.name):
            # The ceiling's own, so that a command runs in its directory, and no link of the team's is used.
            secrets[spec.name] = replace(spec, source=matches[0].source)
            for match in matches:
                names[match.name].add(spec.name)

    clients = {}
    for name, client in team.clients.items():
        upper = ceiling.clients.get(name)
        why = _client_misfit(client, upper) if upper else _own_client_misfit(client, ceiling)
        if why:
            misfits.append((f"clients.{name}", f"the client {name} {why}"))
        else:
            clients[name] = replace(client, token=upper.token) if upper else client
    if ceiling.shared and not team.shared:
        misfits.append(("clients", "the ceiling serves only its `clients`, and this policy names none"))
    for key, item in _undeclared_in_sandbox(team, ceiling):
        misfits.append((key, f"`{key}` has {item}, which the ceiling's does not"))

    hidden = dict.fromkeys(team.sandbox.hide + ceiling.sandbox.hide)
    policy = replace(
        team,
        ceiling=Ceiling(ceiling, team, dict(names), _only_masked(ceiling, secrets.values())),
        secrets=secrets,
        clients=clients,
        unused_sources=(*team.unused_sources, *_unused_sources(team, ceiling)),
        sandbox=replace(team.sandbox, hide=tuple(hidden)),
        hash=hashlib.sha256(f"{team.hash} within {ceiling.hash}".encode()).hexdigest(),
        scanning=team.scanning.within(
            ceiling.scanning, ceiling_scans=any(service.scan for service in ceiling.services.values())
        ),
        files=tuple(dict.fromkeys(team.files + ceiling.files)),
        flaws=team.flaws + ceiling.flaws,
    )
    anywhere = str(team.file or "the policy")
    return policy, [Problem(team.defined_at.get(key, anywhere), why) for key, why in dict.fromkeys(misfits)]


class _DeclaredSecrets:
    def __init__(self, ceiling: Policy, team: Policy) -> None:
        self._ceiling_headers, self._team_headers = _injected_headers(ceiling), _injected_headers(team)
        self._own_wording = {name for each in _own_injections(team, ceiling) for name in each.secrets}
        self._by_source: defaultdict[Hashable, list[SecretSpec]] = defaultdict(list)
        for spec in _with_each_source(ceiling):
            self._by_source[_source_key(spec)].append(spec)

    def matching(self, spec: SecretSpec) -> tuple[list[SecretSpec], str | None]:
        """The ceiling's secrets that this one of the team's stands for, or why there is none."""
        if any(_source_key(replace(spec, source=each)) not in self._by_source for each in _sources(spec)):
            return [], "has a source that the ceiling does not declare"
        found = [each for each in self._by_source[_source_key(spec)] if _role(each) == _role(spec)]
        if not found:
            return [], "must have the same part in `capture`, or in an AWS signature, as in the ceiling"
        places = spec.places | self._team_headers[spec.name]
        matches = [each for each in found if places <= self._places(each)]
        if not matches:
            more = ", ".join(sorted(map(str, places - self._places(found[0]))))
            return [], f"may go in {more}, and the ceiling's {found[0].name} may not"
        if spec.name in self._own_wording:
            return [], "has more than a scheme beside it in `inject`, so the ceiling must have the same value"
        return matches, None

    def _places(self, declared: SecretSpec) -> frozenset[SecretLocation]:
        return declared.places | self._ceiling_headers[declared.name]


def _sources(spec: SecretSpec) -> tuple[SecretSource, ...]:
    return (spec.source, *spec.alternatives)


def _with_each_source(policy: Policy) -> Iterator[SecretSpec]:
    return (replace(spec, source=source) for spec in policy.secrets.values() for source in _sources(spec))


def _source_key(spec: SecretSpec) -> Hashable:
    """A job gives its secrets by name, so for those the name is the source."""
    return spec.name if isinstance(spec.source, JobSource) else _comparable(spec.source)


def _comparable(value: object) -> Hashable:
    """A source, or a part of one, in a form that is the same whichever directory it was written in."""
    if isinstance(value, Path):
        return os.path.realpath(value)
    if isinstance(value, CommandSource):
        return CommandSource, tuple(map(_real_word, value.argv)), value.ttl
    if is_dataclass(value):
        return str(type(value)), *(_comparable(getattr(value, field.name)) for field in fields(value))
    if isinstance(value, tuple):
        return type(value), *map(_comparable, value)
    return value


def _real_word(word: str) -> str:
    return os.path.normpath(word) if word.startswith("/") else word


def _role(spec: SecretSpec) -> Hashable:
    """A signing key must not be sent as a plain secret, nor a refresh token where no reply is captured."""
    in_signature = spec.signing.index(spec.name) if spec.signing else None
    return in_signature, spec.is_refresh_token, spec.expires_field, spec.refreshed_field


def _injected_headers(policy: Policy) -> defaultdict[str, set[SecretLocation]]:
    headers = defaultdict(set)
    for injection in _injections(policy):
        for name in injection.secrets:
            headers[name].add(SecretLocation("header", injection.header.lower()))
    return headers


def _injections(policy: Policy) -> Iterator[Injection]:
    return (injection for service in policy.services.values() for injection in service.inject)


def _own_injections(team: Policy, ceiling: Policy) -> Iterator[Injection]:
    """Those with text of the team's own, which the gate would send without checking it for credentials."""
    declared = {(each.header.lower(), re.sub(NAMED, "{}", each.template)) for each in _injections(ceiling)}
    for injection in _injections(team):
        text = re.sub(NAMED, "{}", injection.template)
        if (injection.header.lower(), text) not in declared and not re.fullmatch(_PLAIN_INJECTION, text):
            yield injection


def _only_masked(ceiling: Policy, in_use: Iterable[SecretSpec]) -> dict[str, list[SecretSource]]:
    used = {_source_key(spec) for spec in in_use}
    unused = defaultdict(list)
    for spec in _with_each_source(ceiling):
        if _source_key(spec) not in used:
            unused[spec.name].append(spec.source)
    return dict(unused)


def _unused_sources(team: Policy, ceiling: Policy) -> Iterator[SecretSpec]:
    """The ceiling's other sources. They are never sent, and a sandbox must not get at their files."""
    own = [spec.source for spec in (*team.secrets.values(), *team.unused_sources)]
    own += [client.token for client in team.clients.values() if client.token]
    used = {_comparable(step) for source in own for step in chain(source)}
    specs = list(_with_each_source(ceiling))
    specs += [SecretSpec(name, client.token) for name, client in ceiling.clients.items() if client.token]
    for spec in specs:
        yield from (replace(spec, source=s) for s in chain(spec.source) if _comparable(s) not in used)


def _own_client_misfit(client: Client, ceiling: Policy) -> str | None:
    """A ceiling with no `clients` serves anybody, so a team's own only narrow it."""
    if ceiling.shared:
        return "is not among the ceiling's `clients`"
    # The gate would say whether a guess at the secret is right.
    for spec in _with_each_source(ceiling) if client.token else ():
        if _stored_in(client.token) in map(_stored_in, chain(spec.source)):
            return f"has a token with the same source as the ceiling's secret {spec.name}"
    return None


def _stored_in(source: SecretSource | None) -> Hashable:
    return _comparable(source.path if isinstance(source, FileSource) else source)


def _client_misfit(client: Client, upper: Client) -> str | None:
    if _comparable(client.token) != _comparable(upper.token):
        return "must have the same `token` as in the ceiling"
    if client.jobs != upper.jobs:
        return "must have the same `jobs` as in the ceiling"
    if upper.budget and client.budget != upper.budget:
        return "must have the same `budget` as in the ceiling"
    return None


def _undeclared_in_sandbox(team: Policy, ceiling: Policy) -> Iterator[tuple[str, object]]:
    """Paths must be the very same: below a mount, a sandbox may have left a link to anywhere."""
    own, upper = team.sandbox, ceiling.sandbox
    for setting in own.env:
        name = setting.partition("=")[0]
        if setting not in upper.env and name not in upper.env:
            yield "sandbox.env", name
    yield from (("sandbox.ro", path) for path in own.read if path not in upper.read + upper.write)
    yield from (("sandbox.rw", path) for path in own.write if path not in upper.write)
    yield from (("sandbox.publish", port.host) for port in own.publish if port not in upper.publish)
    yield from (("sandbox.redact", p) for p in own.redact if p not in upper.redact)
    yield from (("sandbox.shadow", p) for p in own.shadow if _leads_out(Path(p)) and p not in upper.shadow)
    if own.home not in (None, upper.home):
        yield "sandbox.home", own.home
    if own.repo and not upper.repo:
        yield "sandbox.repo", "true"
    agent, declared = team.agent, ceiling.agent
    if agent and declared:  # These bring the host's files into the sandbox.
        taking = [file for file in agent.files if file.keys or file.claims]
        yield from (("agent.files", file.path.on_host) for file in taking if file not in declared.files)
        yield from (("agent.copy", path.on_host) for path in agent.copy if path not in declared.copy)
        yield from (("agent.managed", path) for path in agent.managed if path not in declared.managed)
        for key, paths, allowed in (
            ("agent.shadow", agent.shadow, declared.shadow),
            ("agent.read_only", agent.read_only, declared.read_only),
        ):
            yield from ((key, path) for path in paths if _leads_out(Path(path)) and path not in allowed)


def _leads_out(path: Path) -> bool:
    return path.is_absolute() or ".." in path.parts
