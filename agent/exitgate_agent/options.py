"""The command line's settings, parsed once."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_MODELS = {"anthropic": "claude-opus-5-5", "openai": "gpt-6.2-sol"}


@dataclass(frozen=True)
class AgentOptions:
    task: str | None
    provider: str | None
    model: str | None
    shell_function: bool
    resume: bool
    resume_from: Path | None
    inputs: tuple[Path, ...]
    skills: tuple[str, ...]
    skill_source: str | None
    confirm: tuple[str, ...]
    default_confirm: bool
    max_steps: int
    max_cost: float | None
    max_time: float | None
    max_tokens: int
    prices: Path | None
    compact_at: int
    tool_timeout: float
    request_timeout: float
