"""Ends a review as soon as it is told to, whatever DuckDB is doing."""

import os
import select
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from exitgate.review import scratch

type Step = Callable[[], object]

_STDERR = 2


def aborted_by_ctrl_c(*steps: Step) -> AbstractContextManager[None]:
    """As click ends any other command."""
    return _ended_by([signal.SIGINT], 1, [*steps, _say_aborted])


def stopped_by_signals(*steps: Step) -> AbstractContextManager[None]:
    return _ended_by(scratch.ENDINGS, 0, steps)


def _say_aborted() -> None:
    """Unless that would wait for a pipe's reader."""
    if select.select([], [_STDERR], [], 0)[1]:
        os.write(_STDERR, b"\nAborted!\n")


@contextmanager
def _ended_by(signals: Sequence[int], code: int, steps: Sequence[Step]) -> Iterator[None]:
    """A thread does it, since a handler would wait for the query."""
    # One that is ignored, as under nohup, stays so.
    heeded = [number for number in signals if signal.getsignal(number) is not signal.SIG_IGN]
    heard, told = socket.socketpair()

    def watch() -> None:
        while number := heard.recv(1):
            if number[0] in heeded:
                for step in (*steps, scratch.remove_all):
                    with suppress(OSError):
                        step()
                os._exit(code)

    told.setblocking(False)
    woken_before = signal.set_wakeup_fd(told.fileno())
    before = {number: signal.signal(number, lambda *_: None) for number in heeded}
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
        signal.set_wakeup_fd(woken_before)
        told.close()
        watcher.join()
        heard.close()
