"""The models' APIs. Only the SDK in use is imported: each takes a second or more."""

import os
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Protocol

import httpx2

from exitgate_agent.errors import AgentExit, missing_extra
from exitgate_agent.protocol import Items, MessageFormat, ModelReply, ToolDefinition
from exitgate_agent.skills import Skill
from exitgate_agent.transcript import Transcript

_CLASS_NAMES = {"anthropic": "AnthropicProvider", "openai": "OpenAIProvider"}


class Provider(MessageFormat, Protocol):
    """`send` and `compact` make one attempt, and raise `ApiFailure`."""

    def tools(self, functions: Sequence[ToolDefinition], skills: Sequence[Skill] | None) -> Items:
        """With `skills`, even none, the provider's native shell replaces ours and lists them."""

    def send(self, transcript: Transcript, on_text: Callable[[str], None]) -> ModelReply: ...

    def compact(self, transcript: Transcript) -> ModelReply:
        """The reply's items replace the whole history. There are none if no summary was made."""


def connect(name: str, *, max_tokens: int, timeout: float) -> Provider:
    variable = f"{name.upper()}_API_KEY"
    if not os.environ.get(variable) and not (name == "anthropic" and os.environ.get("ANTHROPIC_AUTH_TOKEN")):
        raise AgentExit(
            f"{variable} is not set. For the sandbox, make it a secret in the policy: see docs/agent.md."
        )
    # The HTTP client's own complaint would quote the key.
    if not all("!" <= char <= "~" for char in os.environ.get(variable, "")):
        raise AgentExit(f"{variable} holds a space, a line break or another character that no key has.")
    try:
        module = import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        raise missing_extra(error.name, name) from None
    try:
        provider: Provider = getattr(module, _CLASS_NAMES[name])(max_tokens, timeout)
    except (httpx2.InvalidURL, ValueError) as error:
        raise AgentExit(f"{name.upper()}_BASE_URL or a proxy variable is not a valid URL: {error}.") from None
    return provider
