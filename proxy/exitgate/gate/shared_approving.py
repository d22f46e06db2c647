"""The approving stage of a replica. This is imported only with `--store`.

One task talks to the store, for all requests in one call, and only while some request depends on it. When a
call fails, each of those is ended. Requests are still settled in the gate's own queue, so exactly once.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from exitgate import faults
from exitgate.approvals.grants import GrantKey
from exitgate.approvals.queue import HeldRequest
from exitgate.approvals.shared_grants import SharedGrants, StoredGrant
from exitgate.clock import Stopwatch
from exitgate.gate.approving import Approver
from exitgate.gate.attempt import Attempt
from exitgate.gate.jobs import GateJobs
from exitgate.gate.settings import GateSettings
from exitgate.jobs.shared_approvals import Changes, HolderStore, News
from exitgate.quota import Quota
from exitgate.reasons import Reason, Refusal

if TYPE_CHECKING:
    from exitgate.jobs.store.redis import RedisStore

STORED_BYTES = 16 << 20
"""For all of one gate's held requests. A client gets half at most."""
_BYTES_A_CALL = 1 << 20
_POLL_SECONDS = 0.2


@dataclass(slots=True)
class _Watch:
    """A request that depends on the grant of this name, or on there being none."""

    key: GrantKey
    name: str
    looked_up: asyncio.Event = field(default_factory=asyncio.Event)


class _Listing(NamedTuple):
    rank: int
    """The bytes that its client then had in the store. The lowest go first, so a flood delays only itself."""
    sealed: bytes


class SharedApprover(Approver):
    grants: SharedGrants

    def __init__(self, settings: GateSettings, jobs: Callable[[], GateJobs | None]) -> None:
        """`jobs` has the gate's connection to the store, once the gate has been made."""
        super().__init__(settings)
        self._jobs = jobs
        self.grants = SharedGrants(settings.policy, settings.placeholder_key)
        self.grants.on_reload = self._follow_reload
        self._room = Quota(STORED_BYTES, "the store")
        self._stored_by: Counter[str] = Counter()
        self._watched: dict[Attempt, _Watch] = {}
        self._listings: dict[str, _Listing] = {}
        self._listed: set[str] | None = set()
        """What the store has of those. None if that is not known."""
        self._receipts: dict[str, bool] = {}
        self._heard: dict[str, float] = {}
        """The answers that were taken, until their ends: a copy must not get a second receipt."""
        self._new_grants: dict[str, tuple[GrantKey, StoredGrant]] = {}
        self._clock = time.time(), Stopwatch()
        self._due = asyncio.Event()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        jobs = self._jobs()
        assert jobs
        self._background = jobs.store
        self._store = HolderStore(cast("RedisStore", jobs.store.store), self._settings.placeholder_key)
        syncing = asyncio.create_task(self._keep_in_sync())
        try:
            async with super().listening():
                yield
        finally:
            syncing.cancel()
            if self._listed or self._has_news():
                with suppress(Refusal):
                    await self._sync([])

    async def _pass_or_hold(self, attempt: Attempt, key: GrantKey) -> None:
        watch = self._watched[attempt] = _Watch(key, self.grants.name(key))
        self._due.set()
        await watch.looked_up.wait()
        await super()._pass_or_hold(attempt, key)
        if not attempt.grant:
            self.release(attempt)

    def release(self, attempt: Attempt) -> None:
        self._watched.pop(attempt, None)

    async def _ask(self, attempt: Attempt, held: HeldRequest, key: GrantKey) -> None:
        sealed, client = self._store.seal(held, self._now() + self._timeout), attempt.flow.share.name
        if not self._room.try_take(client, len(sealed)):
            why = "The requests of this client that wait for a person fill its share of the store."
            raise Refusal(Reason.APPROVAL_DENIED, f"{held.why} {why}")
        self._stored_by[client] += len(sealed)
        self._listings[held.id] = _Listing(self._stored_by[client], sealed)
        self._due.set()
        try:
            await super()._ask(attempt, held, key)
        finally:
            del self._listings[held.id]
            self._stored_by -= Counter({client: len(sealed)})
            self._room.give_back(client, len(sealed))
            self._due.set()

    def _grant(self, key: GrantKey, approval: str, seconds: float) -> None:
        """It holds here as at any replica: once it has been read from the store."""
        now = self._now()
        self._new_grants[self.grants.name(key)] = key, StoredGrant(approval, now, now + seconds)
        self._due.set()

    def _follow_reload(self) -> None:
        for attempt, watch in self._watched.items():
            attempt.flow.share.run(partial(self._rename, watch), first=True)
        self._due.set()

    def _rename(self, watch: _Watch) -> None:
        watch.name = self.grants.name(watch.key)

    def _now(self) -> float:
        """On the store's clock."""
        return self._clock[0] + self._clock[1].elapsed

    def _has_news(self) -> bool:
        unlisted = self._listings.keys() != self._listed
        return bool(unlisted or self._receipts or self._new_grants or self.grants.to_delete)

    async def _keep_in_sync(self) -> None:
        next_poll = 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if self._watched or self._has_news() else None):
                    await self._due.wait()
            self._due.clear()
            watches = [watch for watch in self._watched.values() if not watch.looked_up.is_set()]
            if time.monotonic() >= next_poll:
                next_poll = time.monotonic() + _POLL_SECONDS
                watches = list(self._dependants().values())
            try:
                if watches or self._has_news():
                    await self._sync(watches)
            except Exception as error:
                self._end_dependants(error if isinstance(error, Refusal) else faults.report(error))

    def _dependants(self) -> dict[Attempt, _Watch]:
        """A stream outlives its grant only if the policy has come to allow it outright."""
        for attempt in [each for each in self._watched if each.grant and not each.grant.holds]:
            self.release(attempt)
        return self._watched

    def _end_dependants(self, refusal: Refusal) -> None:
        for attempt in list(self._dependants()):
            self.release(attempt)
            attempt.flow.end(refusal)

    async def _sync(self, watches: list[_Watch]) -> None:
        wanted = {watch.name: watch.key for watch in watches}
        wanted |= {name: key for name, (key, _) in self._new_grants.items()}
        listed = self._listed or set()
        changes = Changes(
            start_over=self._listed is None,
            settled=list(listed - self._listings.keys()),
            held=self._next_listings(listed),
            receipts=dict(self._receipts),
            ended_grants=list(self.grants.to_delete),
            new_grants={name: grant for name, (_, grant) in self._new_grants.items()},
            wanted_grants=list(wanted),
        )
        self._listed = None
        news = await self._background.call("approvals", partial(self._store.sync, changes, self._now()))
        self._clock = news.now, Stopwatch()
        listed = listed.difference(changes.settled).union(changes.held)
        self._listed = listed if len(listed) == news.listed else None
        self._forget_sent(changes)
        self._take_answers(news)
        for name, key in wanted.items():
            self.grants.learn(key, name, news.grants.get(name), news.now)
        if news.grants:
            self._pass_covered()
        for watch in watches:
            watch.looked_up.set()

    def _next_listings(self, listed: set[str]) -> dict[str, bytes]:
        chosen, size = {}, 0
        for request_id in sorted(self._listings.keys() - listed, key=lambda each: self._listings[each].rank):
            if size >= _BYTES_A_CALL:
                break
            chosen[request_id] = self._listings[request_id].sealed
            size += len(chosen[request_id])
        return chosen

    def _forget_sent(self, changes: Changes) -> None:
        self._receipts.clear()
        self.grants.to_delete.difference_update(changes.ended_grants)
        for name, grant in changes.new_grants.items():
            if self._new_grants[name][1] is grant:
                del self._new_grants[name]

    def _take_answers(self, news: News) -> None:
        self._heard = {nonce: ends for nonce, ends in self._heard.items() if news.now < ends}
        for sent in news.answers:
            if news.now < sent.ends and sent.nonce not in self._heard:
                self._heard[sent.nonce] = sent.ends
                self._receipts[sent.nonce] = self._approvals.settle(sent.request_id, sent.answer)
                self._due.set()

    def _pass_covered(self) -> None:
        for request_id, key in self._grant_keys.items():
            if self.grants.covering(key):
                self._approvals.settle(request_id, None)
