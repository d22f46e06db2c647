"""The loop: send the history, keep the reply, run its calls, and send their results.

Calls run only from a whole reply that stopped in order to make them, and only once that reply is on disk.
A reply that was refused or cut short is paid for and dropped, so the history can always be sent again.
"""

from collections.abc import Callable
from dataclasses import dataclass

from exitgate_agent.console import Console
from exitgate_agent.cost import Price, Usage
from exitgate_agent.errors import Exit, Stop
from exitgate_agent.failures import retrying
from exitgate_agent.protocol import Call, Ending, Provider, Reply, Result
from exitgate_agent.signals import time_limit
from exitgate_agent.tools.box import Toolbox
from exitgate_agent.transcript import Message, Transcript

MAX_PAUSES = 5
UNANSWERED = Result(
    "This call was interrupted. It may have run in full, in part or not at all.", is_error=True
)
DROPPED = {
    Ending.REFUSAL: (Exit.REFUSAL, "The model refused ({})."),
    Ending.CUT_SHORT: (
        Exit.LIMIT,
        "The reply was cut short ({}), so none of it ran. See --max-tokens, /compact.",
    ),
    Ending.UNKNOWN: (Exit.API_ERROR, "The reply stopped for an unknown reason ({}), so none of it ran."),
}


@dataclass
class Limits:
    steps: int
    cost: float | None
    seconds: float | None
    compact_at: int


@dataclass
class Agent:
    provider: Provider
    toolbox: Toolbox
    transcript: Transcript
    console: Console
    limits: Limits
    price: Price | None

    def turn(self, prompt: str | None) -> None:
        """Works until the model answers. With no prompt, goes on from where the history ends."""
        with time_limit(self.limits.seconds):
            self._answer_open_calls({})
            if prompt is not None:
                self._compact_if_due()
                self.transcript.add("user", self.provider.prompt(prompt))
            self.console.emit("answer", text=self._steps())

    def _steps(self) -> str:
        pauses = 0
        for _ in range(self.limits.steps):
            if self.transcript.messages[-1].role == "results":
                self._compact_if_due()
            reply = self._request(lambda: self.provider.send(self.transcript, self._show))
            if reply.ending in DROPPED:
                status, sentence = DROPPED[reply.ending]
                self.transcript.save()
                raise Stop(sentence.format(reply.why), status)
            calls = self.provider.calls(reply.items)
            done = reply.ending is Ending.DONE or (reply.ending is Ending.CALLS and not calls)
            self.transcript.context_tokens = reply.usage.total
            self.transcript.add("assistant", reply.items, finished=done)
            if done:
                return reply.text
            self._run(calls if reply.ending is Ending.CALLS else [])
            if (pauses := pauses + 1 if reply.ending is Ending.PAUSE else 0) > MAX_PAUSES:
                raise Stop(f"The model paused {pauses} times in a row.", Exit.LIMIT)
        raise Stop(f"Stopped at the limit of {self.limits.steps} steps (--max-steps).", Exit.LIMIT)

    def _run(self, calls: list[Call]) -> None:
        results: dict[Call, Result] = {}
        try:
            self.toolbox.run(calls, results)
        finally:
            self._answer_open_calls(results)

    def _answer_open_calls(self, results: dict[Call, Result]) -> None:
        if calls := self.transcript.open_calls(self.provider):
            answers = [(call, results.get(call, UNANSWERED)) for call in calls]
            self.transcript.add("results", self.provider.results(answers), finished=self.transcript.finished)

    def _request(self, attempt: Callable[[], Reply]) -> Reply:
        self._answer_open_calls({})  # Which checks the shape of the whole history.
        spent, most = self._cost(self.transcript.usage) or 0, self.limits.cost
        if most is not None and spent >= most:
            raise Stop(f"Stopped at ${spent:.4f}, with a limit of ${most:g} (--max-cost).", Exit.LIMIT)
        reply = retrying(attempt, self.console.note)
        self.transcript.usage += reply.usage
        self.report_usage(reply.usage)
        return reply

    def compact(self) -> None:
        reply = self._request(lambda: self.provider.compact(self.transcript))
        self.transcript.save()
        if not reply.items:
            raise Stop("The provider made no summary, so the history is unchanged.", Exit.API_ERROR)
        self.console.note(f"Compacted. The full history stays in {self.transcript.path}.")
        self.transcript.branch(
            [Message(role="summary", items=reply.items)], finished=self.transcript.finished
        )

    def _compact_if_due(self) -> None:
        if not 0 < self.limits.compact_at <= self.transcript.context_tokens:
            return
        try:
            self.compact()
        except Stop as stop:
            if stop.status is not Exit.API_ERROR:
                raise
            self.limits.compact_at = 0
            self.console.note(f"{stop} Going on without compaction.")

    def report_usage(self, step: Usage | None = None) -> None:
        def priced(usage: Usage) -> dict[str, float | None]:
            return usage.model_dump() | {"cost": self._cost(usage)}

        self.console.emit("usage", step=priced(step) if step else None, total=priced(self.transcript.usage))

    def _cost(self, usage: Usage) -> float | None:
        return self.price.of(usage) if self.price else None

    def _show(self, text: str) -> None:
        self.console.emit("text", text=text)
