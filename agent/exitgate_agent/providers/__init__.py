"""Only the SDK in use is imported: each takes a second or more."""

import os
from importlib import import_module

import httpx2

from exitgate_agent.errors import Stop, missing_extra
from exitgate_agent.protocol import Provider

DEFAULT_MODELS = {"anthropic": "claude-opus-5-5", "openai": "gpt-6.2-sol"}


def connect(name: str, *, max_tokens: int, timeout: float) -> Provider:
    variable = f"{name.upper()}_API_KEY"
    if not os.environ.get(variable) and not (name == "anthropic" and os.environ.get("ANTHROPIC_AUTH_TOKEN")):
        raise Stop(
            f"{variable} is not set. For the sandbox, make it a secret in the policy: see docs/agent.md."
        )
    # The HTTP client's own complaint would quote the key.
    if not all("!" <= char <= "~" for char in os.environ.get(variable, "")):
        raise Stop(f"{variable} holds a space, a line break or another character that no key has.")
    try:
        module = import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        raise missing_extra(error.name, name) from None
    try:
        provider: Provider = module.Api(max_tokens, timeout)
    except (httpx2.InvalidURL, ValueError) as error:
        raise Stop(f"{name.upper()}_BASE_URL or a proxy variable is not a valid URL: {error}.") from None
    return provider
