"""A policy file and its includes, read into its parts, with every problem reported."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast

from exitgate.errors import UserError
from exitgate.policy.agent import common_profile
from exitgate.policy.loader.agent import read_agent
from exitgate.policy.loader.clients import read_clients
from exitgate.policy.loader.document import Node, YamlComposer, YamlMapping
from exitgate.policy.loader.files import PolicyFiles, PolicyText, Role, beside, expand
from exitgate.policy.loader.index import LocatedService, PolicySections
from exitgate.policy.loader.keys import TRUE, ExpectationModel, ExtensionModel, PolicyModel
from exitgate.policy.loader.logins import with_captures, with_login_keys
from exitgate.policy.loader.presets import PresetCache
from exitgate.policy.loader.problems import FilePosition, Problems, SourceFile
from exitgate.policy.loader.sandbox import read_sandbox
from exitgate.policy.loader.scanning import read_scanning
from exitgate.policy.loader.secrets import (
    check_from_job,
    check_listed_together,
    check_placeholders,
    read_secret,
    with_signing,
)
from exitgate.policy.loader.services import extended, read_service
from exitgate.policy.loader.shape import check_shape
from exitgate.policy.loader.sources import SourceReader
from exitgate.policy.loader.templates import check_templates, without_jobs
from exitgate.policy.model import Client, PolicyTest, Verdict
from exitgate.policy.params import example_params
from exitgate.policy.request import parse_request
from exitgate.policy.secrets import SecretSpec
from exitgate.policy.wording import nearest, quote
from exitgate.reasons import Reason

MAX_INCLUDE_DEPTH = 32
_NO_CLIENTS = "`clients` is empty: name a client, or remove the key to let anyone use every service"


class PolicyReader:
    def __init__(self, files: PolicyFiles, problems: Problems) -> None:
        self._files = files
        self._problems = problems
        self._size = 0
        self._seen: set[SourceFile] = set()
        self._secrets: dict[str, Node] = {}
        self._services: dict[str, Node] = {}
        self._clients: dict[str, Node] = {}
        self._patterns: dict[str, Node] = {}
        self._roots: list[Node] = []
        self._presets = PresetCache(files, problems)
        self._tests: list[Node] = []
        self._sandboxes: list[Node] = []
        self._agents: list[Node] = []
        self._extensions: list[tuple[str, Node]] = []
        self._from_profile: set[SourceFile] = set()
        self._shared = False
        self._complete = True
        """False once a part could not be read: a name that seems unknown or unused may be there."""

    def read(self, main: Path | PolicyText | None, profile: Path | None, role: Role) -> PolicySections:
        if profile:
            for file in (common_profile(), profile):
                self._gather(self._files.read_main(file), ())
            self._from_profile = set(self._seen)
        profile_secrets = list(self._secrets)
        if main is not None:
            self._gather(self._files.read_main(main), ())
        sources = SourceReader(self._files, self._problems)
        secrets = []
        for name, node in self._secrets.items():
            spec = read_secret(name, node, sources, self._problems)
            if spec:
                spec = with_login_keys(spec, node, self._problems)
                secrets.append(
                    (with_signing(spec, self._secrets, self._problems), node["placeholder"].position)
                )
        check_placeholders(secrets, self._problems)
        services = self._read_services({spec.name: spec for spec, _ in secrets})
        everyones = {service.name for service, _ in services if service.from_profile}
        clients = read_clients(self._clients, secrets, sources, self._problems)
        clients = [replace(client, services=client.services | everyones) for client in clients]
        if any(client.jobs for client in clients):
            for service, _ in services:
                check_templates(service, self._problems)
        else:
            services = [(without_jobs(service), position) for service, position in services]
        by_name = {client.name: client for client in clients}
        tests = list(filter(None, (read_test(node, self._problems, by_name) for node in self._tests)))
        if self._complete:
            self._check_names()
        sandbox = read_sandbox(self._sandboxes, self._problems)
        agent = read_agent(self._agents, profile_secrets if profile else self._secrets, self._problems)
        if profile and self._complete and not agent.command:
            self._problems.add(str(profile), "a profile names its program: add `agent: {command: [PROGRAM]}`")
        refresh_tokens = {each.refresh_token for service, _ in services for each in service.capture}
        specs = [replace(spec, is_refresh_token=spec.name in refresh_tokens) for spec, _ in secrets]
        if len(clients) == len(self._clients):  # Otherwise one has an error of its own.
            check_from_job(specs, (each for each, _ in services), clients, self._secrets, self._problems)
        kept_agent = agent if profile or role == "ceiling" else None
        sections = PolicySections(specs, services, clients, tests, self._shared, sandbox, kept_agent)
        sections = sections._replace(scanning=read_scanning(self._patterns, self._roots, self._problems))
        return sections._replace(defined_at=self._positions()) if role == "team" else sections

    def _positions(self) -> dict[str, str]:
        nodes = {f"secrets.{name}": node for name, node in self._secrets.items()}
        nodes |= {f"clients.{name}": node for name, node in self._clients.items()}
        for section, parts in (("sandbox", self._sandboxes), ("agent", self._agents)):
            nodes |= {f"{section}.{key}": node for part in parts for key, node in part.entries()}
        return {key: str(node.key_position) for key, node in nodes.items()}

    def _read_services(self, specs: dict[str, SecretSpec]) -> list[LocatedService]:
        services: list[LocatedService] = []
        for name, node in self._services.items():
            service = read_service(name, node, self._files, self._presets, self._problems)
            if service and "capture" in node:
                service = with_captures(service, node["capture"], specs, self._problems)
            if service and node.source in self._from_profile:
                extensions = [
                    extension for extended_name, extension in self._extensions if extended_name == name
                ]
                service = extended(replace(service, from_profile=True), extensions, self._problems)
            if service:
                services.append((service, node.key_position))
        return services

    def _gather(self, source: SourceFile | None, including: tuple[SourceFile, ...]) -> None:
        if source in self._seen:
            return
        root = self._root(source) if source else None
        if source is None or root is None:
            self._complete = False
            return
        for text, mark in root.texts("include"):
            self._include(text, root.at(mark), (*including, source))
        self._shared |= "clients" in root
        if "clients" in root and not root["clients"].value:
            self._problems.add_flaw(root["clients"].key_position, _NO_CLIENTS)
        sections = {"secrets": self._secrets, "services": self._services, "clients": self._clients}
        sections["patterns"] = self._patterns
        self._roots.append(root)
        for section, known in sections.items():
            for name, node in root[section].entries():
                first = known.setdefault(name, node)
                if first.source in self._from_profile:  # The user's own takes its place.
                    known[name] = node
                elif first is not node:
                    self._problems.add(
                        node.key_position, f"{quote(name)} is already defined at {first.key_position}"
                    )
        self._tests += root["tests"].items()
        for key, nodes in (("sandbox", self._sandboxes), ("agent", self._agents)):
            nodes += [root[key]] if isinstance(root[key].value, YamlMapping) else []
        extensions = root["extend"].entries()
        self._extensions += [
            item for item in extensions if check_shape(ExtensionModel, item[1], self._problems)
        ]

    def _include(self, text: str, position: FilePosition, including: tuple[SourceFile, ...]) -> None:
        label = os.fspath(Path(position.source.label).parent / expand(text))
        source = self._files.read(beside(position, text), label, position)
        if source in including:
            loop = " -> ".join(file.label for file in (*including[including.index(source) :], source))
            self._problems.add(position, f"include loop: {loop}")
        elif len(including) > MAX_INCLUDE_DEPTH:
            self._problems.stop(position, f"includes are nested more than {MAX_INCLUDE_DEPTH} deep")
        else:
            self._gather(source, including)

    def _root(self, source: SourceFile) -> Node | None:
        self._seen.add(source)
        composer = YamlComposer(source, self._problems, self._size)
        root, self._size = composer.read(), composer.size
        if root is None:
            return None
        if not isinstance(root.value, YamlMapping):
            # It may be a secret's file, named by mistake.
            root.position.keep_private()
            what = "the file is empty" if root.value is None else "this is not a policy"
            self._problems.add(root.position, f"{what}: a policy starts with `version: 1`")
            return None
        if not check_shape(PolicyModel, root, self._problems):
            # A misspelt or malformed section goes unread.
            keys = [key for key in root.value if not key.startswith("x-")]
            self._complete &= all(key in PolicyModel.__annotations__ for key in keys) and all(
                isinstance(root[key].value, YamlMapping | None) for key in ("secrets", "services", "clients")
            )
        return root if root.text("version") in ("1", None) else None

    def _check_names(self) -> None:
        listed = set()
        for node in self._services.values():
            listed.update(self._known(node, "secrets", self._secrets))
            if "secrets" in node:
                check_listed_together(node, self._secrets, self._problems)
            if "secret" in node:
                # The misspelt key has its own error, and the secret should not get a second one.
                listed.update(name for name, _ in node.texts("secret"))
        for node in self._tests:
            self._known(node, "secrets", self._secrets)
            self._known(node, "service", self._services)
            if (node.text("reason") or "").lower() != Reason.UNKNOWN_CLIENT:
                self._known(node, "client", self._clients)
        for node in self._clients.values():
            self._known(node, "services", self._services)
        for name, node in self._secrets.items():
            if name not in listed:
                message = (
                    f"no service lists the secret {quote(name)}: add it to one's `secrets`, or remove it"
                )
                self._problems.add(node.key_position, message)

    def _known(self, node: Node, key: str, defined: dict[str, Node]) -> list[str]:
        names = []
        for name, mark in node.texts(key):
            names.append(name)
            if name not in defined:
                what = key.removesuffix("s")
                hint = nearest(name, defined) or f"; define it under the top-level `{what}s`"
                self._problems.add(node.at(mark), f"unknown {what} {quote(name)}{hint}")
        return names


def read_test(
    node: Node, problems: Problems, clients: Mapping[str, Client] | None = None
) -> PolicyTest | None:
    """One item of `tests`. Whether the names in it exist is checked once everything is read."""
    if not check_shape(ExpectationModel, node, problems):
        return None
    text = node.text("request") or ""
    method, url = [*text.strip().split(maxsplit=1), "", ""][:2]
    try:
        request = parse_request(method, url)
    except ValueError as error:
        problems.add(node["request"].position, str(error))
        return None
    expect = cast("Verdict", str(node.text("expect")).lower())
    word = node.text("reason")
    reason = Reason(word.lower()) if word else None
    if reason and expect != "deny":
        problems.add(node["reason"].key_position, "only a denial has a `reason`: remove it, or expect `deny`")
    secrets = frozenset(name for name, _ in node.texts("secrets")) if "secrets" in node else None
    request = replace(request, client=node.text("client"))
    client = (clients or {}).get(request.client or "")
    given = {name: cast(str, entry.value) for name, entry in node["params"].entries()}
    try:
        if client or not request.client:  # An unknown client has an error of its own.
            request = replace(request, params=example_params(client, given))
    except UserError as error:
        problems.add(node["params"].key_position, str(error))
    quiet = (node.text("quiet") or "").lower() in TRUE if "quiet" in node else None
    file, line = node.source.path, node.position.line
    return PolicyTest(text, request, expect, node.text("service"), secrets, file, line, reason, quiet)
