"""The calls of one reply. Each gets a result, whatever happens to it or to the others."""

import re
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Protocol

from pydantic import ValidationError

from exitgate_agent.console import Console
from exitgate_agent.errors import problems
from exitgate_agent.protocol import Call, Function, Result
from exitgate_agent.signals import WAKE_SECONDS, deferred
from exitgate_agent.tools import confirm
from exitgate_agent.tools.process import Watcher
from exitgate_agent.tools.shell import Context, Job, NativeShell, Shell

TOOLS: dict[str, type[Shell | Job]] = {"shell": Shell, "job": Job}
MAX_CONCURRENT = 16
DECLINED = Result(
    "The user declined to run this command. Do not get the same effect in another way. "
    "Go on without it, or say what you need.",
    is_error=True,
)


class Action(Protocol):
    """A call whose arguments have been checked."""

    def script(self) -> list[str]:
        """The commands that it would start."""

    def run(self, context: Context, watcher: Watcher) -> Result: ...


def functions() -> list[Function]:
    return [
        Function(name, " ".join(str(tool.__doc__).split()), _schema(tool)) for name, tool in TOOLS.items()
    ]


def _schema(tool: type[Shell | Job]) -> dict[str, Any]:
    """Pydantic's schema, without the titles and nulls that some local servers cannot take."""
    schema = tool.model_json_schema()
    properties = {
        name: {key: value for key, value in field.get("anyOf", [field])[0].items() if key in ("type", "enum")}
        | {"description": field["description"]}
        for name, field in schema["properties"].items()
    }
    return {key: schema[key] for key in ("type", "required", "additionalProperties")} | {
        "properties": properties
    }


class Toolbox:
    def __init__(self, console: Console, rules: Sequence[re.Pattern[str]], timeout: float) -> None:
        self._console, self._rules, self._context = console, rules, Context(timeout)

    def run(self, calls: Sequence[Call], results: dict[Call, Result]) -> None:
        """Fills in `results` as they come, so that an interruption keeps those that there are."""
        self._context.processes.reopen()
        # Every question comes first, so that no output scrolls it away.
        actions = [(call, self._admit(call)) for call in calls]
        with ThreadPoolExecutor(MAX_CONCURRENT) as pool:
            try:
                with deferred() as signals:
                    _await([pool.submit(self._finish, *each, results) for each in actions], signals)
            except BaseException:
                self.halt()
                raise

    def halt(self) -> None:
        self._context.processes.halt()

    def _admit(self, call: Call) -> Action | Result:
        action = _parse(call)
        commands = [] if isinstance(action, Result) else action.script()
        self._console.emit("call", id=call.id, name=call.name, arguments=call.arguments, commands=commands)
        if confirm.needed(commands, self._rules) and not self._console.confirm(call.id):
            return DECLINED
        return action

    def _finish(self, call: Call, action: Action | Result, results: dict[Call, Result]) -> None:
        def watcher(stream: str, text: str) -> None:
            self._console.emit("output", id=call.id, stream=stream, text=text)

        try:
            result = action if isinstance(action, Result) else action.run(self._context, watcher)
        except (OSError, ValueError) as error:
            result = Result(f"The command could not start: {error}.", is_error=True)
        results[call] = result
        self._console.emit("result", id=call.id, is_error=result.is_error, text=result.text)


def _await(futures: list[Future[None]], signals: list[int]) -> None:
    """Until all are done, one has failed or a signal has come."""
    while futures and not signals:
        done, waiting = wait(futures, WAKE_SECONDS)
        for future in done:
            future.result()
        futures = list(waiting)


def _parse(call: Call) -> Action | Result:
    if not (tool := NativeShell if call.native else TOOLS.get(call.name)):
        return Result(f"There is no tool {call.name!r}. The tools are: {', '.join(TOOLS)}.", is_error=True)
    try:
        return tool.model_validate_json(call.arguments)
    except ValidationError as error:
        return Result(f"Nothing ran, because the arguments are not valid: {problems(error)}.", is_error=True)
