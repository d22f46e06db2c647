"""The given policy's text, with the learnt rules written into it. Included files are never changed."""

import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from exitgate.policy.hosts import HostEntry, Target
from exitgate.policy.model import Policy, Service
from exitgate.policy.secrets import Injection
from exitgate.review.learn.targets import RuleTarget, allows_all, is_wide
from exitgate.review.learn.yaml_editor import (
    Commented,
    EditableNode,
    WritableValue,
    YamlEditor,
    block,
    comment,
)
from exitgate.terminal import count

type LearnedRules = Mapping[RuleTarget, Mapping[str, int]]
type PathRewriter = Callable[[str], str]
"""Rewrites a path that is relative to the given policy."""


class PolicyDraft:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._file = policy.files[0] if policy.files else None
        data = self._file.read_bytes() if self._file else b"version: 1\n"
        self._text = data.decode(json.detect_encoding(data))
        root = YamlEditor(self._text).root
        self.clients = set(_section(root, "clients"))
        self.has_relative_paths = any(_relative_paths(root))
        wide = [service for service in policy.services.values() if is_wide(service)]
        self.narrowed = [service for service in wide if service.file == self._file]
        self.still_wide = {service.name: service for service in wide if service.file != self._file}

    def path_rewriter(self, directory: Path | None) -> PathRewriter:
        """For a file in that directory. With none, the paths hold anywhere."""
        if self._file is None:
            return str
        here = os.path.realpath(self._file.parent)
        prefix = os.path.relpath(here, os.path.realpath(directory)) if directory else here
        # A command's argument is a path only if it starts as one.
        dotted = prefix if prefix.startswith(("/", "..")) else f"./{prefix}"
        return str if prefix == "." else lambda text: f"{dotted if text.startswith('.') else prefix}/{text}"

    def write(self, learned: LearnedRules, move: PathRewriter) -> str:
        editor = YamlEditor(self._text)
        for node in _relative_paths(editor.root):
            if move(node.text) != node.text:
                editor.set_text(node, move(node.text))
        targets = [
            target for target in learned if not target.in_parent and target.parent not in self.still_wide
        ]
        names = self._names(targets)
        in_place = {target.parent: rules for target, rules in learned.items() if target.in_parent}
        for service in self.narrowed:
            allow = self._narrow(
                service, in_place.get(service.name, {}), any(t.parent == service.name for t in targets)
            )
            editor.put(_section(editor.root, "services")[service.name], {"allow": allow})
        self._add_to_clients(editor, names)
        services = {names[target]: self._service(target, learned[target], move) for target in targets}
        if services:
            section = editor.root.entries().get("services")
            if section and section.target.kind == "map":
                editor.put(section.target, services)
            else:
                editor.put(editor.root, {"services": services})
        return editor.edited() + "".join(self._suggestions(learned))

    def _narrow(self, service: Service, rules: Mapping[str, int], moved: bool) -> WritableValue:
        kept = [rule.text for rule in service.allow if rule.file == self._file and not allows_all(rule)]
        note = (
            "was `all`: what was seen is in the learnt services" if moved else "was `all`: nothing was seen"
        )
        return [*kept, *_counted(rules)] if rules else Commented(kept, note)

    def _service(self, target: RuleTarget, rules: Mapping[str, int], move: PathRewriter) -> WritableValue:
        origin = target.origin
        fields: dict[str, WritableValue] = {
            "hosts": [str(HostEntry(origin.host, origin.scheme, origin.port))]
        }
        if origin.scheme == "tcp":
            fields["tcp"] = True
        if target.secrets:
            fields["secrets"] = sorted(target.secrets)
        if target.parent:
            fields |= self._inherited(self._policy.services[target.parent], target, move)
        note = f"Learnt from {count(sum(rules.values()), 'request')}"
        return Commented(
            fields | {"allow": _counted(rules)},
            note + (f", beside {target.parent}." if target.parent else "."),
        )

    def _inherited(self, parent: Service, target: RuleTarget, move: PathRewriter) -> dict[str, WritableValue]:
        """The parent's `deny` and `ask` rules, rate and upload limit hold without being repeated."""
        route = parent.route
        fields: dict[str, WritableValue | None] = {
            "connect_to": route.connect_to and Target("tcp", *route.connect_to).authority,
            "ca_file": self._path(route.ca_file, move) if route.ca_file else None,
            "private": [str(network) for network in route.private],
            "encoded_slash": parent.literal_slash and "literal",
            "other_credentials": [rule.text for rule in parent.other_credentials if target.secrets],
            "inject": {
                h: text for h, text in parent.inject if set(Injection(h, text).secrets) <= target.secrets
            },
            "expires": parent.expires.isoformat() if parent.expires else None,
        }
        return {key: value for key, value in fields.items() if value}

    def _path(self, path: Path, move: PathRewriter) -> str:
        assert self._file
        inside = self.has_relative_paths and path.is_relative_to(self._file.parent)
        return move(str(path.relative_to(self._file.parent))) if inside else str(path)

    def _names(self, targets: list[RuleTarget]) -> dict[RuleTarget, str]:
        names: dict[RuleTarget, str] = {}
        taken = set(self._policy.services)
        for target in targets:
            words = f"{target.origin.authority[-60:]} {(target.client or '')[:20]}".lower()
            stem = re.sub(r"[^a-z0-9]+", "-", words).strip("-") or "host"
            choices = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
            names[target] = next(name for name in choices if name not in taken)
            taken.add(names[target])
        return names

    def _add_to_clients(self, editor: YamlEditor, names: Mapping[RuleTarget, str]) -> None:
        added = defaultdict(list)
        for target, name in names.items():
            added[target.client].append(name)
        for name, client in _section(editor.root, "clients").items():
            # One that inherits its list would otherwise inherit another client's additions.
            if name in added or (names and "services" not in client.own()):
                listed = [item.text for item in client.entries()["services"].items()]
                editor.put(client, {"services": [*listed, *added.get(name, ())]})

    def _suggestions(self, learned: LearnedRules) -> Iterator[str]:
        for name, service in self.still_wide.items():
            lines = [f"{name} still has `allow: all`, in the included {Path(service.file or '').name}."]
            for target, rules in learned.items():
                if target.parent == name:
                    carried = ", ".join(sorted(target.secrets)) or "no secret"
                    lines.append(f"Seen on {target.origin.authority}, with {carried}:")
                    lines += block({"allow": _counted(rules)}, 2).splitlines()[1:]
            yield "\n" + "".join(comment(line) + "\n" for line in lines)


def _counted(rules: Mapping[str, int]) -> list[WritableValue]:
    return [Commented(text, count(n, "request") if n else "for a test") for text, n in rules.items()]


def _section(root: EditableNode, name: str) -> dict[str, EditableNode]:
    section = root.entries().get(name)
    return section.entries() if section else {}


def _sources(node: EditableNode) -> Iterator[EditableNode]:
    """A secret's mapping, and every mapping inside it."""
    yield node
    for inner in node.entries().values():
        if inner.target.kind == "map":
            yield from _sources(inner)


def _relative_paths(root: EditableNode) -> Iterator[EditableNode]:
    clients = [client.entries() for client in _section(root, "clients").values()]
    tokens = [client["token"] for client in clients if "token" in client]
    sources = [inner for secret in _section(root, "secrets").values() for inner in _sources(secret)]
    holders = {
        "include": [root],
        "file": [*sources, *tokens],
        "ca_file": [*sources, *_section(root, "services").values()],
    }
    commands = (source.entries().get("command") for source in sources)
    for program, *arguments in (command.items() for command in commands if command):
        if "/" in program.text and not program.text.startswith(("/", "~")):
            yield program
        yield from (word for word in arguments if word.text.startswith(("./", "../")))
    values = (node.entries().get(key) for key, nodes in holders.items() for node in nodes)
    for item in (item for value in values if value for item in value.items()):
        if item.text not in ("", "null", "Null", "NULL") and not item.text.startswith(("/", "~")):
            yield item
