"""Quoting what a person wrote in a message, and offering the closest spelling."""

from collections.abc import Iterable


def quote(text: str) -> str:
    return repr(text[:60]) + ("..." if len(text) > 60 else "")


def nearest(word: str, choices: Iterable[str]) -> str:
    """The end of a message that offers the closest spelling, or nothing."""
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:100].lower(), by_lower, n=1)
    return f"; did you mean {quote(by_lower[close[0]])}?" if close else ""


NO_SERVICE, NO_RULE = "No service in the policy", "No rule of service"
"""How the `detail` starts if a request was denied only for want of a service, or of a rule."""
NEEDS_POLICY = "Which lines would allow it depends on the rest of the policy."
"""How such a `detail` ends, unless a reader of the log can make the gate's lines from the record alone."""
BY_CEILING = "Refused by the ceiling"
"""How the `detail` of such a denial starts, by which readers of the log know to suggest no rule for it."""
