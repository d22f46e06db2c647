"""What an HTTP/1 reply shows of whether its connection can be trusted with a request that is sent only once.

A hand-written server may answer without reading a body, which then spoils the next request, or may close
without saying so. Nothing on the wire shows either in time, so the gate goes by what kind of server it is.
A wrong guess costs a failed request, and no more: `engine/outbound.py` ends the connection after any body
that could pass for a request, whatever the server.
"""

import math
import re
from typing import NamedTuple

from exitgate.http.fields import values
from exitgate.http.messages import Response

BRIEF_IDLE_SECONDS = 1
"""Common servers keep an idle connection for 2 seconds or more."""

_DEPENDABLE_SERVER = re.compile(
    rb"(nginx|openresty|apache|caddy|envoy|istio-envoy|cloudflare|uvicorn)\b", re.IGNORECASE
)
_TIMEOUT = re.compile(rb'\btimeout *= *"?([0-9]{1,9})', re.IGNORECASE)


class KeepAlive(NamedTuple):
    dependable: bool
    """The origin has left no body unread, and will not close the connection at once without saying so."""
    seconds: float
    """After it has been idle for this long, the origin is about to close it."""


UNKNOWN = KeepAlive(dependable=False, seconds=math.inf)


def read_keep_alive(head: Response) -> KeepAlive:
    fields = head.headers.fields
    succeeded = head.status_code < 300  # A body is most often left unread for an error or a redirect.
    for value in values(fields, b"keep-alive"):
        # Node and Tomcat give no name, but only a server that looks after its connections announces this.
        if announced := _TIMEOUT.search(value):
            # The origin's clock starts before ours, and a request takes time to reach it.
            timeout = int(announced[1])
            return KeepAlive(succeeded, max(timeout - 1, timeout / 2))
    known = any(map(_DEPENDABLE_SERVER.match, values(fields, b"server")))
    return KeepAlive(succeeded and known, math.inf)
