"""What a slow source last gave, and for how long that holds.

One fetch runs at a time, in a thread, and whoever needs it waits for that one. Requests drive it, so an
idle gate asks nothing. Times are the wall clock's, which goes on while a laptop sleeps.
"""

import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from time import time

from exitgate import faults
from exitgate.credentials import fetchers, sources
from exitgate.credentials.sources import Secret, Unusable
from exitgate.policy.secrets import SlowSource
from exitgate.terminal import inert

DEFAULT_TTL = 300
WAIT_SECONDS = 45
_REFRESH_AT = 0.75
_MAX_MARGIN_SECONDS = 30
_MAX_PAUSE_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Held:
    values: Mapping[str | None, Secret]
    """By `field`. They come from one fetch, so the parts of a credential match."""
    keys: Sequence[Secret]
    """Texts that stand for the keys that it took."""
    refresh_at: float
    expires_at: float


class Lease:
    def __init__(self, source: SlowSource, fields: frozenset[str | None]) -> None:
        """Begins the first fetch."""
        self._source = source
        self._fields = fields
        self.held: Held | None = None
        self._problem = f"gave no value within {WAIT_SECONDS} s"
        self._pause = 0
        self._retry_at = 0.0
        self._begin()

    def wait(self) -> None:
        """For the first fetch, where there is no event loop."""
        self._thread.join(WAIT_SECONDS)

    async def settle(self) -> None:
        """For the fetch that is under way. It goes on if the waiter is cancelled."""
        import asyncio

        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self._fetching), WAIT_SECONDS)

    def refresh_if_due(self) -> None:
        due = max(self._retry_at, self.held.refresh_at if self.held else 0)
        if self._fetching.done() and time() >= due:
            self._begin()

    @property
    def expired(self) -> bool:
        return self.held is None or time() >= self.held.expires_at

    def current(self) -> Held:
        if self.expired or self.held is None:
            raise Unusable(self._problem)
        return self.held

    def _begin(self) -> None:
        self._fetching: Future[None] = Future()
        self._fetching.set_running_or_notify_cancel()
        self._thread = threading.Thread(target=self._run, name="source", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            self.held = self._fetch()
            self._problem, self._pause = "gave no new value in time", 0
        except Unusable as problem:
            self._fail(str(problem))
        except Exception as error:
            faults.report(error)
            self._fail(f"met a fault in the gate ({type(error).__name__})")
        finally:
            self._fetching.set_result(None)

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
        return Held(values, sources.stand_ins(keys), now + _REFRESH_AT * (end - now), end)

    def _fail(self, problem: str) -> None:
        if self.held and (problem != self._problem or not self._pause):
            with suppress(OSError):
                what = inert(f"{sources.describe(self._source)} {problem}")
                print(f"exitgate: a secret was not refreshed: {what}.", file=sys.stderr)
        self._problem = problem
        self._pause = min(2 * self._pause or 1, _MAX_PAUSE_SECONDS)
        self._retry_at = time() + self._pause
