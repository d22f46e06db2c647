"""The secrets of one policy: their placeholders, their values now, and the values that they have had.

A value is known to every masker and to `redact` before it is handed out.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from exitgate.credentials import refusals, sources
from exitgate.credentials.finder import SubstringIndex
from exitgate.credentials.mask.forms import Form, job_token_forms
from exitgate.credentials.mask.index import FormIndex
from exitgate.credentials.mask.masker import Masker, NamedForm, ValueHistory
from exitgate.credentials.placeholders import Placeholders, issue, placeholders
from exitgate.credentials.scan.logged_text import NamedPatterns, keys_to_redact, patterns_in_use
from exitgate.credentials.sources import Secret, SourceError, SourceGuard
from exitgate.credentials.sources.leases import Leases
from exitgate.errors import StartError
from exitgate.policy.model import Ceiling, Policy
from exitgate.policy.secrets import EnvSource, FileSource, SecretSpec, field_of, is_per_job, whole

if TYPE_CHECKING:
    from exitgate.credentials.sources.lease import LeasedValues


class Keyring(Placeholders):
    def __init__(
        self,
        specs: Mapping[str, SecretSpec],
        issued: Mapping[str | None, Mapping[str, str]],
        earlier: "Keyring | None" = None,
        guard: SourceGuard = sources.any_source,
        with_jobs: Collection[str] = (),
    ) -> None:
        """Begins to fetch, and waits for nothing. What `earlier` has had stays masked."""
        super().__init__(specs, issued, with_jobs)
        self.guard = guard
        self.per_job = frozenset(name for name, spec in specs.items() if is_per_job(spec.source))
        """The secrets that have a value only in a job's keyring."""
        self.team_tokens: frozenset[str] = frozenset()
        """The names of the tokens whose sources a team chose, and its ceiling did not. Earlier ones too."""
        self.patterns: NamedPatterns = ()
        """Those whose matches are redacted."""
        self._leases: Leases = Leases(specs, earlier._leases if earlier else None, guard)
        self._values: dict[str, Secret] = {}
        self._histories: dict[str, ValueHistory] = {name: ValueHistory() for name in specs}
        self._histories |= earlier._histories_for(specs) if earlier else {}
        self._taken: dict[str, LeasedValues] = {}
        self._maskers: dict[frozenset[str], Masker] = {}
        self._forms: SubstringIndex[tuple[str, Form]] | None = None
        self._named_forms: FormIndex | None = None
        self._all_placeholders = "\n".join(text for own in issued.values() for text in own.values())

    @classmethod
    def open(cls, specs: Mapping[str, SecretSpec], key: bytes) -> Self:
        keyring = cls(specs, {None: placeholders(specs, key)})
        keyring.require_values()
        return keyring

    @classmethod
    def of(
        cls, policy: Policy, key: bytes, *, tokens: bool, earlier: "Keyring | None", guard: SourceGuard
    ) -> Self:
        """With `tokens`, the clients' tokens are read and kept out of the log as secrets are."""
        specs = dict(policy.secrets)
        for client in policy.clients.values() if tokens else ():
            if client.token:
                specs[_token(client.name)] = SecretSpec(_token(client.name), client.token)
        with_jobs = {client.name for client in policy.clients.values() if client.jobs}
        keyring = cls(specs, issue(policy, key), earlier, guard, with_jobs)
        keyring.patterns = patterns_in_use(policy)
        if policy.ceiling:
            keyring._mask_unused(policy.ceiling, earlier)
            own = policy.ceiling.team.clients.keys() - policy.ceiling.policy.clients.keys()
            keyring.team_tokens = frozenset(map(_token, own)) | (earlier.team_tokens if earlier else set())
        return keyring

    def _mask_unused(self, ceiling: Ceiling, earlier: "Keyring | None") -> None:
        """So that a team cannot read a secret back by leaving it out. None is fetched or needed."""
        before = earlier or self
        had = {before.specs[name].source: value for name, value in before._values.items()}
        for secret, unused in ceiling.only_masked.items():
            history = self._histories.setdefault(ceiling.keyring_name(secret), ValueHistory())
            in_hex = ceiling.policy.secrets[secret].signing is not None
            for source in unused:
                if source in had:
                    history.add(had[source], in_hex=in_hex)
                local = whole(source)
                if isinstance(local, EnvSource | FileSource):
                    with suppress(SourceError):
                        self.guard(local)
                        history.add(sources.value(sources.content(local), field_of(source)), in_hex=in_hex)

    def require_values(self) -> None:
        """For start-up: waits for every source, and raises StartError unless each has given a value."""
        for lease in self._leases.by_secret.values():
            lease.wait()
        if problems := self.read_missing():
            raise StartError("\n".join(problems))

    def read_missing(self) -> list[str]:
        """Tries each secret that has had no value yet, so that it is masked. Says why any still has none."""
        missing = [name for name in self.specs if name not in self._values]
        return [problem for name in missing if (problem := self._first_read(name))]

    async def values(self, names: Collection[str]) -> Mapping[str, Secret]:
        await self._leases.renew(names)
        leased: dict[object, LeasedValues] = {}
        files: dict[Path, bytes] = {}
        return {name: self._current(name, leased, files) for name in names}

    def token(self, client: str) -> Secret:
        return self._current(_token(client), {}, {})

    def _current(self, name: str, leased: "dict[object, LeasedValues]", files: dict[Path, bytes]) -> Secret:
        if name in self.per_job:
            raise refusals.unavailable(name, "it is only for jobs")
        try:
            return self._read(name, leased, files)
        except SourceError as problem:
            if lease := self._leases.by_secret.get(name):
                lease.refresh_soon()
            noun = sources.noun(self.specs[name].source)
            raise refusals.unavailable(name, f"its {noun} {problem}") from None

    def _read(self, name: str, leased: "dict[object, LeasedValues]", files: dict[Path, bytes]) -> Secret:
        """`leased` and `files` keep one request's secrets to one reading, as the next may land meanwhile."""
        source, field = whole(self.specs[name].source), field_of(self.specs[name].source)
        if isinstance(source, FileSource):
            self.guard(source)
            # Every time: a file's size and times can stay the same across a quick rewrite.
            content = files[source.path] = files.get(source.path) or sources.read_file(source.path)
            self._learn(name, sources.value(sources.part_of_file(source, content), field))
        elif not isinstance(source, EnvSource):
            lease = self._leases.by_secret[name]
            self._take(name, leased.setdefault(lease, lease.current()))
        elif name not in self._values:
            self._learn(name, sources.value(sources.content(source), field))
        return self._values[name]

    def _first_read(self, name: str) -> str | None:
        lease = self._leases.by_secret.get(name)
        try:
            if name in self.per_job:
                self._need_signer(name)
            elif lease and lease.latest:  # Even a value that has expired is to be masked.
                self._take(name, lease.latest)
            elif not lease or lease.failing:
                self._read(name, {}, {})
        except SourceError as problem:
            return f"The secret {name} cannot be used: {sources.describe(self.specs[name].source)} {problem}."
        return None

    def _histories_for(self, specs: Mapping[str, SecretSpec]) -> dict[str, ValueHistory]:
        """A secret that is renamed takes its earlier values along."""
        histories = dict(self._histories)
        gone = {spec.source: name for name, spec in self.specs.items() if name not in specs}
        for name, spec in specs.items():
            if name not in histories and spec.source in gone:
                histories[name] = histories.pop(gone.pop(spec.source))
        return histories

    def remember(self, name: str, secret: Secret) -> None:
        """Masks and redacts a value that has not come from the secret's source."""
        if name in self._histories:
            self._histories[name].add(secret)
            self._forms = self._named_forms = None

    def redact_also(self, name: str, secret: Secret) -> None:
        """For a value that is none of the policy's. The keyrings of later policies redact it too."""
        self._histories.setdefault(name, ValueHistory())
        self.remember(name, secret)

    def masker(self, names: frozenset[str]) -> Masker:
        if names not in self._maskers:
            self._maskers[names] = Masker([self._histories[name] for name in names])
        return self._maskers[names]

    def redact(self, text: str) -> str:
        """For the log and for messages: `{NAME}` for a secret, and `{key:KIND}` for any other key."""
        data = text.encode(errors="surrogatepass")
        found = self.find_all(data) + keys_to_redact(data, self.patterns)
        return _marked(text, data, found, "{{{}}}".format) if found else text

    def replace_secrets(self, text: str, mark: Callable[[str], str]) -> str:
        """The text with its secret's mark for every value and every placeholder."""
        data = text.encode(errors="surrogatepass")
        return _marked(text, data, self.find_all(data), mark)

    def find_all(self, data: bytes) -> list[tuple[int, int, str]]:
        """The start, the end and the name of all that is to be redacted."""
        found = [(hit.start, hit.end, hit.secret) for hit in self.finder.find(data)]
        for name, form in self._form_index().within(data):
            found += [(*span, name) for span in form.spans(data)]
        return found

    def shared_forms(self) -> FormIndex:
        """Those of every value that is no job's own. It is made anew only when a value is added."""
        if self._named_forms is None:
            histories = self._histories.items()
            self._named_forms = FormIndex(
                each for name, history in histories for each in history.named_forms(name)
            )
        return self._named_forms

    def job_forms(self) -> list[NamedForm]:
        return []

    def _need_signer(self, name: str) -> None:
        signing = self.specs[name].signing
        if signing and signing.key_id == name:
            sources.need_extra("botocore", "aws")

    def _take(self, name: str, leased: "LeasedValues") -> None:
        if self._taken.get(name) is not leased:
            self._learn(name, leased.value(field_of(self.specs[name].source)), leased.keys)
            self._taken[name] = leased

    def _learn(self, name: str, secret: Secret, keys: Sequence[Secret] = ()) -> None:
        """The keys that it was minted with are kept out of responses, the log and the sandbox as well."""
        if not keys and name in self._values and self._values[name].reveal() == secret.reveal():
            return
        self._need_signer(name)
        if (text := secret.reveal().decode()) in self._all_placeholders:
            owner = next(name for own in self.issued.values() for name in own if text in own[name])
            raise SourceError(f"holds the placeholder of {owner}, or a part of it, and not a real value")
        for each in (*keys, secret):
            self._histories[name].add(each, in_hex=self.specs[name].signing is not None)
        self._forms = self._named_forms = None
        self._values[name] = secret

    def _form_index(self) -> SubstringIndex[tuple[str, Form]]:
        if self._forms is None:
            forms = [(name, form) for name, history in self._histories.items() for form in history.forms]
            forms += [("job:token", form) for form in job_token_forms()]
            self._forms = SubstringIndex((form.anchor, (name, form)) for name, form in forms)
        return self._forms


def _marked(text: str, data: bytes, found: list[tuple[int, int, str]], mark: Callable[[str], str]) -> str:
    if not found:
        return text
    pieces = []
    position = 0
    for start, end, name in sorted(found, key=lambda place: (place[0], -place[1])):
        if end > position:
            pieces += [data[position:start], mark(name).encode()]
            position = end
    return b"".join([*pieces, data[position:]]).decode(errors="surrogatepass")


def _token(client: str) -> str:
    """No secret's name has a colon."""
    return f"client:{client}"
