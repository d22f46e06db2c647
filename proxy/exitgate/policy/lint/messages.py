"""What `check` reports of a policy that loads: failed tests and warnings."""

from pathlib import Path
from typing import Literal, NamedTuple

from exitgate.policy import presets
from exitgate.policy.model import Service
from exitgate.policy.rules import Rule
from exitgate.terminal import escape_terminal


class LintMessage(NamedTuple):
    file: Path | None
    line: int
    message: str
    level: Literal["warning", "error"] = "warning"
    details: tuple[str, ...] = ()
    fails_strict: bool = True

    def __str__(self) -> str:
        lines = [f"{file_and_line(self.file, self.line)}: {self.level}: {self.message}"]
        return "\n".join(map(escape_terminal, [*lines, *(f"    {detail}" for detail in self.details)]))


def warning(about: Service | Rule, message: str) -> LintMessage:
    return LintMessage(about.file, about.line, message)


def file_and_line(file: Path | None, line: int) -> str:
    return f"{label(file)}:{line}" if file else "--allow"


def label(file: Path) -> str:
    """A preset by its name, and any other file as an editor started here would find it."""
    if file.parent == presets.directory():
        return file.name
    return str(file).removeprefix(f"{Path.cwd()}/")
