"""The secrets of one job: the policy's, its own, and its own placeholders for all of them.

A job's own values are known to its keyring alone, so no request pays for the number of jobs. They are
masked in that job's replies and redacted from that job's records.
"""

from collections import deque
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING
from weakref import ref

from exitgate.credentials import refusals
from exitgate.credentials.finder import JobFinder
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.mask.index import FormIndex
from exitgate.credentials.mask.masker import REMEMBERED_VALUES, Masker, NamedForm, ValueHistory
from exitgate.credentials.placeholders import for_job, placeholders_for
from exitgate.credentials.sources import Secret, SourceError, leases, noun
from exitgate.policy.jobs import JOB_PARAM, Params, fill, names_in
from exitgate.policy.model import Policy
from exitgate.policy.secrets import GitHubAppSource, JobSource

if TYPE_CHECKING:
    from exitgate.credentials.sources.lease import Lease

_RECENT: deque[ValueHistory] = deque(maxlen=256)
"""Keeps the histories that were made last, so that a busy job's is not made for each request."""


class _OwnValues:
    """The values that one of a job's secrets has had.

    Their forms and patterns are many times their size, so an idle job keeps the values alone.
    """

    __slots__ = ("_history", "_in_hex", "_values")

    def __init__(self, *, in_hex: bool) -> None:
        self._in_hex = in_hex
        self._values: list[Secret] = []
        self._history: ref[ValueHistory] | None = None

    def add(self, secret: Secret) -> None:
        others = [each for each in self._values if each.reveal() != secret.reveal()]
        self._values = [*others, secret][-REMEMBERED_VALUES:]
        history = self._history() if self._history else None
        if history:
            history.add(secret, in_hex=self._in_hex)

    def history(self) -> ValueHistory:
        """The same one for as long as any masker holds it, so that open streams see a new value."""
        history = self._history() if self._history else None
        if history is None:
            history = ValueHistory()
            for secret in self._values:
                history.add(secret, in_hex=self._in_hex)
            self._history = ref(history)
            _RECENT.append(history)
        return history


class JobKeyring(Keyring):
    """A view of the policy's keyring, which holds all that is not this job's own."""

    def __init__(
        self,
        shared: Keyring,
        key: bytes,
        client: str,
        params: Params,
        given: Mapping[str, Secret],
        earlier: "JobKeyring | None",
    ) -> None:
        placeholders = for_job(shared.issued[client], key, dict(params)[JOB_PARAM])
        self.specs = shared.specs
        self.patterns = shared.patterns
        self.issued = {client: placeholders}
        self.finder = JobFinder(shared.finder, client, placeholders)
        self._shared = shared
        self._params = params
        self._given = given
        self._own: dict[str, _OwnValues] = earlier._own if earlier else {}
        self._minted: dict[GitHubAppSource, Lease] = {}
        if earlier and earlier._minted:
            wanted = {self._narrowed(name) for name in shared.per_job}
            self._minted = {source: lease for source, lease in earlier._minted.items() if source in wanted}
        for name, secret in given.items():
            self._values_of(name).add(secret)

    async def values(self, names: Collection[str]) -> Mapping[str, Secret]:
        own = self._shared.per_job.intersection(names)
        minted = {name: self._lease(name) for name in own if not self._is_given(name)}
        await leases.renew(minted.values())
        values = dict(await self._shared.values([name for name in names if name not in own]))
        for name in own:
            values[name] = self._token(name, minted[name]) if name in minted else self._given_value(name)
        return values

    def remember(self, name: str, secret: Secret) -> None:
        self._shared.remember(name, secret)

    def masker(self, names: frozenset[str]) -> Masker:
        """All of the job's own values are masked, since a reload may have renamed a secret."""
        for name in self._shared.per_job & names:
            self._values_of(name)  # A token may be minted while the reply is still open.
        return Masker([own.history() for own in self._own.values()], self._shared.masker(names))

    def find_all(self, data: bytes) -> list[tuple[int, int, str]]:
        found = self._shared.find_all(data)
        for name, own in self._own.items():
            for form in own.history().forms:
                if data.find(form.anchor) >= 0:
                    found += [(*span, name) for span in form.spans(data)]
        return found

    def shared_forms(self) -> FormIndex:
        return self._shared.shared_forms()

    def job_forms(self) -> list[NamedForm]:
        return [each for name, own in self._own.items() for each in own.history().named_forms(name)]

    def _is_given(self, name: str) -> bool:
        return isinstance(self.specs[name].source, JobSource)

    def _given_value(self, name: str) -> Secret:
        if name not in self._given:
            raise refusals.unavailable(
                name, "this job started before the policy asked for it. Start a new one"
            )
        return self._given[name]

    def _narrowed(self, name: str) -> GitHubAppSource | None:
        """The source, for this job's repositories. None if it lacks a param: no name is ever left out."""
        source = self.specs[name].source
        if not isinstance(source, GitHubAppSource):
            return None
        names = [fill(each, self._params) or "" for each in source.repositories]
        return source._replace(repositories=tuple(sorted(set(names)))) if all(names) else None

    def _lease(self, name: str) -> "Lease":
        """Mints on first use. A lease fetches one token at a time, and only when a request needs one."""
        from exitgate.credentials.sources.lease import Lease

        source = self._narrowed(name)
        if source is None:
            template = self.specs[name].source
            assert isinstance(template, GitHubAppSource)
            lacking = set(names_in(" ".join(template.repositories))) - dict(self._params).keys()
            raise refusals.unavailable(name, f"this job lacks the param {min(lacking)} of its `repositories`")
        if source not in self._minted:
            self._minted[source] = Lease(source, frozenset([None]), self._shared.guard, on_demand=True)
        return self._minted[source]

    def _token(self, name: str, lease: "Lease") -> Secret:
        try:
            leased = lease.current()
            token = leased.value(None)
        except SourceError as problem:
            raise refusals.unavailable(name, f"its {noun(self.specs[name].source)} {problem}") from None
        for secret in (*leased.keys, token):
            self._values_of(name).add(secret)
        return token

    def _values_of(self, name: str) -> _OwnValues:
        if name not in self._own:
            self._own[name] = _OwnValues(in_hex=name in self.specs and self.specs[name].signing is not None)
        return self._own[name]


def job_keyring(
    shared: Keyring,
    key: bytes,
    client: str,
    params: Params,
    given: Mapping[str, Secret],
    earlier: Keyring | None,
) -> Keyring:
    """`params` include the job's id. `earlier` is the same job's keyring under the policy before."""
    return JobKeyring(
        shared, key, client, params, given, earlier if isinstance(earlier, JobKeyring) else None
    )


def needed_secrets(policy: Policy, client: str) -> frozenset[str]:
    """The names of the secrets that a job of this client is given at its start."""
    names = (name for service in policy.clients[client].services for name in policy.services[service].secrets)
    return frozenset(name for name in names if isinstance(policy.secrets[name].source, JobSource))


def job_placeholders(policy: Policy, key: bytes, client: str, job_id: str) -> dict[str, str]:
    return for_job(placeholders_for(policy, key, client), key, job_id)
