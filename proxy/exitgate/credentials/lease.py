"""What a slow source last gave, and for how long that holds.

One fetch runs at a time, in a thread, and whoever needs it waits for that one. Requests drive it, so an
idle gate asks nothing. A value's life is on the wall clock, which goes on while a laptop sleeps.

A thread cannot be stopped, so a fetch that overruns is given up: it has failed, whatever it gives later.
"""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic, time

from exitgate import faults
from exitgate.credentials import fetchers, sources
from exitgate.credentials.sources import Secret, Unusable
from exitgate.policy.secrets import SlowSource
from exitgate.terminal import inert, tell

DEFAULT_TTL = 300
WAIT_SECONDS = 45
_TIMER_SLACK_SECONDS = 0.01
_REFRESH_AT = 0.75
_MAX_MARGIN_SECONDS = 30
_MAX_PAUSE_SECONDS = 15
_NONE_IN_TIME = "gave no new value in time"


@dataclass(frozen=True, slots=True)
class Held:
    values: Mapping[str | None, Secret]
    """By `field`. They come from one fetch, so the parts of a credential match."""
    keys: Sequence[Secret]
    """The keys that the fetch used, in the form in which they are masked."""
    refresh_at: float
    expires_at: float


class Lease:
    def __init__(self, source: SlowSource, fields: frozenset[str | None]) -> None:
        """Begins the first fetch."""
        self._source = source
        self._fields = fields
        self.held: Held | None = None
        self._problem = _NONE_IN_TIME
        self._lock = threading.Lock()
        self._pause = 0
        self._retry_at = 0.0
        self._begin()

    def wait(self) -> None:
        """For the first fetch, where there is no event loop."""
        self._thread.join(self._deadline - monotonic())
        self._give_up_if_overdue()

    async def settle(self) -> None:
        """For the fetch that is under way. It goes on if the waiter is cancelled."""
        import asyncio

        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self._fetching), self._deadline - monotonic())
        self._give_up_if_overdue()

    def refresh_if_due(self) -> None:
        self._give_up_if_overdue()
        due = max(self._retry_at, self.held.refresh_at if self.held else 0)
        if self._fetching.done() and time() >= due:
            self._begin()

    @property
    def expired(self) -> bool:
        return self.held is None or time() >= self.held.expires_at

    @property
    def failing(self) -> bool:
        return self._pause > 0

    def current(self) -> Held:
        if self.expired or self.held is None:
            raise Unusable(self._problem)
        return self.held

    def _begin(self) -> None:
        self._fetching: Future[None] = Future()
        self._fetching.set_running_or_notify_cancel()
        self._deadline = monotonic() + WAIT_SECONDS
        self._thread = threading.Thread(target=self._run, args=[self._fetching], name="source", daemon=True)
        self._thread.start()

    def _run(self, fetching: Future[None]) -> None:
        outcome: Held | str
        try:
            outcome = self._fetch()
        except Unusable as problem:
            outcome = str(problem)
        except Exception as error:
            faults.report(error)
            outcome = f"met a fault in the gate ({type(error).__name__})"
        self._conclude(fetching, outcome)

    def _give_up_if_overdue(self) -> None:
        if not self._fetching.done() and monotonic() >= self._deadline - _TIMER_SLACK_SECONDS:
            self._conclude(self._fetching, f"gave no value within {WAIT_SECONDS:g} s")

    def _conclude(self, fetching: Future[None], outcome: Held | str) -> None:
        with self._lock:
            if fetching.done():
                return
            if isinstance(outcome, Held):
                self.held, self._problem, self._pause = outcome, _NONE_IN_TIME, 0
            else:
                self._fail(outcome)
            fetching.set_result(None)

    def _fetch(self) -> Held:
        asked = time()
        keys: list[bytes] = []
        fetched = fetchers.fetch(self._source, keys)
        values = {field: sources.fetched_value(fetched.content, field) for field in self._fields}
        now = time()
        ends = [now + self._source.ttl] if self._source.ttl else []
        if (lifetime := fetched.lifetime) is not None:
            # The request has yet to reach the origin, whose clock may differ.
            ends.append(asked + lifetime - min(lifetime / 10, _MAX_MARGIN_SECONDS))
        if (end := min(ends, default=now + DEFAULT_TTL)) <= now:
            raise Unusable("gave a token that has already expired")
        return Held(values, sources.maskable(keys), now + _REFRESH_AT * (end - now), end)

    def _fail(self, problem: str) -> None:
        if self.held and (problem != self._problem or not self.failing):
            tell(inert(f"a secret was not refreshed: {sources.describe(self._source)} {problem}."))
        self._problem = problem
        self._pause = min(2 * self._pause or 1, _MAX_PAUSE_SECONDS)
        self._retry_at = time() + self._pause
