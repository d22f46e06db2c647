"""Lets a command remove its temporary files when it is told to end."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def as_interrupt() -> Iterator[list[int]]:
    """Lists the first SIGTERM or SIGHUP, and raises KeyboardInterrupt. Later ones let the clean-up end."""
    came: list[int] = []

    def handler(number: int, _: object) -> None:
        if not came:
            came.append(number)
            raise KeyboardInterrupt

    # One that is ignored, as under nohup, stays so.
    heeded = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is not signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield came
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def after_cleaning_up() -> Iterator[None]:
    """Such a signal still ends the process, once the block has been left."""
    came: list[int] = []
    try:
        with as_interrupt() as came:
            yield
    finally:
        if came:
            signal.raise_signal(came[0])
