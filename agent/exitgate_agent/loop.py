"""The loop: send the history, keep the reply, run its calls, and send their results.

Calls run only from a whole reply that stopped in order to make them, and only once that reply is on disk.
A reply that was refused or cut short is paid for and dropped, so the history can always be sent again.
"""

from collections.abc import Callable
from dataclasses import dataclass

from exitgate_agent.console import Console
from exitgate_agent.cost import BuiltInPrice, Price, Usage
from exitgate_agent.errors import AgentExit, ExitStatus
from exitgate_agent.failures import retrying
from exitgate_agent.protocol import ModelReply, StopReason, ToolCall, ToolResult
from exitgate_agent.providers import Provider
from exitgate_agent.signals import time_limit
from exitgate_agent.tools.box import Toolbox
from exitgate_agent.transcript import Message, Transcript

MAX_PAUSES = 5
UNANSWERED = ToolResult(
    "This call was interrupted. It may have run in full, in part or not at all.", is_error=True
)
DROPPED = {
    StopReason.REFUSAL: (ExitStatus.REFUSAL, "The model refused ({})."),
    StopReason.CUT_SHORT: (
        ExitStatus.LIMIT,
        "The reply was cut short ({}), so none of it ran. See --max-tokens, /compact.",
    ),
    StopReason.UNKNOWN: (
        ExitStatus.API_ERROR,
        "The reply stopped for an unknown reason ({}), so none of it ran.",
    ),
}


@dataclass
class TurnLimits:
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
    limits: TurnLimits
    price: Price | BuiltInPrice | None

    def __post_init__(self) -> None:
        self._spent = self.price.of_many(self.transcript.usage) if self.price else 0.0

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
            if reply.stop_reason in DROPPED:
                status, sentence = DROPPED[reply.stop_reason]
                self.transcript.save()
                raise AgentExit(sentence.format(reply.why), status)
            calls = self.provider.calls(reply.items)
            done = reply.stop_reason is StopReason.DONE or (
                reply.stop_reason is StopReason.CALLS and not calls
            )
            self.transcript.context_tokens = reply.usage.total
            self.transcript.add("assistant", reply.items, finished=done)
            if done:
                return reply.text
            self._run(calls if reply.stop_reason is StopReason.CALLS else [])
            pauses = pauses + 1 if reply.stop_reason is StopReason.PAUSE else 0
            if pauses > MAX_PAUSES:
                raise AgentExit(f"The model paused {pauses} times in a row.", ExitStatus.LIMIT)
        raise AgentExit(f"Stopped at the limit of {self.limits.steps} steps (--max-steps).", ExitStatus.LIMIT)

    def _run(self, calls: list[ToolCall]) -> None:
        results: dict[ToolCall, ToolResult] = {}
        try:
            self.toolbox.run(calls, results)
        finally:
            self._answer_open_calls(results)

    def _answer_open_calls(self, results: dict[ToolCall, ToolResult]) -> None:
        calls = self.transcript.open_calls(self.provider)
        if calls:
            answers = [(call, results.get(call, UNANSWERED)) for call in calls]
            self.transcript.add("results", self.provider.results(answers), finished=self.transcript.finished)

    def _request(self, attempt: Callable[[], ModelReply]) -> ModelReply:
        self._answer_open_calls({})  # Which checks the shape of the whole history.
        spent, most = self._spent, self.limits.cost
        if most is not None and spent >= most:
            raise AgentExit(
                f"Stopped at ${spent:.4f}, with a limit of ${most:g} (--max-cost).", ExitStatus.LIMIT
            )
        reply = retrying(attempt, self.console.note)
        self.transcript.usage += reply.usage
        self._spent = round(spent + (self._cost(reply.usage) or 0), 12)
        self.report_usage(reply.usage)
        return reply

    def compact(self) -> None:
        reply = self._request(lambda: self.provider.compact(self.transcript))
        self.transcript.save()
        if not reply.items:
            raise AgentExit(
                "The provider made no summary, so the history is unchanged.", ExitStatus.API_ERROR
            )
        self.console.note(f"Compacted. The full history stays in {self.transcript.path}.")
        self.transcript.branch(
            [Message(role="summary", items=reply.items)], finished=self.transcript.finished
        )

    def _compact_if_due(self) -> None:
        if not 0 < self.limits.compact_at <= self.transcript.context_tokens:
            return
        try:
            self.compact()
        except AgentExit as stop:
            if stop.status is not ExitStatus.API_ERROR:
                raise
            self.limits.compact_at = 0
            self.console.note(f"{stop} Going on without compaction.")

    def report_usage(self, step: Usage | None = None) -> None:
        last = step.model_dump() | {"cost": self._cost(step)} if step else None
        total = self.transcript.usage.model_dump() | {"cost": self._spent if self.price else None}
        self.console.emit("usage", step=last, total=total)

    def _cost(self, usage: Usage) -> float | None:
        return self.price.of(usage) if self.price else None

    def _show(self, text: str) -> None:
        self.console.emit("text", text=text)
