"""The secrets of one policy: their placeholders, their values now, and the values that they have had.

A value is known to every masker and to `redact` before it is handed out.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

from exitgate.credentials import sources
from exitgate.credentials.finder import Finder
from exitgate.credentials.forms import Form
from exitgate.credentials.index import Index
from exitgate.credentials.mask import History, Masker
from exitgate.credentials.placeholders import placeholders
from exitgate.credentials.sources import Secret, Unusable
from exitgate.errors import StartError
from exitgate.policy.secrets import FileSource, SecretSpec
from exitgate.reasons import Reason, Refusal


class Keyring:
    def __init__(self, specs: Mapping[str, SecretSpec], key: bytes) -> None:
        """Reads nothing: use `open`."""
        self.specs = specs
        self.placeholders: Mapping[str, str] = placeholders(specs, key)
        self.finder = Finder(self.placeholders)
        self._values: dict[str, Secret] = {}
        self._histories = {name: History() for name in specs}
        self._maskers: dict[tuple[str, ...], Masker] = {}
        self._forms: Index[tuple[str, Form]] | None = None

    @classmethod
    def open(cls, specs: Mapping[str, SecretSpec], key: bytes) -> Self:
        keyring = cls(specs, key)
        problems = []
        for name, spec in specs.items():
            try:
                keyring._read(name)
            except Unusable as problem:
                problems.append(
                    f"The secret {name} cannot be used: {sources.describe(spec.source)} {problem}."
                )
        if problems:
            raise StartError("\n".join(problems))
        return keyring

    async def values(self, names: Collection[str]) -> Mapping[str, Secret]:
        for name in names:
            # Every time: a file's size and times can stay the same across a quick rewrite.
            if isinstance(self.specs[name].source, FileSource):
                try:
                    self._read(name)
                except Unusable as problem:
                    why = f"The secret {name} cannot be used at present: its file {problem}."
                    raise Refusal(Reason.SECRET_UNAVAILABLE, why) from None
        return {name: self._values[name] for name in names}

    def masker(self, specs: Sequence[SecretSpec]) -> Masker:
        names = tuple(spec.name for spec in specs)
        if names not in self._maskers:
            self._maskers[names] = Masker([self._histories[name] for name in dict.fromkeys(names)])
        return self._maskers[names]

    def redact(self, text: str) -> str:
        """The text with `{NAME}` for every value and every placeholder."""
        data = text.encode(errors="surrogatepass")
        found = [(hit.start, hit.end, hit.secret) for hit in self.finder.find(data)]
        found += [
            (*span, name) for name, form in self._form_index().within(data) for span in form.spans(data)
        ]
        if not found:
            return text
        pieces = []
        position = 0
        for start, end, name in sorted(found, key=lambda place: (place[0], -place[1])):
            if end > position:
                pieces += [data[position:start], f"{{{name}}}".encode()]
                position = end
        return b"".join([*pieces, data[position:]]).decode(errors="surrogatepass")

    def _read(self, name: str) -> None:
        secret = sources.read(self.specs[name].source)
        if name in self._values and self._values[name].reveal() == secret.reveal():
            return
        text = secret.reveal().decode()
        for owner, placeholder in self.placeholders.items():
            if text in placeholder:
                raise Unusable(f"holds the placeholder of {owner}, or a part of it, and not a real value")
        self._histories[name].add(secret)
        self._forms = None
        self._values[name] = secret

    def _form_index(self) -> Index[tuple[str, Form]]:
        if self._forms is None:
            self._forms = Index(
                (form.anchor, (name, form))
                for name, history in self._histories.items()
                for form in history.forms
            )
        return self._forms
