"""The stage that holds a request for a person."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from exitgate.gate.attempt import Attempt
from exitgate.gate.setup import Setup
from exitgate.policy import advice
from exitgate.reasons import Reason, Refusal


class Approver:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        yield

    async def approve(self, attempt: Attempt) -> None:
        assert attempt.request and attempt.decision
        why = advice.why(attempt.request, attempt.decision)
        raise Refusal(Reason.APPROVAL_DENIED, f"{why} Nobody can be asked.")

    def forget_grants(self) -> None:
        """The policy has changed."""
