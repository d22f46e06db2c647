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


BY_CEILING = "Refused by the ceiling"
"""How the `detail` of such a denial starts, by which readers of the log know to suggest no rule for it."""
