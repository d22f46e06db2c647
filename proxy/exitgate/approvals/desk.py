"""Where held requests wait. Any thread may look and answer; each request is settled exactly once."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from exitgate.approvals.held import Answer, Held


@dataclass(slots=True)
class Ticket:
    held: Held
    wake: Callable[[], object]
    """Called in the thread that answered."""
    answer: Answer | None = None


class Desk:
    def __init__(self) -> None:
        self.attended = False
        """A prompt shows what waits here, so nobody need be told in another way."""
        self._tickets: dict[str, Ticket] = {}
        self._lock = threading.Lock()

    def add(self, ticket: Ticket) -> None:
        with self._lock:
            self._tickets[ticket.held.id] = ticket

    def waiting(self) -> list[Held]:
        """The oldest first."""
        with self._lock:
            return [ticket.held for ticket in self._tickets.values()]

    def settle(self, request_id: str, answer: Answer | None) -> bool:
        """None takes the request away unanswered. False if it was no longer waiting."""
        with self._lock:
            if (ticket := self._tickets.pop(request_id, None)) is None:
                return False
            ticket.answer = answer
            ticket.wake()
        return True
