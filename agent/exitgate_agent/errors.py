"""Every way in which a run ends early is an `AgentExit`: a sentence for the person, and an exit status."""

from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class ExitStatus(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    REFUSAL = 3
    LIMIT = 4
    API_ERROR = 5
    INTERRUPTED = 130


class AgentExit(BaseException):
    """Not an `Exception`, because signal handlers raise it through SDKs that catch and wrap those."""

    def __init__(self, message: str, status: ExitStatus = ExitStatus.USAGE) -> None:
        super().__init__(message)
        self.status = status


def missing_extra(package: str | None, extra: str) -> AgentExit:
    return AgentExit(
        f"The package {package} is not installed. Outside the sandbox, install exitgate again, adding "
        f"the extra {extra}. In a clone: uv tool install '.[{extra}]'"
    )


def problems(error: "ValidationError") -> str:
    found = [(".".join(map(str, each["loc"])), each["msg"]) for each in error.errors()[:5]]
    return "; ".join(f"{place}: {what}" if place else what for place, what in found)
