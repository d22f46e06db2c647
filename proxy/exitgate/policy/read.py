"""A policy file and its includes, read into services, secrets and tests, with every problem reported."""

import os
from pathlib import Path

from exitgate.policy.document import Composer, Map, Node, Seq
from exitgate.policy.files import Files, beside, expand
from exitgate.policy.model import ExpectationModel, PolicyModel, validate
from exitgate.policy.policy import PolicyTest, Service
from exitgate.policy.problems import Problems, SourceFile, Spot, nearest, quote
from exitgate.policy.read_secrets import check_placeholders, read_secret
from exitgate.policy.read_services import read_service
from exitgate.policy.request import parse_request
from exitgate.policy.secrets import SecretSpec

MAX_INCLUDE_DEPTH = 32
_SECTIONS = {"secrets": Map, "services": Map, "tests": Seq}


class Reader:
    def __init__(self, files: Files, problems: Problems) -> None:
        self._files = files
        self._problems = problems
        self._composer = Composer(problems)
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
        for text, spot in root["include"].texts():
            self._include(text, spot, (*including, source))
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
        root = self._composer.read(source)
        if root is None:
            return None
        if not isinstance(root.value, Map):
            # It may be a secret's file, named by mistake.
            root.spot.keep_private()
            what = "the file is empty" if root.value is None else "this is not a policy"
            self._problems.add(root.spot, f"{what}: a policy starts with `version: 1`")
            return None
        # The sections are validated item by item, so that one bad item hides nothing about the others.
        outline = {
            key: None if type(value) is _SECTIONS.get(key) else value
            for key, value in root.value.items()
            if not key.startswith("x-")
        }
        if validate(PolicyModel, root, self._problems, outline) is None:
            self._complete &= all(
                key in ("version", "include") or value is None for key, value in outline.items()
            )
        return root if root["version"].value in ("1", None) else None

    def _test(self, node: Node) -> PolicyTest | None:
        model = validate(ExpectationModel, node, self._problems)
        if model is None:
            return None
        method, url = [*model.request.split(maxsplit=1), "", ""][:2]
        try:
            request = parse_request(method, url.strip())
        except ValueError as error:
            self._problems.add(node["request"].spot, str(error))
            return None
        secrets = frozenset(model.secrets) if "secrets" in model.model_fields_set else None
        file, line = node.spot.source.path, node.spot.line
        return PolicyTest(model.request, request, model.expect, model.service, secrets, file, line)

    def _check_names(self) -> None:
        listed = set()
        for node in self._services.values():
            listed.update(self._known(node["secrets"], self._secrets, "secret"))
            # The misspelt key has its own error, and the secret should not get a second one.
            listed.update(name for name, _ in node["secret"].texts())
        for node in self._tests:
            self._known(node["secrets"], self._secrets, "secret")
            self._known(node["service"], self._services, "service")
        for name, node in self._secrets.items():
            if name not in listed:
                message = (
                    f"no service lists the secret {quote(name)}: add it to one's `secrets`, or remove it"
                )
                self._problems.add(node.key_spot, message)

    def _known(self, node: Node, defined: dict[str, Node], what: str) -> list[str]:
        names = node.texts()
        for name, spot in names:
            if name not in defined:
                hint = nearest(name, defined) or f"; define it under the top-level `{what}s`"
                self._problems.add(spot, f"unknown {what} {quote(name)}{hint}")
        return [name for name, _ in names]
