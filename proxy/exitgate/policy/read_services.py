"""The `services` section. Each piece of text is checked even when another is wrong, to report them all."""

from collections.abc import Iterator
from dataclasses import replace
from ipaddress import IPv4Network, IPv6Network, ip_interface

from exitgate.policy.document import Node
from exitgate.policy.entries import HostEntry, parse_entry
from exitgate.policy.files import Files
from exitgate.policy.hosts import BadHost, parse_authority
from exitgate.policy.model import ServiceModel, validate
from exitgate.policy.policy import Service
from exitgate.policy.problems import Problems, Spot
from exitgate.policy.route import Route
from exitgate.policy.rules import Kind, Rule, parse_rule

MAX_NAME = 100
_KINDS: tuple[Kind, ...] = ("allow", "ask", "deny", "other_credentials")


def read_service(name: str, node: Node, files: Files, problems: Problems) -> Service | None:
    if not (0 < len(name) <= MAX_NAME and name.isprintable()) or name.startswith("-"):
        problems.add(node.key_spot, f"a service's name has 1 to {MAX_NAME} printable characters, no - first")
    model = validate(ServiceModel, node, problems)
    hosts = list(_hosts(node, model, problems))
    literal = model is not None and model.encoded_slash == "literal"
    rules = {kind: _rules(node, kind, literal, problems) for kind in _KINDS}
    route = _route(node, files, problems)
    if model is None:
        return None
    file, line = node.key_spot.source.path, node.key_spot.line
    if model.tcp and model.model_fields_set.isdisjoint(_KINDS):
        rules["allow"] = (Rule("all", "allow", file, line),)
    for key, message in _conflicts(model, rules):
        problems.add(node[key].key_spot, message)
    return Service(
        name,
        tuple(dict.fromkeys(hosts)),
        secrets=tuple(dict.fromkeys(model.secrets)),
        allow=rules["allow"],
        ask=rules["ask"],
        deny=rules["deny"],
        other_credentials=rules["other_credentials"],
        route=route,
        tcp=model.tcp,
        literal_slash=literal,
        file=file,
        line=line,
    )


def _hosts(node: Node, model: ServiceModel | None, problems: Problems) -> Iterator[HostEntry]:
    for text, spot in node["hosts"].texts():
        try:
            entry = parse_entry(text)
        except BadHost as error:
            problems.add(spot, str(error))
            continue
        if model and model.secrets and entry.pattern == "*":
            problems.add(spot, '"*" is any public host, so it can carry no secret: name the hosts')
        if not (model and model.tcp):
            yield entry
        elif entry.named_scheme or not entry.named_port:
            problems.add(spot, "with `tcp: true`, write each host as HOST:PORT, with no scheme")
        else:
            yield replace(entry, named_scheme="tcp")


def _rules(node: Node, kind: Kind, literal_slash: bool, problems: Problems) -> tuple[Rule, ...]:
    rules = []
    for text, spot in node[kind].texts():
        try:
            rules.append(parse_rule(text, kind, spot.source.path, spot.line, literal_slash=literal_slash))
        except ValueError as error:
            problems.add(spot, str(error))
    return tuple(rules)


def _conflicts(model: ServiceModel, rules: dict[Kind, tuple[Rule, ...]]) -> Iterator[tuple[str, str]]:
    if not model.hosts:
        yield "hosts", "`hosts` is empty: name a host, or remove the service"
    if not model.tcp:
        return
    blind = "the gate cannot see inside a raw tunnel, so with `tcp: true`"
    for key in ("secrets", "other_credentials", "ca_file", "encoded_slash"):
        if getattr(model, key):
            yield key, f"{blind} there can be no `{key}`"
    for kind in ("allow", "ask", "deny"):
        if any(rule.text.lower() != "all" for rule in rules[kind]):
            yield kind, f"{blind} the only rule is `all`"


def _route(node: Node, files: Files, problems: Problems) -> Route:
    connect_to = ca_file = None
    if isinstance(text := node["connect_to"].value, str):
        try:
            target = parse_authority(text.strip(), "tcp")
            connect_to = target.host, target.port
        except BadHost as error:
            problems.add(node["connect_to"].spot, f"`connect_to` takes HOST:PORT, with no scheme: {error}")
    if isinstance(text := node["ca_file"].value, str):
        ca_file = files.ca_file(text, node["ca_file"].spot)
    networks = {_network(text, spot, problems) for text, spot in node["private"].texts()}
    return Route(connect_to, ca_file, tuple(sorted(filter(None, networks), key=str)))


def _network(text: str, spot: Spot, problems: Problems) -> IPv4Network | IPv6Network | None:
    try:
        written = ip_interface(text.strip().replace("%", " "))
    except ValueError:
        problems.add(spot, "`private` takes addresses and ranges, such as 10.0.0.5 or 10.20.0.0/16")
        return None
    if written.ip != written.network.network_address:
        problems.add(
            spot, f"write {written.network} for the whole range, or {written.ip} for the one address"
        )
    return written.network
