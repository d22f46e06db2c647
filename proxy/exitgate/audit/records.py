"""The fields of each record, declared once. docs/audit.md lists them.

The JSON Schema, the reader's type checks, the SQL tables and the CSV columns all follow from these classes.
No field holds a query value, a header value, a body, a secret or a placeholder.
"""

from datetime import UTC, datetime
from typing import Any, Literal, NotRequired, TypedDict, get_type_hints

VERSION = 1
FIRST_PREV = "0" * 64
"""The `prev` of a chain's first record, whose `seq` is 1."""
SEAL_SECONDS = 2
MAX_UNSEALED_SECONDS = 10
"""By their own times, no two records between one signature and the next lie further apart."""

type Record = dict[str, Any]
"""A whole record, as written or as read back."""


class SharedFields(TypedDict):
    """What the writer puts first in every record."""

    v: int
    event: str
    time: str
    chain: str
    seq: int
    prev: str


class StartRecord(TypedDict):
    version: str
    pid: int
    policy: str
    report_only: bool
    listen: list[str]
    state: str
    published: NotRequired[list[str]]
    """Each is ADDRESS:PORT->PORT: a listener on the host, and the sandbox's port that it leads to."""
    policy_file: NotRequired[str | None]
    profile: NotRequired[str]
    absent_secrets: NotRequired[list[str]]
    """The profile's optional secrets that were not found."""


class SignatureFields(TypedDict):
    """What the writer adds to `start`, `seal` and `stop`."""

    key: str
    sig: str


class SealRecord(TypedDict):
    """`after_seq` and `after_time` are those of the signed record before it."""

    after_seq: int
    after_time: str
    final: NotRequired[bool]
    """The next record is `stop`."""


class PolicyRecord(TypedDict):
    """Written when a changed policy is loaded or turned down. `policy` is the one in force afterwards."""

    outcome: Literal["loaded", "rejected"]
    policy: str
    previous: str
    error: str | None


class JobRecord(TypedDict):
    """Written once by each gate that serves a job, before the job's first request there."""

    job: str
    client: str | None
    params: dict[str, str]
    labels: dict[str, str]
    started: str
    expires: str | None
    """None for a plain `exitgate run`, which is a job in the log alone."""


class JobEndRecord(TypedDict):
    """Written by each gate that has served the job, and is running when it ends."""

    job: str
    outcome: Literal["revoked", "expired"]


class LookupRecord(TypedDict):
    """Written before each DNS query. `id` is that of the request that caused it."""

    id: str
    host: str


class HeldRecord(TypedDict):
    """Written when a request begins to wait for a person. Its own record has the same `id`."""

    id: str
    client: str | None
    job: NotRequired[str]
    method: str | None
    scheme: str | None
    host: str | None
    port: int | None
    path: str | None
    service: str | None
    secrets: list[str]
    """Those that it would carry."""
    expires: str
    """When it is denied, if nobody has answered."""


class ApprovalRecord(TypedDict):
    """Written when a held request stops waiting, before its own record, which has the same `id`."""

    id: str
    outcome: Literal["approved", "denied", "timeout", "withdrawn"]
    """A request is withdrawn when its client leaves, a revocation ends it or the gate stops."""
    by: str | None
    """The user who answered, as the kernel names them, or the caller of the control listener does."""
    via: str | None
    """How they answered: "cli", "prompt", "ui" or "control"."""
    seconds: float | None
    """For how long requests like this one pass unasked. None is this once."""
    waited_ms: float
    body_sha256: str | None


class FindingRecord(TypedDict):
    """A key that `scan` found. It never has the text."""

    kind: str
    place: str
    fingerprint: str
    action: Literal["log", "redact", "deny"]
    """What was done about it. With `log`, it was sent on if its request was."""


class UsageRecord(TypedDict):
    """The four counts never overlap."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


class RequestRecord(TypedDict):
    """One for every attempt. What a malformed attempt did not make clear is None."""

    id: str
    client: str | None
    method: str | None
    scheme: str | None
    host: str | None
    """In lower case, and in punycode."""
    port: int | None
    path: str | None
    query_keys: list[str]
    verdict: Literal["allow", "deny"]
    enforced: bool
    """False when the verdict is "deny" and report-only let the request through."""
    reason: str | None
    detail: str | None
    """Why it was denied, in a sentence. Readers go by the phrases in policy/wording.py."""
    service: str | None
    """The one that decided."""
    secrets: list[str]
    """The names of those that were put in."""
    policy: str
    """The hash of the policy that judged it."""
    job: NotRequired[str]
    approval: NotRequired[str]
    """The `id` of the approval record that decided it: its own, or an earlier one's that still held."""
    overrides: NotRequired[list[str]]
    """The methods that it asked the origin to use instead of its own."""
    operations: NotRequired[list[str]]
    """What a protocol rule read in it, such as a push to a branch or a call of a tool."""
    truncated: NotRequired[bool]
    """Its path or its query's keys were cut short for the log."""
    removed: NotRequired[list[str]]
    """The headers that the gate took out, in whole or in part."""
    quiet: NotRequired[bool]
    """It was denied, and the policy expects that: summaries only count it."""
    message_of: NotRequired[str]
    """This is a WebSocket message that got a secret or was refused, and that is its handshake's `id`."""
    findings: NotRequired[list[FindingRecord]]
    model_call: NotRequired[bool]
    """Its response will have a cost. Without this, a call that a killed gate never ended would look free."""


class ResponseRecord(TypedDict):
    """Written when a forwarded exchange ends, in whatever way."""

    id: str
    status: int | None
    address: str | None
    """What was dialled, or what `--via` was asked for. None if no origin was reached."""
    bytes_sent: int
    bytes_received: int
    duration_ms: float
    """From the request's arrival to the end of the exchange."""
    masked: int
    """How many echoes of a secret were overwritten."""
    error: str | None
    reason: NotRequired[str | None]
    """Set when the gate answered in the origin's place."""
    removed: NotRequired[list[str]]
    """The headers and trailers that the gate took out. A trailer of the request's is `request:NAME`."""
    captured: NotRequired[list[str]]
    """For a login's refresh: the secrets that were written back to their file."""
    model: NotRequired[str | None]
    usage: NotRequired[UsageRecord]
    cost: NotRequired[float | None]
    """In US dollars. None for a model with no price."""
    estimated: NotRequired[bool]
    """The reply did not say all of its usage. This and the three before it are for `model` rules."""
    findings: NotRequired[list[FindingRecord]]
    """Those in what was sent after the request's record."""


EVENTS: dict[str, tuple[type, ...]] = {
    "start": (StartRecord, SignatureFields),
    "policy": (PolicyRecord,),
    "job": (JobRecord,),
    "job_end": (JobEndRecord,),
    "approval": (ApprovalRecord,),
    "lookup": (LookupRecord,),
    "request": (RequestRecord,),
    "response": (ResponseRecord,),
    "held": (HeldRecord,),
    "seal": (SealRecord, SignatureFields),
    "stop": (SignatureFields,),
}


def own_fields(event: str) -> dict[str, Any]:
    """The names and type hints of an event's fields, without the shared ones."""
    hints: dict[str, Any] = {}
    for declaration in EVENTS[event]:
        hints |= get_type_hints(declaration, include_extras=True)
    return hints


def timestamp(time: datetime) -> str:
    """As records spell it. Such strings sort as their times do."""
    return time.astimezone(UTC).isoformat("T", "microseconds")[:-6] + "Z"


def spell_time(seconds: float) -> str:
    """The same, from Unix seconds."""
    return timestamp(datetime.fromtimestamp(seconds, UTC))


def forwarded(request: Record) -> bool:
    """Whether the request was let through."""
    return request.get("verdict") == "allow" or request.get("enforced") is False


def expects_response(request: Record) -> bool:
    """Whether a response record should follow. A WebSocket has one for all of its messages."""
    return forwarded(request) and not request.get("message_of")
