"""The gate's own reply: what was asked, why it was refused, and what would allow it.

Clients show different parts of a refusal, or none, so the reason goes wherever one of them looks.
"""

import json
import textwrap
from dataclasses import dataclass
from html import escape
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import quote

from exitgate.http.fields import Fields, values
from exitgate.http.messages import Request, Response, make_response
from exitgate.reasons import Reason
from exitgate.terminal import escape_terminal

if TYPE_CHECKING:
    from exitgate.policy.operations import ApiFormat

_GRPC_STATUS = {400: 3, 403: 7, 407: 16, 413: 8, 429: 8, 431: 8, 500: 13}
_GRPC_UNAVAILABLE = 14
_JSON_RPC_REFUSED = -32003
_GIT_POSTS = (b"application/x-git-receive-pack-request", b"application/x-git-upload-pack-request")


@dataclass(frozen=True, slots=True)
class Denial:
    """Its text has been redacted."""

    id: str
    reason: Reason
    status: int
    asked: str
    why: str
    fix: str
    fields: Fields
    command: str | None = None
    """The `exitgate allow` that adds `fix`."""

    @property
    def line(self) -> str:
        return escape_terminal(f"exitgate: {self.reason}: {self.why}")

    @property
    def text(self) -> str:
        verb = "could not complete" if self.status >= 500 else "refused"
        parts = [f"exitgate {verb} {escape_terminal(self.asked)}\n{self.reason}: {escape_terminal(self.why)}"]
        if self.fix:
            lines = "\n".join(escape_terminal(line) for line in self.fix.splitlines())
            parts += ["To allow it, the policy's owner can add:", textwrap.indent(lines, "  ")]
        if self.command:
            parts.append(
                f"Or they can run this in the project's directory, outside the sandbox:\n  {self.command}"
            )
        return "\n\n".join([*parts, f"Request id: {self.id}\n"])


def reply(denial: Denial, request: Request | None, api: "ApiFormat | None" = None) -> Response:
    if api:
        return _for_model_api(denial, api)
    sent = request.headers.fields if request else ()
    content_type, agent, accept = (
        b",".join(values(sent, name)) for name in (b"content-type", b"user-agent", b"accept")
    )
    if content_type.startswith(b"application/grpc"):
        return _for_grpc(denial)
    if content_type in _GIT_POSTS and agent.startswith(b"git/"):
        return _for_git(denial, content_type)
    if (signature := b",".join(values(sent, b"authorization"))).startswith(b"AWS4-"):
        return _for_aws(denial, signature, content_type)
    if b"application/json" in accept and b"text/event-stream" in accept:
        return _for_mcp(denial)
    if accept.startswith(b"application/json") or agent.startswith(b"npm/"):
        return _as_json(denial)
    return _response(denial, denial.status, b"text/plain; charset=utf-8", denial.text.encode())


def _as_json(denial: Denial) -> Response:
    body = {
        "error": denial.line,
        "reason": denial.reason,
        "request": denial.asked,
        "policy_lines": denial.fix or None,
        "allow_command": denial.command,
        "request_id": denial.id,
    }
    return _response(denial, denial.status, b"application/json", json.dumps(body, indent=2).encode() + b"\n")


def _for_model_api(denial: Denial, api: "ApiFormat") -> Response:
    """In the vendor's own shape, whose message an agent shows."""
    message = denial.text if denial.fix else denial.line
    body: dict[str, object]
    if api == "anthropic":
        kind = {402: "billing_error", 429: "rate_limit_error"}.get(denial.status, "api_error")
        body = {"type": "error", "error": {"type": kind, "message": message}, "request_id": denial.id}
    elif api == "gemini":
        kind = {402: "FAILED_PRECONDITION", 429: "RESOURCE_EXHAUSTED"}.get(denial.status, "UNKNOWN")
        body = {"error": {"code": denial.status, "message": message, "status": kind}}
    else:
        body = {"error": {"message": message, "type": denial.reason, "param": None, "code": denial.reason}}
    return _response(denial, denial.status, b"application/json", json.dumps(body).encode() + b"\n")


def _for_mcp(denial: Denial) -> Response:
    """MCP's clients pass on the message of a JSON-RPC error, and hide any other body."""
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": _JSON_RPC_REFUSED, "message": denial.text}}
    return _response(denial, denial.status, b"application/json", json.dumps(body).encode() + b"\n")


def _for_aws(denial: Denial, signature: bytes, content_type: bytes) -> Response:
    """An AWS SDK shows an error's message only if it comes in the service's own protocol."""
    error = f"<Error><Code>{denial.reason}</Code><Message>{escape(denial.text)}</Message></Error>"
    if b"/s3/aws4_request" in signature:
        return _response(denial, denial.status, b"application/xml", error.encode())
    if content_type.startswith(b"application/x-www-form-urlencoded"):
        return _response(
            denial, denial.status, b"text/xml", f"<ErrorResponse>{error}</ErrorResponse>".encode()
        )
    body = json.dumps({"__type": denial.reason, "message": denial.text})
    return _response(denial, denial.status, b"application/json", body.encode())


def _for_grpc(denial: Denial) -> Response:
    """gRPC clients read the outcome only from these fields, and only beside a 200."""
    code = _GRPC_STATUS.get(denial.status, _GRPC_UNAVAILABLE)
    fields = [(b"grpc-status", b"%d" % code), (b"grpc-message", quote(denial.line[:1000], " :'/").encode())]
    return _response(denial, 200, b"application/grpc", b"", fields)


def _for_git(denial: Denial, content_type: bytes) -> Response:
    """git hides the body of a failed POST, but prints a failure that comes in its own protocol with a 200."""
    text = denial.text.encode()[:8000]
    if b"receive-pack" in content_type:
        report = _packet(f"unpack refused by exitgate ({denial.reason})\n".encode()) + b"0000"
        body = _packet(b"\2" + text) + _packet(b"\1" + report) + b"0000"
    else:
        body = _packet(b"ERR " + text)
    return _response(denial, 200, content_type.replace(b"-request", b"-result"), body)


def _packet(data: bytes) -> bytes:
    return b"%04x%b" % (len(data) + 4, data)


def _response(denial: Denial, status: int, content_type: bytes, body: bytes, more: Fields = ()) -> Response:
    fields = [
        (b"Content-Type", content_type),
        (b"Content-Length", b"%d" % len(body)),
        (b"Cache-Control", b"no-store"),
        (b"X-Content-Type-Options", b"nosniff"),
        (b"X-Exitgate-Reason", denial.reason.encode()),
        (b"X-Exitgate-Request-Id", denial.id.encode()),
        *denial.fields,
        *more,
    ]
    return make_response(
        status, f"{HTTPStatus(status).phrase} (exitgate: {denial.reason})".encode(), fields, body
    )
