"""Sharing the event loop among clients.

All of a client's work runs through its `Scheduler`: what its sockets bring in, and each step of its tasks.
Once that has taken a turn's time, the rest queues, and the loop serves other clients and timers in between.
So what a client can delay others by does not grow with the number of its connections.
"""

import asyncio
import math
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from time import perf_counter
from typing import Any

_TURN_SECONDS = 0.002
_LONE_TURN_SECONDS = 0.025
"""For a client that has had the loop to itself for a while. Taking short turns costs a fifth more."""
_LONE_AFTER_SECONDS = 1
_LONGEST_REST_SECONDS = 0.1
_WOKEN_AT_ONCE = 16

type _Queue = deque[Callable[[], object]]


class Contention:
    """Tells the schedulers that share it whether more than one of them has had work lately."""

    def __init__(self) -> None:
        self._last_worker = 0
        self._changed_hands = -math.inf

    def note(self, worker: "Scheduler", now: float) -> None:
        if id(worker) != self._last_worker:
            self._last_worker, self._changed_hands = id(worker), now

    def is_on(self) -> bool:
        return perf_counter() - self._changed_hands < _LONE_AFTER_SECONDS


class Scheduler:
    def __init__(self, contention: Contention | None = None) -> None:
        self.seconds = 0.0
        """All the time that this client's work has taken."""
        self.crowded = False
        """Its buffers are over a quarter of their limit, so nothing should be kept that is not needed."""
        self._contention = contention or Contention()
        self._loop = asyncio.get_running_loop()
        self._urgent: _Queue = deque()
        """What ends access, and what was woken and found the turn over."""
        # Both are served, so that a flood of new requests cannot hold up those under way, nor the reverse.
        self._from_client: _Queue = deque()
        self._under_way: _Queue = deque()
        self.taking_turns = False
        """Work that comes now must queue."""
        self._turn_ends = _TURN_SECONDS
        self._turn_began = self._step_began = 0.0

    @property
    def strained(self) -> bool:
        """Its connections should take in little at a time."""
        return self.crowded or (self.taking_turns and self._backlog > 2 * _WOKEN_AT_ONCE)

    @property
    def _backlog(self) -> int:
        return len(self._urgent) + len(self._from_client) + len(self._under_way)

    def run(self, work: Callable[[], object], *, first: bool = False, from_client: bool = False) -> None:
        """Now, or else in its turn. With `first`, that is before anything that waits already."""
        if not self.taking_turns:
            self._run_if_time(work)
        elif first:
            self._urgent.appendleft(self._waker(work))
        else:
            (self._from_client if from_client else self._under_way).append(self._waker(work))

    def create_task(self, start: Callable[[], Coroutine[Any, Any, None]]) -> asyncio.Task[None]:
        """`start` is not called if the task is cancelled before it begins."""
        return self._loop.create_task(self._step_through(start))

    @property
    def turn_is_over(self) -> bool:
        """To be asked during a step."""
        return self.seconds + perf_counter() - self._step_began > self._turn_ends

    async def pause(self) -> None:
        """For a task's loops that may not otherwise wait: gives way if the turn is over."""
        if self.turn_is_over:
            await asyncio.sleep(0)

    def between_turns(self) -> None:
        """For subclasses."""

    def _run_if_time(self, work: Callable[[], object]) -> None:
        if self.seconds > self._turn_ends:
            self._urgent.append(self._waker(work))
            return
        self._step_began = perf_counter()
        try:
            work()
        finally:
            self._charge()

    async def _step_through(self, start: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Does for the coroutine what its task would, and times each step."""
        coroutine = start()
        error: BaseException | None = None
        while True:
            if self.taking_turns:
                error = await self._wait_for_turn(error)
            self._step_began = perf_counter()
            try:
                awaited = coroutine.throw(error) if error else coroutine.send(None)
            except StopIteration:
                return
            finally:
                error = None
                self._charge()
            try:
                await _suspend(awaited)
            except (Exception, asyncio.CancelledError) as raised:
                error = raised

    async def _wait_for_turn(self, error: BaseException | None) -> BaseException | None:
        """A task that is being ended goes first, so that a backlog cannot put off a revocation."""
        enqueue = self._urgent.appendleft if error else self._under_way.append
        while True:
            woken = self._loop.create_future()
            enqueue(partial(_wake, woken))
            enqueue = self._urgent.append
            try:
                await woken
            except asyncio.CancelledError as cancelled:
                error = cancelled.with_traceback(None)  # Or a cycle would keep all that the task holds.
                enqueue = self._urgent.appendleft
            if self.seconds <= self._turn_ends:
                return error

    def _waker(self, work: Callable[[], object]) -> Callable[[], object]:
        return partial(self._loop.call_soon, self._run_if_time, work)

    def _charge(self) -> None:
        now = perf_counter()
        self.seconds += now - self._step_began
        self._contention.note(self, now)
        if self.seconds > self._turn_ends and not self.taking_turns:
            self.taking_turns = True
            self._loop.call_soon(self._end_turn)

    def _end_turn(self) -> None:
        """A busy client rests for as long as it overran, since a step cannot be interrupted.

        Even the shortest rest lets the loop sleep, which the threads that look names up need.
        """
        overrun = self.seconds - self._turn_ends
        without_pause = perf_counter() - self._turn_began < 2 * (_TURN_SECONDS + overrun)
        if overrun > (0 if without_pause else _TURN_SECONDS) and self._contention.is_on():
            self._loop.call_later(min(overrun + 0.001, _LONGEST_REST_SECONDS), self._begin_turn)
        else:
            self._begin_turn()

    def _begin_turn(self) -> None:
        # While it stays on, new work queues behind what is woken now, and so cannot starve that.
        has_more = self.seconds > self._turn_ends or self._backlog > _WOKEN_AT_ONCE
        self.taking_turns = has_more and self._backlog > 0
        self._turn_began = perf_counter()
        self._turn_ends = self.seconds + (_TURN_SECONDS if self._contention.is_on() else _LONE_TURN_SECONDS)
        for number in range(min(self._backlog, _WOKEN_AT_ONCE)):
            # What is under way has several steps to each of a client's.
            usual, other = (
                (self._from_client, self._under_way)
                if number % 4 == 3
                else (self._under_way, self._from_client)
            )
            (self._urgent or usual or other).popleft()()
        if self.taking_turns:
            self._loop.call_soon(self._end_turn)
        self.between_turns()


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


@types.coroutine
def _suspend(awaited: object) -> Generator[object, None, None]:
    yield awaited
