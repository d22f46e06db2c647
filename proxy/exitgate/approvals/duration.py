"""How long an approval holds, as a person types it."""

from exitgate.approvals.held import MAX_GRANT_SECONDS
from exitgate.policy import quantities


def parse_duration(text: str) -> float:
    return quantities.parse_duration(text, MAX_GRANT_SECONDS)


def spell_duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds % size == 0:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:g} s"
