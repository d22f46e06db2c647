"""The secrets of one policy: their placeholders, their values now, and the values that they have had.

A value is known to every masker and to `redact` before it is handed out.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from exitgate.credentials import sources
from exitgate.credentials.finder import Finder
from exitgate.credentials.forms import Form
from exitgate.credentials.index import Index
from exitgate.credentials.leases import Leases
from exitgate.credentials.mask import History, Masker
from exitgate.credentials.placeholders import placeholders, placeholders_for
from exitgate.credentials.sources import Secret, Unusable
from exitgate.errors import StartError
from exitgate.policy.policy import Policy
from exitgate.policy.secrets import EnvSource, FileSource, SecretSpec, field_of, whole
from exitgate.reasons import Reason, Refusal

if TYPE_CHECKING:
    from exitgate.credentials.lease import Held


class Keyring:
    def __init__(
        self,
        specs: Mapping[str, SecretSpec],
        issued: Mapping[str | None, Mapping[str, str]],
        earlier: "Keyring | None" = None,
        leases: Leases | None = None,
    ) -> None:
        """Reads every source, but for `leases` that have settled. What `earlier` has had stays masked."""
        self.leases = leases or Leases(specs)
        for lease in () if leases else self.leases.new:
            lease.wait()
        self.specs = specs
        self.issued = issued
        """Each client's placeholders. A policy without clients has the one client None."""
        self.finder = Finder(issued)
        self._values: dict[str, Secret] = {}
        self._histories: dict[str, History] = {name: History() for name in specs}
        self._histories |= earlier._histories_for(specs) if earlier else {}
        self._taken: dict[str, Held] = {}
        self._maskers: dict[tuple[str, ...], Masker] = {}
        self._forms: Index[tuple[str, Form]] | None = None
        self._all_placeholders = "\n".join(text for own in issued.values() for text in own.values())
        if problems := [problem for name in specs if (problem := self._first_read(name, earlier))]:
            raise StartError("\n".join(problems))

    @classmethod
    def open(cls, specs: Mapping[str, SecretSpec], key: bytes) -> Self:
        return cls(specs, {None: placeholders(specs, key)})

    @classmethod
    def of(
        cls,
        policy: Policy,
        key: bytes,
        *,
        tokens: bool,
        earlier: "Keyring | None",
        leases: Leases | None = None,
    ) -> Self:
        """With `tokens`, the clients' tokens are read and kept out of the log as secrets are."""
        specs = dict(policy.secrets)
        for client in policy.clients.values() if tokens else ():
            specs[_token(client.name)] = SecretSpec(_token(client.name), client.token)
        clients: list[str | None] = [*policy.clients] or [None]
        return cls(
            specs, {client: placeholders_for(policy, key, client) for client in clients}, earlier, leases
        )

    async def values(self, names: Collection[str]) -> Mapping[str, Secret]:
        await self.leases.renew(names)
        held: dict[object, Held] = {}
        files: dict[Path, bytes] = {}
        return {name: self._current(name, held, files) for name in names}

    def token(self, client: str) -> Secret:
        return self._current(_token(client), {}, {})

    def _current(self, name: str, held: "dict[object, Held]", files: dict[Path, bytes]) -> Secret:
        """`held` and `files` keep one request's secrets to one reading, as the next may land meanwhile."""
        source = self.specs[name].source
        try:
            if lease := self.leases.by_secret.get(name):
                self._take(name, held.setdefault(lease, lease.current()))
            elif isinstance(file := whole(source), FileSource):
                # Every time: a file's size and times can stay the same across a quick rewrite.
                content = files[file.path] = files.get(file.path) or sources.content(file)
                self._learn(name, sources.value(content, field_of(source)))
        except Unusable as problem:
            why = f"The secret {name} cannot be used at present: its {sources.noun(source)} {problem}."
            raise Refusal(Reason.SECRET_UNAVAILABLE, why) from None
        return self._values[name]

    def _first_read(self, name: str, earlier: "Keyring | None") -> str | None:
        spec = self.specs[name]
        try:
            if spec.signing and spec.signing.key_id == name:
                sources.need_extra("botocore", "aws")
        except Unusable as problem:
            return f"Signing with the secret {name} {problem}"
        try:
            if isinstance(source := whole(spec.source), EnvSource | FileSource):
                self._learn(name, sources.value(sources.content(source), field_of(spec.source)))
            else:
                lease = self.leases.by_secret[name]
                self._take(name, lease.held or lease.current())
        except Unusable as problem:
            # A reload must go through while a source that it leaves alone is down.
            known = earlier.specs.get(name) if earlier else None
            if not (known and known.source == spec.source and isinstance(source, FileSource)):
                return f"The secret {name} cannot be used: {sources.describe(spec.source)} {problem}."
        return None

    def _histories_for(self, specs: Mapping[str, SecretSpec]) -> dict[str, History]:
        """A secret that is renamed takes its earlier values along."""
        histories = dict(self._histories)
        gone = {spec.source: name for name, spec in self.specs.items() if name not in specs}
        for name, spec in specs.items():
            if name not in histories and spec.source in gone:
                histories[name] = histories.pop(gone.pop(spec.source))
        return histories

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

    def _take(self, name: str, held: "Held") -> None:
        if self._taken.get(name) is not held:
            self._learn(name, held.values[field_of(self.specs[name].source)], held.keys)
            self._taken[name] = held

    def _learn(self, name: str, secret: Secret, keys: Sequence[Secret] = ()) -> None:
        """The keys that it was minted with are kept out of responses, the log and the sandbox as well."""
        if not keys and name in self._values and self._values[name].reveal() == secret.reveal():
            return
        if (text := secret.reveal().decode()) in self._all_placeholders:
            owner = next(name for own in self.issued.values() for name in own if text in own[name])
            raise Unusable(f"holds the placeholder of {owner}, or a part of it, and not a real value")
        for each in (*keys, secret):
            self._histories[name].add(each, in_hex=self.specs[name].signing is not None)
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


def _token(client: str) -> str:
    """No secret's name has a colon."""
    return f"client:{client}"
