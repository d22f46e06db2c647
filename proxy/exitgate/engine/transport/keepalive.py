"""What an HTTP/1 reply shows of whether its connection can be trusted with a request that is sent only once.

A hand-written server may answer without reading a body, which then spoils the next request, or may close
without saying so. Nothing on the wire shows either in time, so the gate goes by what kind of server it is.
A wrong guess costs a failed request, and no more: `engine/outbound.py` ends the connection after any body
that could pass for a request, whatever the server.
"""

import math
import re

from exitgate.http.fields import values
from exitgate.http.messages import Response

BRIEF_IDLE_SECONDS = 1
"""Common servers keep an idle connection for 2 seconds or more."""

_DEPENDABLE_SERVER = re.compile(
    rb"(nginx|openresty|apache|caddy|envoy|istio-envoy|cloudflare|uvicorn)\b", re.IGNORECASE
)
_TIMEOUT = re.compile(rb'\btimeout *= *"?([0-9]{1,9})', re.IGNORECASE)


def is_dependable(head: Response) -> bool:
    """Node and Tomcat send no name, but announce a timeout. Errors and redirects are where bodies get left."""
    fields = head.headers.fields
    known = any(map(_DEPENDABLE_SERVER.match, values(fields, b"server")))
    return head.status_code < 300 and (known or _announced_timeout(head) is not None)


def safe_idle_seconds(head: Response) -> float:
    """Less than the origin's timeout, since its clock starts before ours and a request takes time to arrive."""
    timeout = _announced_timeout(head)
    return math.inf if timeout is None else max(timeout - 1, timeout / 2)


def _announced_timeout(head: Response) -> int | None:
    found = _TIMEOUT.search(b",".join(values(head.headers.fields, b"keep-alive")))
    return int(found[1]) if found else None
