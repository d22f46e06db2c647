"""One readable line for an exchange."""

from collections.abc import Iterator

import click

from exitgate.audit.records import Record, expects_response
from exitgate.audit.requests import LoggedExchange
from exitgate.review.wording import (
    dollars,
    duration,
    finding_outcome,
    moment,
    size,
    url,
    verdict,
    word,
    words,
)
from exitgate.terminal import escape_terminal

_COLOURS = {"allow": "green", "deny": "red", "would-deny": "yellow"}
_TOKENS = {
    "input_tokens": "in",
    "output_tokens": "out",
    "cache_read_tokens": "cache_read",
    "cache_write_tokens": "cache_write",
}


def line(exchange: LoggedExchange, *, colour: bool = False) -> str:
    request, response = exchange.request, exchange.response
    first = request or response or {}
    said = verdict(request) if request else "response"
    label = click.style(said, fg=_COLOURS.get(said)) if colour else said
    parts = [moment(first.get("time")), label + " " * (5 - len(said))]
    if request:
        parts.append(f"{word(request.get('method')):4} {url(request)}")
    if response:
        parts.append(_outcome(response))
    elif exchange.status():
        parts.append(word(exchange.status()))
    elif request and expects_response(request):
        parts.append("no response logged")
    parts.append(" ".join(_notes(request or {}, response or {})))
    return "  ".join(parts)


def _outcome(response: Record) -> str:
    parts = [word(response.get("status")), size(response.get("bytes_received"))]
    parts.append(duration(response.get("duration_ms")))
    sent = response.get("bytes_sent")
    if sent:
        parts.append(f"sent={size(sent)}")
    return " ".join(parts)


def _cost(response: Record) -> str | None:
    if "cost" not in response:
        return None
    return "unknown" if response["cost"] is None else dollars(response["cost"])


def _notes(request: Record, response: Record) -> Iterator[str]:
    named = request.get("client") != "default"
    usage = response.get("usage")
    notes = {
        "client": named and request.get("client"),
        # Every plain run is a job too, whose id would only lengthen each line.
        "job": named and request.get("job"),
        "service": request.get("service"),
        "secrets": ",".join(words(request.get("secrets"))),
        "overrides": ",".join(words(request.get("overrides"))),
        "approval": request.get("approval"),
        "captured": ",".join(words(response.get("captured"))),
        "masked": response.get("masked"),
        "removed": ",".join([*words(request.get("removed")), *words(response.get("removed"))]),
        "model": response.get("model"),
        "tokens": usage
        and ",".join(f"{label}:{usage[name]}" for name, label in _TOKENS.items() if usage[name]),
        "cost": _cost(response),
        "estimated": response.get("estimated") and "true",
        "found": ",".join(
            f"{each['kind']}:{each['fingerprint']}:{finding_outcome(each, request)}"
            for each in LoggedExchange(request, response).findings()
        ),
        "reason": ",".join(word(part["reason"]) for part in (request, response) if part.get("reason")),
        "message_of": request.get("message_of"),
        "quiet": request.get("quiet") and "true",
        "id": (request or response).get("id"),
    }
    yield from (f"{name}={word(value)}" for name, value in notes.items() if value)
    # Without a host, only the sentence tells what the attempt was.
    sentence = response.get("error") or (request.get("host") is None and request.get("detail"))
    if sentence:
        yield f"({escape_terminal(str(sentence))})"
