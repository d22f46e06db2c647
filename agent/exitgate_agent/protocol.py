"""What the loop, the providers and the tools say to each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Protocol

from exitgate_agent.cost import Usage

if TYPE_CHECKING:
    from exitgate_agent.skills import Skill
    from exitgate_agent.transcript import Transcript

# Content blocks or items in a provider's own format. Only that provider looks inside them.
Items = list[dict[str, Any]]


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str  # JSON, if the model got it right.
    native: bool = False  # A call to the provider's own shell tool, which has its own form of answer.


@dataclass(frozen=True)
class Output:
    stdout: str
    stderr: str
    exit_code: int | None  # None after a time-out, or while the command runs.


@dataclass(frozen=True)
class Result:
    text: str
    is_error: bool = False
    outputs: Sequence[Output] = ()


class Ending(Enum):
    CALLS = auto()
    PAUSE = auto()
    DONE = auto()
    CUT_SHORT = auto()
    REFUSAL = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Reply:
    ending: Ending
    items: Items
    usage: Usage
    text: str = ""
    why: str = ""  # The provider's words for the ending.


@dataclass(frozen=True)
class Function:
    name: str
    description: str
    schema: dict[str, Any]


class Provider(Protocol):
    """`send` and `compact` make one attempt, and raise `ApiFailure`."""

    def tools(self, functions: Sequence[Function], skills: Sequence["Skill"] | None) -> Items:
        """With `skills`, even none, the provider's native shell replaces ours and lists them."""

    def prompt(self, text: str) -> Items: ...

    def prompt_text(self, items: Items) -> str: ...

    def calls(self, items: Items) -> list[Call]: ...

    def results(self, answers: Sequence[tuple[Call, Result]]) -> Items: ...

    def answered(self, items: Items) -> list[str]: ...

    def send(self, transcript: "Transcript", on_text: Callable[[str], None]) -> Reply: ...

    def compact(self, transcript: "Transcript") -> Reply:
        """The reply's items replace the whole history. There are none if no summary was made."""
