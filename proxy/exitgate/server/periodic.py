"""The gate's background work. A step that fails is reported, and the next one still runs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from exitgate import faults
from exitgate.audit.writer import AuditLog, AuditUnavailable
from exitgate.terminal import warn


@contextmanager
def every(seconds: float, step: Callable[[], Awaitable[None] | None]) -> Iterator[None]:
    async def repeat() -> None:
        last_fault = None
        while True:
            await asyncio.sleep(seconds)
            try:
                if waiting := step():
                    await waiting
                last_fault = None
            except Exception as error:
                if type(error) is not last_fault:  # A lasting fault would flood standard error.
                    faults.report(error)
                last_fault = type(error)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()


class LogSealer:
    def __init__(self, audit: AuditLog) -> None:
        self._audit = audit
        self._told: str | None = None

    def seal(self) -> None:
        with suppress(AuditUnavailable):
            self._audit.write_backlog()
            self._audit.seal()
        failure = self._audit.failure
        if failure != self._told:
            self._told = failure
            warn(
                f"{failure}. Requests are refused until it can."
                if failure
                else "the audit log is written again."
            )
