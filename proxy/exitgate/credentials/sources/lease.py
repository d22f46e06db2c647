"""What a slow source last gave, and for how long that holds.

One fetch runs at a time, in a thread, and whoever needs it waits for that one. Requests drive it, so an
idle gate asks nothing.

A thread cannot be stopped, so a fetch that overruns is given up: it has failed, whatever it gives later.
"""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from exitgate import faults
from exitgate.clock import Stopwatch
from exitgate.credentials import sources
from exitgate.credentials.sources import Secret, SourceError, SourceGuard
from exitgate.credentials.sources.fetch import fetch
from exitgate.policy.secrets import SlowSource
from exitgate.terminal import escape_terminal, warn

DEFAULT_TTL = 300
WAIT_SECONDS = 45
FIRST_WAIT_SECONDS = 2
"""How long requests wait for a source that a reload added, and that has yet to give a value."""
_TIMER_SLACK_SECONDS = 0.01
_REFRESH_AT = 0.75
_MAX_MARGIN_SECONDS = 30
_MAX_PAUSE_SECONDS = 15
_RETRY_FIELD_SECONDS = 5
_NONE_IN_TIME = "gave no new value in time"


@dataclass(frozen=True, slots=True)
class LeasedValues:
    document: Secret
    """All that one fetch gave, so that the parts of a credential match."""
    keys: Sequence[Secret]
    """The keys that the fetch used, in the form in which they are masked."""
    age: Stopwatch
    life: float
    """In seconds."""

    def value(self, field: str | None) -> Secret:
        """Raises SourceError."""
        return sources.fetched_value(self.document.reveal(), field)

    def problems(self, fields: Iterable[str | None]) -> dict[str | None, SourceError]:
        found = {}
        for field in fields:
            try:
                self.value(field)
            except SourceError as problem:
                found[field] = problem
        return found


class Lease:
    def __init__(
        self,
        source: SlowSource,
        fields: frozenset[str | None],
        guard: SourceGuard,
        *,
        on_demand: bool = False,
    ) -> None:
        """Begins the first fetch. If a request is the cause, `on_demand` lets it wait as for any other."""
        self._on_demand = on_demand
        self._source = source
        self.fields = fields
        """Those that the policy's secrets take from it. A reload may change them."""
        self._guard = guard
        self.latest: LeasedValues | None = None
        self._problem = "has given no value yet"
        self._lock = threading.Lock()
        self._pause = 0
        self._since_failure = Stopwatch()
        self._begin()

    def wait(self) -> None:
        """For the first fetch, where there is no event loop."""
        self._thread.join(self._began + WAIT_SECONDS - monotonic())
        self._give_up_if_overdue()

    async def settle(self) -> None:
        """For the fetch that is under way. It goes on if the waiter is cancelled."""
        import asyncio

        deadline = self._began + (WAIT_SECONDS if self.latest or self._on_demand else FIRST_WAIT_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self._fetching), deadline - monotonic())
        self._give_up_if_overdue()

    def refresh_soon(self) -> None:
        """For a secret whose field the last fetch lacked."""
        if self.latest and self.latest.age.elapsed >= _RETRY_FIELD_SECONDS:
            self.refresh_if_due(now=True)

    def refresh_if_due(self, *, now: bool = False) -> None:
        self._give_up_if_overdue()
        due = now or self.latest is None or self.latest.age.elapsed >= _REFRESH_AT * self.latest.life
        if due and self._fetching.done() and self._since_failure.elapsed >= self._pause:
            self._begin()

    @property
    def expired(self) -> bool:
        return self.latest is None or self.latest.age.elapsed >= self.latest.life

    @property
    def failing(self) -> bool:
        return self._pause > 0

    def current(self) -> LeasedValues:
        if self.expired or self.latest is None:
            raise SourceError(self._problem)
        return self.latest

    def _begin(self) -> None:
        self._fetching: Future[None] = Future()
        self._fetching.set_running_or_notify_cancel()
        self._began = monotonic()
        self._thread = threading.Thread(target=self._run, args=[self._fetching], name="source", daemon=True)
        self._thread.start()

    def _run(self, fetching: Future[None]) -> None:
        outcome: LeasedValues | str
        try:
            outcome = self._fetch()
        except SourceError as problem:
            outcome = str(problem)
        except Exception as error:
            faults.report(error)
            outcome = f"met a fault in the gate ({type(error).__name__})"
        self._conclude(fetching, outcome)

    def _give_up_if_overdue(self) -> None:
        if not self._fetching.done() and monotonic() - self._began >= WAIT_SECONDS - _TIMER_SLACK_SECONDS:
            self._conclude(self._fetching, f"gave no value within {WAIT_SECONDS:g} s")

    def _conclude(self, fetching: Future[None], outcome: LeasedValues | str) -> None:
        with self._lock:
            if fetching.done():
                return
            if isinstance(outcome, LeasedValues):
                self.latest, self._problem, self._pause = outcome, _NONE_IN_TIME, 0
            else:
                self._fail(outcome)
            fetching.set_result(None)

    def _fetch(self) -> LeasedValues:
        self._guard(self._source)
        since_asked = Stopwatch()
        keys: list[bytes] = []
        fetched = fetch(self._source, keys)
        lives: list[float] = [self._source.ttl] if self._source.ttl else []
        if (lifetime := fetched.lifetime) is not None:
            # The request has yet to reach the origin, whose clock may differ.
            lives.append(lifetime - since_asked.elapsed - min(lifetime / 10, _MAX_MARGIN_SECONDS))
        life = min(lives, default=DEFAULT_TTL)
        if life <= 0:
            raise SourceError("gave a token that has already expired")
        new = LeasedValues(Secret(fetched.content), sources.maskable(keys), Stopwatch(), life)
        # A field that is lacking fails only its own secret, unless the old values are better than these.
        problems, fields = new.problems(self.fields), self.fields
        lacking_before = self.latest.problems(fields) if self.latest and not self.expired else fields
        for field, problem in problems.items():
            if len(problems) == len(fields) or field not in lacking_before:
                raise problem
        return new

    def _fail(self, problem: str) -> None:
        if self.latest and (problem != self._problem or not self.failing):
            warn(escape_terminal(f"a secret was not refreshed: {sources.describe(self._source)} {problem}."))
        self._problem = problem
        self._pause = min(2 * self._pause or 1, _MAX_PAUSE_SECONDS)
        self._since_failure = Stopwatch()
