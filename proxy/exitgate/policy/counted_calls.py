"""Which requests are model calls, whose cost is counted."""

from exitgate.policy.decision import Decision
from exitgate.policy.readings import readings
from exitgate.policy.request import PolicyRequest

_OPENAI_PATHS = frozenset(("/v1/completions", "/v1/embeddings"))
"""These are billed, and the released presets allow them by plain rules."""


def is_model_call(request: PolicyRequest, decision: Decision) -> bool:
    """A call on a `model` rule's path is one, whichever rule allows it."""
    if "POST" not in request.methods or request.method == "WS":
        return False
    if "model" in decision.unread or request.model_terms:
        return True
    return request.target.host == "api.openai.com" and not _OPENAI_PATHS.isdisjoint(
        readings(request.path) or ()
    )
