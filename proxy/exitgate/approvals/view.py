"""A held request as lines for a terminal. Each is inert, and whatever is left out is said to be."""

import math
import textwrap
import time
from dataclasses import dataclass

from exitgate.approvals.client import AnswerOutcome
from exitgate.approvals.queue import MAX_GRANT_SECONDS, HeldRequest
from exitgate.policy import quantities
from exitgate.terminal import escape_terminal

_LABEL = 10
_UNANSWERED = {
    AnswerOutcome.NOT_WAITING: (
        "No request {} is waiting: it was answered, its time ran out or its client left."
    ),
    AnswerOutcome.NO_GATE: "No request {} is waiting: no gate that holds requests is running.",
    AnswerOutcome.NO_REPLY: "A gate did not answer, so request {} may still be waiting there.",
}


@dataclass(frozen=True, slots=True)
class ScreenSpace:
    """How much of a request is shown. The sandbox's text is wrapped here, so it cannot pose as a label."""

    columns: int
    body_lines: int | None = None
    field_lines: int | None = None


def headline(held: HeldRequest, chars: int = 200) -> str:
    line = escape_terminal(f"{held.method} {held.url}")
    return line if len(line) <= chars else f"{line[:chars]}... ({len(line) - chars:,} more characters)"


def describe(held: HeldRequest, space: ScreenSpace, *, headers: bool = False) -> list[str]:
    """What matters most comes last, where a small screen still shows it."""
    fields = [
        *(("header", header) for header in (held.headers if headers else ())),
        ("client", held.client or ""),
        ("job", held.job or ""),
        ("secrets", ", ".join(held.secrets) or "none"),
        ("does", ", ".join(held.operations)),
        ("request", f"{held.method} {held.url}"),
    ]
    why = textwrap.wrap(
        escape_terminal(held.why), max(space.columns - _LABEL - 1, 20), max_lines=space.field_lines
    )
    lines = [*_field("why", why), *_body(held, space)]
    for label, text in fields:
        lines += _field(label, _wrapped([text], space.columns, space.field_lines)) if text else []
    return lines


def unanswered(outcome: AnswerOutcome, request_id: str) -> str:
    return _UNANSWERED[outcome].format(escape_terminal(request_id))


def seconds_left(held: HeldRequest) -> int:
    return max(0, math.ceil(held.until - time.time()))


def _body(held: HeldRequest, space: ScreenSpace) -> list[str]:
    if not held.body_bytes:
        return []
    text = _wrapped(held.body.removesuffix("\n").split("\n"), space.columns - 2, space.body_lines, "| ")
    size = f"{held.body_bytes:,} bytes" + ("" if held.body_whole else ", of which this is only the start")
    return _field("body", [size, *text])


def _wrapped(texts: list[str], columns: int, most: int | None, mark: str = "") -> list[str]:
    rows = [row for text in texts for row in _rows(escape_terminal(text), max(columns - _LABEL - 1, 20))]
    shown, rest = rows[:most], rows[len(rows[:most]) :]
    cut = [f"... and {sum(map(len, rest)):,} more characters"] if rest else []
    return [mark + row for row in shown] + cut


def _rows(text: str, width: int) -> list[str]:
    # Beyond ASCII, a character may be two cells wide.
    step = width if text.isascii() else width // 2
    return [text[start : start + step] for start in range(0, len(text), step)] or [""]


def _field(label: str, rows: list[str]) -> list[str]:
    return [f"  {label if number == 0 else '':<{_LABEL - 2}}{row}" for number, row in enumerate(rows)]


def parse_duration(text: str) -> float:
    return quantities.parse_duration(text, MAX_GRANT_SECONDS)


def spell_duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds % size == 0:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:g} s"
