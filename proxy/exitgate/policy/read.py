"""A policy file and its includes, read into services, secrets and tests, with every problem reported."""

import os
from pathlib import Path
from typing import cast

from exitgate.policy.document import Composer
from exitgate.policy.files import Files, beside, expand
from exitgate.policy.model import ExpectationModel, PolicyModel, check_shape
from exitgate.policy.nodes import Map, Node
from exitgate.policy.policy import PolicyTest, Service, Verdict
from exitgate.policy.problems import Problems, SourceFile, Spot, nearest, quote
from exitgate.policy.read_secrets import check_placeholders, read_secret
from exitgate.policy.read_services import read_service
from exitgate.policy.request import parse_request
from exitgate.policy.secrets import SecretSpec

MAX_INCLUDE_DEPTH = 32


class Reader:
    def __init__(self, files: Files, problems: Problems) -> None:
        self._files = files
        self._problems = problems
        self._size = 0
        self._seen: set[SourceFile] = set()
        self._secrets: dict[str, Node] = {}
        self._services: dict[str, Node] = {}
        self._tests: list[Node] = []
        self._complete = True
        """False once a part could not be read: a name that seems unknown or unused may be there."""

    def read(self, path: Path) -> tuple[list[SecretSpec], list[tuple[Service, Spot]], list[PolicyTest]]:
        self._gather(self._files.read(expand(path).absolute(), str(path), None), ())
        secrets = [
            (spec, node["placeholder"].spot)
            for name, node in self._secrets.items()
            if (spec := read_secret(name, node, self._problems))
        ]
        check_placeholders(secrets, self._problems)
        services = [
            (service, node.key_spot)
            for name, node in self._services.items()
            if (service := read_service(name, node, self._files, self._problems))
        ]
        tests = [test for node in self._tests if (test := self._test(node))]
        if self._complete:
            self._check_names()
        return [spec for spec, _ in secrets], services, tests

    def _gather(self, source: SourceFile | None, including: tuple[SourceFile, ...]) -> None:
        if source in self._seen:
            return
        root = self._root(source) if source else None
        if source is None or root is None:
            self._complete = False
            return
        for text, mark in root.texts("include"):
            self._include(text, root.at(mark), (*including, source))
        for section, known in (("secrets", self._secrets), ("services", self._services)):
            for name, node in root[section].entries():
                if (first := known.setdefault(name, node)) is not node:
                    self._problems.add(node.key_spot, f"{quote(name)} is already defined at {first.key_spot}")
        self._tests += root["tests"].items()

    def _include(self, text: str, spot: Spot, including: tuple[SourceFile, ...]) -> None:
        label = os.fspath(Path(spot.source.label).parent / expand(text))
        source = self._files.read(beside(spot, text), label, spot)
        if source in including:
            loop = " -> ".join(file.label for file in (*including[including.index(source) :], source))
            self._problems.add(spot, f"include loop: {loop}")
        elif len(including) > MAX_INCLUDE_DEPTH:
            self._problems.stop(spot, f"includes are nested more than {MAX_INCLUDE_DEPTH} deep")
        else:
            self._gather(source, including)

    def _root(self, source: SourceFile) -> Node | None:
        self._seen.add(source)
        composer = Composer(source, self._problems, self._size)
        root, self._size = composer.read(), composer.size
        if root is None:
            return None
        if not isinstance(root.value, Map):
            # It may be a secret's file, named by mistake.
            root.spot.keep_private()
            what = "the file is empty" if root.value is None else "this is not a policy"
            self._problems.add(root.spot, f"{what}: a policy starts with `version: 1`")
            return None
        if not check_shape(PolicyModel, root, self._problems):
            # A misspelt or malformed section goes unread.
            keys = [key for key in root.value if not key.startswith("x-")]
            self._complete &= all(key in PolicyModel.__annotations__ for key in keys) and all(
                isinstance(root[key].value, Map | None) for key in ("secrets", "services")
            )
        return root if root.text("version") in ("1", None) else None

    def _test(self, node: Node) -> PolicyTest | None:
        if not check_shape(ExpectationModel, node, self._problems):
            return None
        text = node.text("request") or ""
        method, url = [*text.split(maxsplit=1), "", ""][:2]
        try:
            request = parse_request(method, url.strip())
        except ValueError as error:
            self._problems.add(node["request"].spot, str(error))
            return None
        expect = cast("Verdict", str(node.text("expect")).lower())
        secrets = frozenset(name for name, _ in node.texts("secrets")) if "secrets" in node else None
        return PolicyTest(
            text, request, expect, node.text("service"), secrets, node.source.path, node.spot.line
        )

    def _check_names(self) -> None:
        listed = set()
        for node in self._services.values():
            listed.update(self._known(node, "secrets", self._secrets))
            if "secret" in node:
                # The misspelt key has its own error, and the secret should not get a second one.
                listed.update(name for name, _ in node.texts("secret"))
        for node in self._tests:
            self._known(node, "secrets", self._secrets)
            self._known(node, "service", self._services)
        for name, node in self._secrets.items():
            if name not in listed:
                message = (
                    f"no service lists the secret {quote(name)}: add it to one's `secrets`, or remove it"
                )
                self._problems.add(node.key_spot, message)

    def _known(self, node: Node, key: str, defined: dict[str, Node]) -> list[str]:
        names = []
        for name, mark in node.texts(key):
            names.append(name)
            if name not in defined:
                what = key.removesuffix("s")
                hint = nearest(name, defined) or f"; define it under the top-level `{what}s`"
                self._problems.add(node.at(mark), f"unknown {what} {quote(name)}{hint}")
        return names
