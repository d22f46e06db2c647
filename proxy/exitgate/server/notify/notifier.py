"""Folding and retrying notices, beside the gate's work and never in a request's way.

Each type of notice of each client has a `_Channel`, with at most one connection, so none waits for another's.
In it each job has a `_Lane`, which holds a few notices and one count, however many events there are.
"""

import asyncio
import contextvars
import os
import random
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from exitgate import faults
from exitgate.audit.records import Record
from exitgate.audit.writer import AuditLog
from exitgate.network.upstream_proxy import UpstreamProxy
from exitgate.network.webhook import Webhook
from exitgate.server.notify.notices import Notice, NoticeReader
from exitgate.server.notify.sending import Failure, send
from exitgate.terminal import count, warn

BURST = 5
FOLD_SECONDS = 5
MOST_LANES = 10
RETRY_SECONDS = (1, 2, 4, 8, 16, 32, 60, 60, 60, 60)
LONGEST_WAIT = 60
STOP_SECONDS = 1


@dataclass(slots=True)
class _Lane:
    ready: asyncio.Queue[Notice | None] = field(default_factory=asyncio.Queue)
    """None ends the lane."""
    burst: int = BURST
    folded: Notice | None = None

    def release_folded(self) -> None:
        if self.folded:
            self.ready.put_nowait(self.folded)
        self.folded = None


@dataclass(slots=True)
class _Channel:
    lanes: dict[str | None, _Lane] = field(default_factory=dict)
    sending: asyncio.Lock = field(default_factory=asyncio.Lock)


class Notifier:
    def __init__(self, webhook: Webhook, via: UpstreamProxy | None) -> None:
        self.counts = {"sent": 0, "failed": 0, "folded": 0}
        self._webhook, self._via = webhook, via
        self._loop = asyncio.get_running_loop()
        self._reader = NoticeReader()
        self._channels: defaultdict[tuple[str, str | None], _Channel] = defaultdict(_Channel)
        self._tasks: set[asyncio.Task[None]] = set()
        self._unsent = 0
        self._failing = False

    @asynccontextmanager
    async def watching(self, audit: AuditLog) -> AsyncIterator[None]:
        audit.observers.append(self._observe)
        try:
            yield
        finally:
            audit.observers.remove(self._observe)
            await self._stop()

    def _observe(self, record: Record) -> None:
        try:
            if notice := self._reader.read(record):
                # In a context of its own, so that it is not taken for the work of the client that caused it.
                self._loop.call_soon_threadsafe(self._add, notice, context=contextvars.Context())
        except Exception as error:
            faults.report(error)

    def _add(self, notice: Notice) -> None:
        channel = self._channels[notice.type, notice.data.get("client")]
        job = notice.data.get("job")
        if job not in channel.lanes and len(channel.lanes) >= MOST_LANES:
            job = None
        if job not in channel.lanes:
            channel.lanes[job] = _Lane()
            task = self._loop.create_task(self._serve(channel, job))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        lane = channel.lanes[job]
        if lane.folded:
            lane.folded = replace(notice, count=lane.folded.count + 1)
            self.counts["folded"] += 1
            return
        self._unsent += 1
        if lane.burst:
            lane.burst -= 1
            lane.ready.put_nowait(notice)
        else:
            lane.folded = notice

    async def _serve(self, channel: _Channel, job: str | None) -> None:
        """Until a whole pause passes with no event. The pauses grow while a flood lasts."""
        lane, pause = channel.lanes[job], FOLD_SECONDS
        try:
            while True:
                try:
                    notice = await asyncio.wait_for(lane.ready.get(), pause)
                except TimeoutError:
                    lane.release_folded()
                    notice = None if lane.ready.empty() else lane.ready.get_nowait()
                    pause = min(2 * pause, LONGEST_WAIT)
                if notice is None:
                    return
                delivered = await self._deliver(channel, notice)
                self.counts["sent" if delivered else "failed"] += 1
                self._unsent -= 1
        finally:
            del channel.lanes[job]

    async def _deliver(self, channel: _Channel, notice: Notice) -> bool:
        message_id, body = f"msg_{os.urandom(16).hex()}", notice.payload()
        for delay in (*RETRY_SECONDS, None):
            async with channel.sending:
                failure = await self._attempt(message_id, body)
            if failure is None or failure.final or delay is None:
                break
            await asyncio.sleep(min(max(delay * random.uniform(0.8, 1.2), failure.retry_after), LONGEST_WAIT))
        return failure is None

    async def _attempt(self, message_id: str, body: bytes) -> Failure | None:
        try:
            failure = await send(self._webhook, self._via, message_id, body)
        except Exception as error:
            faults.report(error)
            failure = Failure("a fault in the gate", final=True)
        if failure and not self._failing:
            warn(f"cannot deliver to --notify: {failure.why}")
        elif self._failing and not failure:
            warn("notifications are delivered again")
        self._failing = failure is not None
        return failure

    async def _stop(self) -> None:
        await asyncio.sleep(0)  # For the notices of the last records.
        for channel in self._channels.values():
            for lane in channel.lanes.values():
                lane.release_folded()
                lane.ready.put_nowait(None)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=STOP_SECONDS)
        for task in self._tasks:
            task.cancel()
        if self._unsent:
            warn(f"stopped with {count(self._unsent, 'notification')} not delivered")
