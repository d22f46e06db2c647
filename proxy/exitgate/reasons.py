"""Why the gate refuses a request. The names are public: they appear in replies and in the log."""

import math
from collections.abc import Sequence
from enum import StrEnum


class Reason(StrEnum):
    """In order of precedence: the first that applies is given."""

    UNKNOWN_CLIENT = "unknown_client"
    BAD_REQUEST = "bad_request"
    TOO_LARGE = "too_large"
    HOST_MISMATCH = "host_mismatch"
    DENIED_BY_RULE = "denied_by_rule"
    HOST_NOT_ALLOWED = "host_not_allowed"
    REQUEST_NOT_ALLOWED = "request_not_allowed"
    SECRET_NOT_ALLOWED = "secret_not_allowed"
    FOREIGN_CREDENTIAL = "foreign_credential"
    SECRET_FOUND = "secret_found"
    BUDGET_EXHAUSTED = "budget_exhausted"
    RATE_LIMITED = "rate_limited"
    APPROVAL_DENIED = "approval_denied"
    APPROVAL_TIMEOUT = "approval_timeout"
    PRIVATE_ADDRESS = "private_address"
    SECRET_UNAVAILABLE = "secret_unavailable"
    STORE_UNAVAILABLE = "store_unavailable"
    AUDIT_UNAVAILABLE = "audit_unavailable"
    UPSTREAM_ERROR = "upstream_error"
    INTERNAL_ERROR = "internal_error"


_STATUS = {
    Reason.UNKNOWN_CLIENT: 407,
    Reason.BAD_REQUEST: 400,
    Reason.TOO_LARGE: 413,
    Reason.BUDGET_EXHAUSTED: 402,
    Reason.RATE_LIMITED: 429,
    Reason.SECRET_UNAVAILABLE: 503,
    Reason.STORE_UNAVAILABLE: 503,
    Reason.AUDIT_UNAVAILABLE: 503,
    Reason.UPSTREAM_ERROR: 502,
    Reason.INTERNAL_ERROR: 500,
}
USE_POST = 426
"""The status for a WebSocket on a `model` rule's path. Clients fall back to POST on it, without retrying."""

OVER_BUDGET = "This request would go over"
"""How the sentence of `budget_exhausted` starts. An exchange that is broken off is known by it."""


class Refusal(Exception):
    """Raised by any stage of the gate to end a request.

    `why` is a sentence or two, and `fix` holds the policy lines that would allow the request, if any would.
    Both reach the sandbox, and `why` reaches the log: they never quote a header value, a query value, a
    body or anything that an origin sent.
    """

    def __init__(
        self,
        reason: Reason,
        why: str,
        *,
        fix: str = "",
        status: int | None = None,
        fields: Sequence[tuple[bytes, bytes]] = (),
    ) -> None:
        super().__init__(why)
        self.fields = fields
        """More headers for the reply."""
        self.reason = reason
        self.why = why
        self.fix = fix
        self.status = status or _STATUS.get(reason, 403)


class AllReserved(Refusal):
    """A model call has waited in vain for room under a cap on cost."""

    def __init__(self) -> None:
        why = "Model calls under way have reserved all that is left under a cap on cost. Try again."
        super().__init__(Reason.RATE_LIMITED, why, fields=[(b"Retry-After", b"1")])


def rate_limited(service: str, rate: str, wait: float) -> Refusal:
    seconds = max(1, math.ceil(wait))
    why = f'The service "{service}" allows {rate} (rate). Try again in {seconds} s.'
    return Refusal(Reason.RATE_LIMITED, why, fields=[(b"Retry-After", b"%d" % seconds)])
