"""Records' fields as text for people. Whatever a field holds, the text is safe to print."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from exitgate.audit.records import Record, forwarded
from exitgate.terminal import escape_terminal

REPEATS_WARNING = "Some records are in the log more than once, so the counts may be too high."
FINDING_OUTCOMES = ("left", "redacted", "refused")
"""The worst comes first."""
OUTCOME_BY_ACTION: dict[object, str] = {"redact": "redacted", "deny": "refused"}
_DEFAULT_PORTS = (("http", 80), ("https", 443))


def word(value: object) -> str:
    """A field with no spaces left in it, so that it cannot pose as the fields that follow."""
    return "-" if value is None else escape_terminal(str(value)).replace(" ", r"\x20")


def words(values: object) -> list[str]:
    return [word(value) for value in values] if isinstance(values, list) else []


def escaped_lines(text: str) -> list[str]:
    return [escape_terminal(line) for line in text.rstrip("\n").split("\n")]


def origin(request: Record) -> str:
    scheme, host, port = request.get("scheme"), request.get("host"), request.get("port")
    if host is None:
        return ""
    text = f"[{host}]" if ":" in str(host) else str(host)
    if port is not None and (scheme, port) not in _DEFAULT_PORTS:
        text += f":{port}"
    return word(f"{scheme}://{text}" if scheme else text)


def url(request: Record, *, query: bool = True) -> str:
    path = word(request.get("path") or "")
    # A target such as `*` or `@host` must not read as part of the host's name.
    text = origin(request) + (path if path[:1] in "/" else f"({path})")
    keys = words(request.get("query_keys")) if query else []
    if keys:
        text += "?" + "&".join(keys)
    return (text or "-") + ("..." if request.get("truncated") else "")


def moment(time: object) -> str:
    """A record's time, to the second."""
    whole, dot, fraction = word(time).partition(".")
    return whole + fraction.lstrip("0123456789") if dot else whole


def verdict(request: Record) -> str:
    said = word(request.get("verdict"))
    return "would-deny" if said == "deny" and forwarded(request) else said


def size(value: object) -> str:
    if not isinstance(value, int) or not 0 <= value < 10**18:
        return word(value)
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if value >= scale:
            return f"{value / scale:.1f}{unit}"
    return f"{value}B"


def duration(milliseconds: object) -> str:
    if not isinstance(milliseconds, int | float) or not 0 <= milliseconds < 10**18:
        return word(milliseconds)
    return f"{milliseconds:.0f}ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f}s"


def denials(number: int, quiet: int) -> str:
    """`quiet` is how many of them were."""
    if not quiet:
        return f"{number:,} denied"
    return f"{number:,} denied ({'all' if quiet == number else f'{quiet:,}'} quiet)"


def total_cost(costs: Iterable[float | Decimal]) -> Decimal:
    """The sum of the numbers as the log spells them, with no rounding error."""
    return sum((Decimal(str(cost)) for cost in costs), Decimal(0))


def dollars(amount: float | Decimal, places: int = 2) -> str:
    """With at least so many decimal places, and all that the gate counts."""
    whole, _, fraction = f"{Decimal(str(amount)):,.9f}".partition(".")
    return f"${whole}.{fraction.rstrip('0').ljust(places, '0')}"


def cost_caveats(estimated: int, unpriced: int, unfinished: int) -> str:
    calls = {"estimated": estimated, "with no price": unpriced, "with no end in the log": unfinished}
    return ", ".join(f"{number:,} {label}" for label, number in calls.items() if number)


def finding_outcome(finding: Mapping[str, object], request: Record | None) -> str:
    """What became of a found key. A request that was denied for any reason sent nothing."""
    # A refused WebSocket message's record also has the findings of the earlier ones, which were sent.
    if request and not forwarded(request) and not request.get("message_of"):
        return "refused"
    return OUTCOME_BY_ACTION.get(finding.get("action"), "left")
