"""Approvals that hold for a time. They cover a request that differs only in its headers and its body."""

import time
from collections.abc import Callable, Hashable
from dataclasses import replace

from exitgate.policy.request import Request


def likeness(request: Request, secrets: tuple[str, ...]) -> Hashable:
    """Client, method, whole URL, overrides, operations and secrets."""
    return replace(request, time=None), secrets


class Grants:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        """The clock is the wall's, since a monotonic one stands still while a laptop sleeps."""
        self._clock = clock
        self._granted: dict[Hashable, tuple[str, float]] = {}

    def add(self, like: Hashable, approval: str, seconds: float) -> None:
        now = self._clock()
        self._granted = {key: grant for key, grant in self._granted.items() if grant[1] > now}
        self._granted[like] = approval, now + seconds

    def covering(self, like: Hashable) -> str | None:
        """The id of the approval, if one still holds."""
        approval, until = self._granted.get(like, (None, 0))
        return approval if self._clock() < until else None

    def clear(self) -> None:
        self._granted.clear()
