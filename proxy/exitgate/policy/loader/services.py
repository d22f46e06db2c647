"""The `services` section. Each piece of text is checked even when another is wrong, to report them all."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from ipaddress import IPv4Network, IPv6Network, ip_interface

from exitgate.policy.hosts import BadHost, HostEntry, parse_authority, parse_entry
from exitgate.policy.loader.document import Node, YamlMapping
from exitgate.policy.loader.files import PolicyFiles
from exitgate.policy.loader.keys import TRUE, ServiceModel
from exitgate.policy.loader.presets import Preset, PresetCache
from exitgate.policy.loader.problems import FilePosition, Problems
from exitgate.policy.loader.secrets import parse_location
from exitgate.policy.loader.shape import check_shape, missing
from exitgate.policy.model import SCAN_MODES, HostOverride, Route, ScanMode, Service
from exitgate.policy.quantities import parse_expiry, parse_rate, parse_size
from exitgate.policy.rules import RULE_KINDS, Rule, RuleKind, parse_rule
from exitgate.policy.secrets import NAMED, Injection

MAX_NAME = 100
_VERDICTS: tuple[RuleKind, ...] = ("allow", "ask", "deny")
_NOT_WITH_TCP = [
    "secrets",
    "other_credentials",
    "ca_file",
    "encoded_slash",
    "preset",
    "quiet",
    "capture",
    "scan",
]
_ROUTE_KEYS = ("connect_to", "ca_file", "private")
_ONLY_IN_RULES = "${NAME} stands only in rules and in `github_app.repositories`"
_DIRECT = Route()
_ANY_HOST = ("*", "0.0.0.0/0", "::/0")


def read_service(
    name: str, node: Node, files: PolicyFiles, presets: PresetCache, problems: Problems
) -> Service | None:
    if not (0 < len(name) <= MAX_NAME and name.isprintable()) or name.startswith("-"):
        problems.add(
            node.key_position, f"a service's name has 1 to {MAX_NAME} printable characters, no - first"
        )
    valid = check_shape(ServiceModel, node, problems)
    keys = node.value
    if type(keys) is not YamlMapping:
        return None
    text = node.text("preset")
    preset = presets.get(text, node["preset"].position) if text is not None else None
    if "hosts" not in keys and (preset or "preset" not in keys):
        valid &= _borrows_hosts(node, preset, problems)
    service = _build(name, node, preset, files, problems)
    return service if valid else None


def _build(name: str, node: Node, preset: Preset | None, files: PolicyFiles, problems: Problems) -> Service:
    keys = node.keys()
    tcp = "tcp" in keys and (node.text("tcp") or "").lower() in TRUE
    literal = "encoded_slash" in keys or (preset is not None and "encoded_slash" in preset.service)
    secrets = tuple({secret: None for secret, _ in node.texts("secrets")}) if "secrets" in keys else ()
    file, line = node.source.path, node.key_mark.line + 1
    rules = {kind: _rules(node, kind, literal, problems) for kind in RULE_KINDS if kind in keys}
    if preset:
        rules = {
            kind: rules.get(kind, ()) + _preset_rules(preset, kind, literal, problems) for kind in RULE_KINDS
        }
    if tcp:
        for key, message in _tcp_conflicts(node):
            problems.add(node[key].key_position, message)
        if not any(kind in node for kind in _VERDICTS):
            rules["allow"] = (Rule("all", "allow", file, line),)
    return Service(
        name,
        hosts=_hosts(
            preset.service if preset and "hosts" not in node else node, tcp, bool(secrets), problems
        ),
        allow=rules.get("allow", ()),
        ask=rules.get("ask", ()),
        deny=rules.get("deny", ()),
        quiet=rules.get("quiet", ()),
        secrets=secrets,
        other_credentials=rules.get("other_credentials", ()),
        route=_DIRECT if keys.isdisjoint(_ROUTE_KEYS) else _route(node, files, problems),
        tcp=tcp,
        literal_slash=literal,
        file=file,
        line=line,
        rate=node.parsed("rate", parse_rate, problems) if "rate" in keys else None,
        max_upload=node.parsed("max_upload", parse_size, problems) if "max_upload" in keys else None,
        scan=_scan(node) if "scan" in keys else None,
        expires=node.parsed("expires", parse_expiry, problems) if "expires" in keys else None,
        inject=read_inject(node["inject"], secrets, problems) if "inject" in keys else (),
        overrides=tuple(_overrides(preset, literal, problems)) if preset else (),
    )


def extended(service: Service, extensions: Sequence[Node], problems: Problems) -> Service:
    more = [rule for node in extensions for rule in _rules(node, "allow", service.literal_slash, problems)]
    return replace(service, allow=(*service.allow, *more))


def _borrows_hosts(node: Node, preset: Preset | None, problems: Problems) -> bool:
    if preset and "hosts" in preset.service:
        return True
    fix = f"{preset.name} names no hosts, so add those of your registry or mirror" if preset else ""
    return missing("hosts", ServiceModel, node, problems, f": {fix or 'add `hosts: [example.com]`'}")


def _scan(node: Node) -> ScanMode | None:
    """`check_shape` reports any other word."""
    return next((mode for mode in SCAN_MODES if mode == node.text("scan")), None)


def _preset_rules(
    preset: Preset, kind: RuleKind, literal_slash: bool, problems: Problems
) -> tuple[Rule, ...]:
    if (kind, literal_slash) not in preset.rules:
        preset.rules[kind, literal_slash] = _rules(preset.service, kind, literal_slash, problems)
    return preset.rules[kind, literal_slash]


def _overrides(preset: Preset, literal_slash: bool, problems: Problems) -> Iterator[HostOverride]:
    for node in preset.root["per_host"].items():
        yield HostOverride(
            hosts=frozenset(host for host, _ in node.texts("hosts")),
            deny=_rules(node, "deny", literal_slash, problems),
            other_credentials=_rules(node, "other_credentials", literal_slash, problems),
            no_secrets="secrets" in node,
        )


def _hosts(node: Node, tcp: bool, has_secrets: bool, problems: Problems) -> tuple[HostEntry, ...]:
    hosts: dict[HostEntry, None] = {}
    for text, mark in node.texts("hosts"):
        if "${" in text:
            problems.add(node.at(mark), f"{_ONLY_IN_RULES}: list each host, or use a wildcard")
            continue
        try:
            entry = parse_entry(text)
        except BadHost as error:
            problems.add(node.at(mark), str(error))
            continue
        if has_secrets and entry.pattern in _ANY_HOST:
            problems.add(
                node.at(mark),
                f'"{entry.pattern}" is any public host, so it can carry no secret: name the hosts',
            )
        if tcp and (entry.named_scheme or not entry.named_port):
            problems.add(node.at(mark), "with `tcp: true`, write each host as HOST:PORT, with no scheme")
        else:
            hosts[entry._replace(named_scheme="tcp") if tcp else entry] = None
    if not hosts and node["hosts"].value == []:
        problems.add(node["hosts"].position, "`hosts` is empty: name a host, or remove the service")
    return tuple(hosts)


def _rules(node: Node, kind: RuleKind, literal_slash: bool, problems: Problems) -> tuple[Rule, ...]:
    rules = []
    for text, mark in node.texts(kind):
        try:
            rules.append(parse_rule(text, kind, node.source.path, mark.line + 1, literal_slash))
        except ValueError as error:
            problems.add(node.at(mark), str(error))
    return tuple(rules)


def _tcp_conflicts(node: Node) -> Iterator[tuple[str, str]]:
    blind = "the gate cannot see inside a raw tunnel, so with `tcp: true`"
    for key in _NOT_WITH_TCP:
        if node[key].value:
            yield key, f"{blind} there can be no `{key}`"
    for kind in _VERDICTS:
        if any(text.strip().lower() != "all" for text, _ in node.texts(kind)):
            yield kind, f"{blind} the only rule is `all`"


def _route(node: Node, files: PolicyFiles, problems: Problems) -> Route:
    connect_to = ca_file = None
    text = node.text("connect_to")
    if text is not None and "${" in text:
        problems.add(node["connect_to"].position, f"{_ONLY_IN_RULES}: write HOST:PORT")
    elif text is not None:
        try:
            target = parse_authority(text.strip(), "tcp")
            connect_to = target.host, target.port
        except BadHost as error:
            problems.add(
                node["connect_to"].position, f"`connect_to` takes HOST:PORT, with no scheme: {error}"
            )
    text = node.text("ca_file")
    if text is not None:
        ca_file = files.ca_file(text, node["ca_file"].position)
    networks = {_network(text, node.at(mark), problems) for text, mark in node.texts("private")}
    private = tuple(sorted(filter(None, networks), key=str))
    return Route(connect_to, ca_file, private, files.roots.get(ca_file, frozenset()))


def _network(text: str, position: FilePosition, problems: Problems) -> IPv4Network | IPv6Network | None:
    try:
        # The replacement makes a zone id an error.
        written = ip_interface(text.strip().replace("%", " "))
    except ValueError:
        problems.add(position, "`private` takes addresses and ranges, such as 10.0.0.5 or 10.20.0.0/16")
        return None
    if written.ip != written.network.network_address:
        problems.add(
            position, f"write {written.network} for the whole range, or {written.ip} for one address"
        )
    return written.network


def read_inject(node: Node, listed: Collection[str], problems: Problems) -> tuple[Injection, ...]:
    """A secret may have been pasted here, so no message quotes a value or shows its line."""
    found: dict[str, Injection] = {}
    for header, entry in node.entries():
        entry.position.keep_private()
        try:
            injection = _injection(header, entry, listed)
            if found.setdefault(header.lower(), injection) is not injection:
                raise ValueError("this header is set twice")
        except ValueError as error:
            problems.add(entry.key_position, str(error))
    return tuple(found.values())


def _injection(header: str, node: Node, listed: Collection[str]) -> Injection:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", header):
        raise ValueError("a header's name has letters, digits, - and _")
    parse_location(f"header:{header}")
    injection = Injection(header, node.value.strip() if isinstance(node.value, str) else "")
    if not injection.secrets:
        raise ValueError('write the value in quotes, with a secret\'s name in braces: "Bearer {TOKEN}"')
    if not re.fullmatch(r"[ -z|~]*", re.sub(NAMED, "", injection.template)) or "${" in injection.template:
        raise ValueError("beside each {NAME}, which takes no $, the value is ASCII text with no braces")
    if not set(injection.secrets) <= set(listed):
        raise ValueError("this names a secret that is not in the service's `secrets`: add it there")
    return injection
