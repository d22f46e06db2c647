"""Caps on cost, as people write them. Money is kept in billionths of a US dollar, so that sums are exact."""

import re

DOLLAR = 10**9
MAX_COST = 1_000_000 * DOLLAR
"""Redis's scripts count in doubles, which are exact up to nine times this."""


def parse_cost(text: str) -> int:
    """Raises ValueError with the fix."""
    match = re.fullmatch(r"\$?(?=\.?[0-9])([0-9]{0,30})(?:\.([0-9]{1,9}))?", text.strip())
    if match is None:
        raise ValueError("write US dollars, 0 or more, as in 5 or 0.25, with no comma and up to 9 decimals")
    whole, fraction = match.groups("")
    cost = int(whole + fraction.ljust(9, "0"))
    if cost > MAX_COST:
        raise ValueError(f"a cap is at most {spell_cost(MAX_COST)}")
    return cost


def spell_cost(cost: int) -> str:
    """Exactly, and with cents at least."""
    whole, fraction = divmod(cost, DOLLAR)
    return f"${whole:,}." + f"{fraction:09}".rstrip("0").ljust(2, "0")
