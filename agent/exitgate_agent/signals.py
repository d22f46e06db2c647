"""Signals and the time limit arrive as exceptions in the main thread, wherever it waits."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from exitgate_agent.errors import Exit, Stop


@contextmanager
def raising(stop: Stop, *signals: signal.Signals) -> Iterator[None]:
    def handler(*_: object) -> None:
        raise stop

    # A signal that is ignored, as under nohup, stays so.
    heeded = [number for number in signals if signal.getsignal(number) is not signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """No time-out of an SDK's is a deadline: a stream that trickles would outlast it."""
    if seconds is None:
        yield
        return
    with raising(Stop(f"Stopped at the limit of {seconds:g} s (--max-time).", Exit.LIMIT), signal.SIGALRM):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
