"""Where held requests wait. Any thread may look and answer; each request is settled exactly once."""

import os
import pwd
import threading
from collections.abc import Callable
from dataclasses import dataclass

MAX_GRANT_SECONDS = 24 * 3600


@dataclass(frozen=True, slots=True)
class HeldRequest:
    """Its text is the sandbox's own, less secrets and placeholders. Whoever shows it must keep it inert."""

    id: str
    client: str | None
    method: str
    url: str
    service: str | None
    secrets: list[str]
    operations: list[str]
    """What it does inside git, GraphQL or MCP, and the methods that override its own."""
    why: str
    headers: list[str]
    body: str
    """How the body starts. Bytes that are not UTF-8 are written as escapes."""
    body_bytes: int
    body_whole: bool
    body_sha256: str | None
    since: float
    until: float
    """In Unix seconds, like `since`. Then it is denied."""
    job: str | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    approve: bool
    by: str
    via: str
    seconds: float | None = None
    """For how long requests like this one pass as well."""


def user_name(uid: int | None = None) -> str:
    uid = os.getuid() if uid is None else uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


@dataclass(slots=True)
class PendingApproval:
    held: HeldRequest
    wake: Callable[[], object]
    """Called in the thread that answered."""
    answer: Answer | None = None


class ApprovalQueue:
    def __init__(self) -> None:
        self.attended = False
        """A prompt shows what waits here, so nobody need be told in another way."""
        self._pending: dict[str, PendingApproval] = {}
        self._lock = threading.Lock()

    def add(self, pending: PendingApproval) -> None:
        with self._lock:
            self._pending[pending.held.id] = pending

    def waiting(self) -> list[HeldRequest]:
        """The oldest first."""
        with self._lock:
            return [pending.held for pending in self._pending.values()]

    def settle(self, request_id: str, answer: Answer | None) -> bool:
        """None takes the request away unanswered. False if it was no longer waiting."""
        with self._lock:
            if (pending := self._pending.pop(request_id, None)) is None:
                return False
            pending.answer = answer
            pending.wake()
        return True
