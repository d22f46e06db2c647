"""How long an approval holds, as a person types it."""

import re

from exitgate.approvals.held import MAX_GRANT_SECONDS

_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|)", re.I)
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


def parse_duration(text: str) -> float:
    match = _DURATION.fullmatch(text.strip())
    seconds = float(match[1]) * _SECONDS[match[2][:1].lower()] if match else 0
    if not 0 < seconds <= MAX_GRANT_SECONDS:
        raise ValueError(f"write a time such as 90s, 10m or 2h, of at most {MAX_GRANT_SECONDS // 3600}h")
    return seconds


def spell_duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds % size == 0:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:g} s"
