"""All that the live page can change: it answers held requests, and revokes jobs.

None of this waits for the log or its database, so that access can be taken away while those are slow.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from exitgate.approvals import view
from exitgate.approvals.client import AnswerOutcome, ApprovalClient
from exitgate.approvals.queue import Answer, HeldRequest, user_name
from exitgate.errors import UserError
from exitgate.jobs.shared_approvals import AnswererStore
from exitgate.jobs.store.opening import open_shared_store
from exitgate.network.store_address import StoreAddress
from exitgate.state import State

_NOT_ANSWERED = {
    AnswerOutcome.NOT_WAITING: "It no longer waits: it was answered, ran out of time or was withdrawn.",
    AnswerOutcome.NO_GATE: "No gate is running, so the answer did not count.",
    AnswerOutcome.NO_REPLY: "The gate did not answer. If it is only slow, your answer may yet count.",
}


class NotDone(Exception):
    """Its message says why, for the reader of the page."""


class LiveJobs(Protocol):
    """What the page needs of `exitgate.Jobs`."""

    def list(self) -> Sequence[Any]: ...

    def revoke(self, job_id: str) -> bool: ...


class Controls:
    def __init__(self, state: Path, store: StoreAddress | None, jobs: LiveJobs) -> None:
        self._state = state
        self._store = store
        self.jobs = jobs

    def waiting(self, warn: Callable[[str], object]) -> list[HeldRequest]:
        """At the state directory's gates and at the store's, the oldest first."""
        found: dict[str, HeldRequest] = {}
        try:
            found |= {held.id: held for held in ApprovalClient(self._state, warn).waiting()}
            if self._store:
                found |= {held.id: held for held in self._replicas.waiting(warn)}
        except UserError as error:
            warn(f"Held requests cannot be listed: {error}")
        return sorted(found.values(), key=lambda held: held.since)

    def answer(self, request_id: str, *, approve: bool, seconds: float | None) -> str:
        """Says what was done. Raises NotDone, and UserError if the store or its gate is silent."""
        local = ApprovalClient(self._state, len)
        found = local.find(request_id)
        if isinstance(found, HeldRequest):
            held, outcome = found, local.answer(request_id, approve=approve, seconds=seconds, via="ui")
        elif self._store and (shared := self._replicas.find(request_id)):
            counted = self._replicas.settle(request_id, Answer(approve, user_name(), "ui", seconds))
            held, outcome = shared, AnswerOutcome.TAKEN if counted else AnswerOutcome.NOT_WAITING
        elif found is AnswerOutcome.NO_REPLY:
            raise NotDone("The gate did not answer, so your answer was not sent.")
        else:
            raise NotDone(_NOT_ANSWERED[AnswerOutcome.NOT_WAITING if self._store else found])
        if not outcome:
            raise NotDone(_NOT_ANSWERED[outcome])
        span = f"for {view.spell_duration(seconds)}" if seconds else "once"
        return f"{f'Approved {span}' if approve else 'Denied'}: {view.headline(held)}"

    def revoke(self, job_id: str) -> str:
        """Says what was done. Raises NotDone, and UserError if the store is out of reach."""
        if not self.jobs.revoke(job_id):
            raise NotDone("That job no longer lives: it was revoked or has expired.")
        return f"Revoked the job {job_id}."

    @cached_property
    def _replicas(self) -> AnswererStore:
        """On first need, so that the log can be read while the store is down."""
        assert self._store
        with closing(open_shared_store(self._store)) as store:
            store.check_key(State(self._state))
        return AnswererStore(open_shared_store(self._store), State.open(self._state).placeholder_key())
