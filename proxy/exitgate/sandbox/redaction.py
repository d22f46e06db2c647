"""Copies of files for the sandbox, in which each secret's value is its placeholder."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from exitgate.credentials.keyring import Keyring
from exitgate.credentials.sources import SourceError, read_file
from exitgate.errors import StartError
from exitgate.policy.model import Policy
from exitgate.policy.secrets import DotenvSource, chain
from exitgate.terminal import escape_terminal, warn

MAX_BYTES = 10 * 1024 * 1024
_NO_PLACEHOLDER = "redacted"
"""For a minting key, and for a secret that the run's client may not use."""


class Redactor:
    def __init__(self, policy: Policy, keyring: Keyring, placeholders: Mapping[str, str]) -> None:
        self._keyring = keyring
        self._placeholders = placeholders
        self._variables: defaultdict[Path, dict[str, str]] = defaultdict(dict)
        self.dotenv_files: list[Path] = []
        for spec in (*policy.secrets.values(), *policy.unused_sources):
            for source in chain(spec.source):
                if isinstance(source, DotenvSource):
                    mark = self._mark(spec.name) if source is spec.source else _NO_PLACEHOLDER
                    self._variables[source.path.resolve()][source.variable] = mark
                    self.dotenv_files.append(source.path)

    def redact(self, text: str) -> str:
        return self._keyring.replace_secrets(text, self._mark)

    def copy_of(self, real: Path) -> bytes:
        name = escape_terminal(str(real))
        try:
            content = read_file(real, MAX_BYTES)
            copy = self.redact(self._text(real, content)).encode()
        except SourceError as problem:
            raise StartError(
                f"cannot redact {name}: it {problem}. To keep all of it out, use --hide."
            ) from None
        if copy == content and real not in self._variables:
            warn(f"{name} holds no value of the policy's secrets, so nothing in it is redacted.")
        return copy

    def _text(self, real: Path, content: bytes) -> str:
        # In UTF-16, or in an archive, a value would not be recognised.
        if b"\0" in content or content.decode(errors="replace").encode() != content:
            raise SourceError("is not UTF-8 text")
        if real not in self._variables:
            return content.decode()
        from exitgate.credentials.sources import dotenv_file

        return dotenv_file.with_values(content, self._variables[real])

    def _mark(self, secret: str) -> str:
        return self._placeholders.get(secret, _NO_PLACEHOLDER)
