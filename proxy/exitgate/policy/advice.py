"""Why a request was refused, and the policy lines that would allow it.

Both reach the sandbox. They name files by base name only, and whatever the request held stays text.
A client is told nothing of another's services but the place of a rule that stopped it.

Lines are made one request at a time and pasted together. So that they load, a well-known port is offered
either HTTP or a raw tunnel, never both, and two origins' new services never share a name.
"""

import json
import re
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

from exitgate.policy.decide import Decision, PolicyRequest, decide, is_tcp
from exitgate.policy.hosts import HostEntry, Target
from exitgate.policy.jobs import as_template
from exitgate.policy.model import Ceiling, Client, HostBinding, Policy, Route, Service
from exitgate.policy.operations import KINDS, Operation, repository_of
from exitgate.policy.operations import METHODS as PROTOCOL_METHODS
from exitgate.policy.quantities import spell_expiry
from exitgate.policy.readings import canonical, readings, spell
from exitgate.policy.rules import METHODS, Rule
from exitgate.policy.wording import BY_CEILING, NO_RULE, NO_SERVICE, quote
from exitgate.reasons import Reason, Refusal

_MAX_NAMED = 200
MAX_ADVISED_PATH = 2048
_NAME_TO_FILL_IN: dict[str, tuple[str, ...]] = {
    "git-push": ("BRANCH",),
    "mcp": ("TOOL",),
    "graphql-mutation": ("FIELD",),
}
"""Suggested when the request names no ref, tool or field yet: a rule with no name would allow them all."""
_TUNNEL_PORTS = frozenset(
    (
        *(22, 2222, 9418, 29418),  # SSH and git
        *(25, 110, 143, 465, 587, 993, 995, 389, 636),  # mail and LDAP
        *(1433, 1521, 3306, 5432, 5433, 5439, 6432, 6543, 7687, 9042, 26257, 27017),  # databases
        *(1883, 4222, 5671, 5672, 6379, 6380, 8883, 9092, 11211),  # queues and caches
    )
)
_WEB_PORTS = frozenset((80, 443, 3000, 8000, 8080, 8443))
_MAX_STEM = 60


def why(request: PolicyRequest, decision: Decision) -> str:
    details = decision.details
    cause = details.conflict or _cause(request, decision)
    if details.ceiling:
        return f"{BY_CEILING if decision.reason else 'Held by the ceiling'} ({details.ceiling}). {cause}"
    return f"Refused by the team's policy. {cause}" if details.team and decision.reason else cause


def _cause(request: PolicyRequest, decision: Decision) -> str:
    if decision.reason is Reason.UNKNOWN_CLIENT:
        return "The policy names its clients, and this request is from none of them."
    if decision.service is None:
        listed_as = decision.details.listed_as
        return _unlisted(request, listed_as) + _protocol_hint(request.target, listed_as)
    service = f"service {quote(decision.service.name)}"
    if decision.details.expired and decision.service.expires:
        return f"The {service} expired {spell_expiry(decision.service.expires)}, and allows nothing now."
    if decision.reason is Reason.REQUEST_NOT_ALLOWED and decision.service.absent_secrets:
        names = ", ".join(decision.service.absent_secrets)
        return f"The {service} allows nothing, because the gate found no {names} when it started."
    if decision.reason is Reason.REQUEST_NOT_ALLOWED and decision.model_rule:
        return (
            "A `model` rule judges this path, and cannot read what a WebSocket carries. Send a POST instead."
        )
    if decision.reason is Reason.REQUEST_NOT_ALLOWED:
        name = quote(decision.service.name)
        return f"{NO_RULE} {name} allows {_named(request, decision)}.{_reading(request, decision)}"
    rule = _cited(decision)
    verb = {"deny": "denies", "ask": "needs a person's approval for", "allow": "allows"}[decision.verdict]
    owner = "that holds for every client" if decision.details.foreign else f"of {service}"
    return f"{rule} {owner} {verb} {_named(request, decision)}.{_reading(request, decision)}"


def fix(policy: Policy, request: PolicyRequest, decision: Decision, taken: Collection[str] = ()) -> str:
    """Lines to merge into the policy, or "" when adding lines cannot allow this request and no more.

    A new service gets none of the `taken` names.
    """
    if decision.reason not in (Reason.HOST_NOT_ALLOWED, Reason.REQUEST_NOT_ALLOWED):
        return ""
    if decision.details.ceiling:
        return ""
    if decision.model_rule:  # A line for this WebSocket would go round it.
        return ""
    if decision.details.expired:
        return _renewal(policy, request, decision)
    if decision.service and decision.service.absent_secrets:
        return ""
    return _lines_with(policy, request, _allow_line(request, decision), taken)


def needs_policy(request: PolicyRequest, decision: Decision, refusal: Refusal) -> bool:
    """Whether a reader of the log would take the refusal's lines for the obvious ones, and be wrong.

    Those are a rule for the deciding service, which has only this host, or a service named after the host.
    """
    # A reader makes no lines for a named client, but cannot tell one named "default" from none.
    if request.client not in (None, "default") or not refusal.why.startswith((NO_SERVICE, NO_RULE)):
        return False
    if decision.service:
        obvious = f"services:\n  {_text(decision.service.name)}:  # add to this service\n"
    else:
        obvious = f"services:\n  {_text(_stem(request.target))}:\n    hosts:"
    return bool(request.client) or not refusal.fix.startswith(obvious)


def lines_for_rules(
    policy: Policy, request: PolicyRequest, rules: Sequence[str], taken: Collection[str]
) -> str:
    """As `fix`, with these rules for the request's target and client."""
    return _lines_with(policy, request, f"    allow: [{', '.join(map(_text, rules))}]\n", taken)


def _lines_with(policy: Policy, request: PolicyRequest, allow: str, taken: Collection[str]) -> str:
    target = request.target
    on_port = [b for b in policy.bindings(target.host) if b.entry.port == target.port]
    if not allow or not _protocol_fits(policy, target, on_port):
        return ""
    client = policy.clients.get(request.client or "")
    serving = [b for b in on_port if b.entry.serves(target) and not b.service.only_denies]
    own = [b for b in serving if not client or b.service.name in client.services]
    own = [b for b in own if not b.service.expired(request.time)]
    # Each, since it is not known which secret the request carries. One that lacks its secret allows nothing.
    holders = [b for b in own if b.service.from_profile and b.service.secrets]
    if holders:
        return "extend:\n" + "".join(dict.fromkeys(f"  {_text(b.service.name)}:\n{allow}" for b in holders))
    owner = _owner([b for b in own if not b.service.absent_secrets])
    if owner and _can_take_allow(policy, owner.service):
        scope = "" if _is_single(owner) else ", for all of its hosts"
        section = "extend" if owner.service.from_profile else "services"
        return f"{section}:\n  {_text(owner.service.name)}:  # add to this service{scope}\n{allow}"
    if any(b.entry.host and b.service.route != Route() for b in serving):
        # A new service would have to repeat a route that is not this client's to see.
        return ""
    return _new_service(_new_name(policy, target, taken), target, allow, client)


def _protocol_fits(policy: Policy, target: Target, on_port: list[HostBinding]) -> bool:
    """Whether the target's kind, HTTP or raw tunnel, is the one that its host and port are offered."""
    tunnels = [binding for binding in on_port if binding.service.tcp]
    if len(tunnels) < len(on_port):
        # A tunnel would go round the HTTP services. More HTTP must not clash with a tunnel, or close it.
        has_tunnel = any(b.entry.host for b in tunnels) or is_tcp(policy, target.host, target.port)
        return target.scheme != "tcp" and not has_tunnel
    return target.scheme == "tcp" if tunnels else not _is_unusual(target)


def _is_unusual(target: Target) -> bool:
    return target.port in (_WEB_PORTS if target.scheme == "tcp" else _TUNNEL_PORTS)


def _protocol_hint(target: Target, listed_as: tuple[HostEntry, ...]) -> str:
    """What to do where `_protocol_fits` leaves the owner without lines."""
    on_port = {entry.scheme for entry in listed_as if entry.port == target.port}
    place = quote(Target("tcp", target.host, target.port).authority)
    if target.scheme == "tcp" and on_port - {"tcp"}:
        return " A raw tunnel there would go round the rules for HTTP."
    if on_port or not _is_unusual(target):
        return ""
    if target.scheme == "tcp":
        return (
            f" For HTTP, ask about a URL. For another protocol, list {place} in a service with `tcp: true`."
        )
    entry = quote(str(HostEntry(target.host, target.scheme, target.port)))
    return f" HTTP is rare there: list {place} in a service with `tcp: true`, or for HTTP {entry} without."


def _can_take_allow(policy: Policy, service: Service) -> bool:
    """From its first `allow` on, a service must agree with those that share one of its host entries."""
    if service.allow:
        return True
    peers = [b.service for e in service.hosts for b in policy.index[e.pattern] if b.entry.port == e.port]
    return all(
        peer.tcp == service.tcp and peer.route == service.route
        for peer in peers
        if peer.allow or peer.secrets or peer.tcp or peer.route != Route()
    )


def _new_service(name: str, target: Target, allow: str, client: Client | None) -> str:
    name, entry = _text(name), HostEntry(target.host, target.scheme, target.port)
    tcp = (
        "    tcp: true  # not inspected: no rule can limit what it carries\n"
        if target.scheme == "tcp"
        else ""
    )
    lines = f"services:\n  {name}:\n    hosts: [{_text(str(entry))}]\n{tcp}{allow}"
    if client:
        lines += f"clients:\n  {_text(client.name)}:  # add to this client\n    services: [{name}]\n"
    return lines


def _renewal(policy: Policy, request: PolicyRequest, decision: Decision) -> str:
    today = datetime.fromtimestamp(request.time or 0, UTC).date()
    blocks = [
        f"  {_text(service.name)}:\n    expires: {today}  # move the date to this day or a later one\n"
        for service in decision.details.expired
    ]
    if decide(policy, replace(request, time=None)).reason is None:
        return "services:\n" + "".join(blocks)
    allow = _allow_line(request, decision)
    if not allow or not _can_take_allow(policy, decision.details.expired[0]):
        return ""
    return f"services:\n{blocks[0]}{allow}"


def _allow_line(request: PolicyRequest, decision: Decision) -> str:
    if decision.at_issue:
        rules = protocol_rules(request, decision.at_issue)
    else:
        rules = ["all"] if request.target.scheme == "tcp" else list(filter(None, [_rule_for(request)]))
    return f"    allow: [{', '.join(map(_text, rules))}]\n" if rules else ""


def protocol_rules(request: PolicyRequest, operations: Sequence[Operation]) -> list[str]:
    """The rules that allow these operations at this path and no others. Empty if there can be none."""
    rules = []
    for kind in dict.fromkeys(operation.kind for operation in operations):
        path, words = canonical(request.path), [o.word for o in operations if o.kind == kind and o.name]
        if KINDS[kind] == "git":
            path = "/".join(repository_of(path.split("/")))
        plain = len(readings(request.path) or ()) == 1 and 0 < len(path) <= MAX_ADVISED_PATH
        if None in words or not plain or not PROTOCOL_METHODS[KINDS[kind]].issuperset(request.methods):
            return []
        if kind == "git-push":
            words = [word and _ref_template(word, request) for word in words]
        path = as_template(spell(path), request.params)
        rules.append(" ".join([kind, path, *filter(None, words or _NAME_TO_FILL_IN.get(kind, ()))]))
    return rules


def _ref_template(word: str, request: PolicyRequest) -> str:
    """What says which kind of ref it is stays as it is."""
    name = re.sub(r"\A(delete:)?(refs/[^/]*/)?", "", word)
    return word.removesuffix(name) + as_template(name, request.params)


def _unlisted(request: PolicyRequest, listed_as: tuple[HostEntry, ...]) -> str:
    target = request.target
    none = f"No service for the client {quote(request.client)}" if request.client else NO_SERVICE
    if not listed_as:
        return f"{none} allows the host {target.host}."
    places = dict.fromkeys(f"{entry.scheme} on port {entry.port}" for entry in listed_as)
    return (
        f"{none} allows {target.host} over {target.scheme} on port {target.port}. "
        f"It is listed only for {', '.join(list(places)[:5])}."
    )


def _cited(decision: Decision) -> str:
    assert decision.service is not None
    own: tuple[Rule, ...] = getattr(decision.service, decision.verdict)
    rule = next((rule for rule in decision.rules if rule in own), decision.rules[0])
    place = f" ({rule.file.name}:{rule.line})" if rule.file else ""
    return f"A rule{place}" if decision.details.foreign else f"The rule {quote(rule.text)}{place}"


def _named(request: PolicyRequest, decision: Decision) -> str:
    if request.target.scheme == "tcp":
        return f"a raw tunnel to {request.target.authority}"
    named = [_whole(str(operation)) for operation in decision.at_issue[:5]]
    if named:
        more = f" and {len(decision.at_issue) - 5} more" if len(decision.at_issue) > 5 else ""
        return f"{', '.join(named)}{more} in this request to {request.target.authority}"
    return f"this {_method(request.methods[0])} request to {request.target.authority}"


def _whole(operation: str) -> str:
    """Cut in the middle, a key in it would no longer be recognised and redacted."""
    return repr(operation) if len(operation) <= _MAX_NAMED else "an operation with a very long name"


def _reading(request: PolicyRequest, decision: Decision) -> str:
    if decision.details.refused is None:
        return ""
    if request.target.scheme == "tcp":
        return " The gate cannot see inside a tunnel, so any deny rule for its host and port closes it."
    method, path = decision.details.refused
    if path is None:
        return " Its path can be read in too many ways to judge each one."
    if path not in (request.path, canonical(request.path)):
        # Cut in the middle, a placeholder or a secret in the path would no longer be recognised and masked.
        shown = spell(path) if len(path) <= MAX_ADVISED_PATH else "another path"
        return f" An origin may read it as {_method(method)} {shown}, and every reading must pass."
    if method != request.methods[0]:
        return f" It carries a method override, so it is also judged as {_method(method)}."
    return ""


def _method(method: str) -> str:
    """An override is a header's or a query's value, which a denial must not repeat."""
    return method if method in METHODS else "(unknown method)"


def _rule_for(request: PolicyRequest) -> str | None:
    path, methods = request.path, request.methods
    if path == "*":
        return "OPTIONS *" if methods == ["OPTIONS"] else None
    if not METHODS.issuperset(methods) or not path.startswith("/") or len(path) > MAX_ADVISED_PATH:
        return None
    spelled = as_template(spell(canonical(path)), request.params)
    return f"{','.join(methods)} {spelled}" if readings(path) else None


def _owner(serving: list[HostBinding]) -> HostBinding | None:
    """The service to add the rule to, unless one of its own would be narrower and work as well."""
    if not serving:
        return None
    peers = [b for b in serving if b.entry.pattern == serving[0].entry.pattern]
    best = max(
        peers, key=lambda b: (bool(b.service.allow), b.service.route != Route(), bool(b.service.secrets))
    )
    return best if _is_single(best) or best.service.secrets or best.service.route != Route() else None


def _is_single(binding: HostBinding) -> bool:
    return len(binding.service.hosts) == 1 and binding.entry.host is not None


def _stem(target: Target) -> str:
    stem = str(HostEntry(target.host, target.scheme, target.port))
    if len(stem) > _MAX_STEM or stem.startswith("-"):
        stem = f"{zlib.crc32(stem.encode()):08x} {stem[-_MAX_STEM:]}"
    elif re.fullmatch(r"[a-z0-9.]+", stem):
        stem = stem.replace(".", "-")
    return stem


def _new_name(policy: Policy, target: Target, taken: Collection[str]) -> str:
    stem = _stem(target)
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name not in policy.services and name not in taken)


def _text(text: str) -> str:
    """As a YAML scalar that any YAML reader takes for this text."""
    plain = re.fullmatch(r"(?!(?:true|false|null|yes|off)$)[a-z][a-z0-9_-]{2,}", text)
    return text if plain else json.dumps(text, ensure_ascii=False)


def blame(policy: Policy, request: PolicyRequest, refusal: Refusal) -> Refusal:
    """For the checks that follow the verdict. If the refusal is the ceiling's, it says so, and has no fix."""
    ceiling = policy.ceiling
    if not ceiling or refusal.why.startswith(BY_CEILING) or not _is_behind(ceiling, request, refusal):
        return refusal
    refusal.why = f"{BY_CEILING} ({ceiling.name}), which only its owner can change. {refusal.why}"
    refusal.fix = ""
    return refusal


def _is_behind(ceiling: Ceiling, request: PolicyRequest, refusal: Refusal) -> bool:
    if refusal.reason is Reason.FOREIGN_CREDENTIAL:
        upper = decide(ceiling.policy, request)
        return bool(upper.guarded) and not upper.other_credentials
    if refusal.reason is Reason.SECRET_NOT_ALLOWED:
        named = ceiling.team.secrets.keys() & re.findall(r"\w+", refusal.why)
        return bool(named - ceiling.team_names(decide(ceiling.policy, request).secrets))
    return refusal.reason is Reason.PRIVATE_ADDRESS
