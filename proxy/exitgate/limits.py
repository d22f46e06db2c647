"""What the gate will spend on a client. docs/denials.md says what happens past each."""

from dataclasses import dataclass

from exitgate.reasons import Reason, Refusal

HEAD_BYTES = 64 * 1024
QUERY_KEYS = 2000
"""Each is decoded several times over, and that holds up every other request."""
BUFFERED_BODY_BYTES = 1024 * 1024
LARGE_BODY_BYTES = 32 * 1024 * 1024
"""For a model's request, and for a body that is hashed for an AWS signature."""
WEBSOCKET_MESSAGE_BYTES = 16 * 1024 * 1024
HELD_REQUESTS = 256
"""How many of a client's requests may wait for a person."""
HELD_BYTES = 4 * 1024**3
"""The disk space that all their bodies share. One client gets half."""
RESENT_BODY_BYTES = 1024 * 1024
"""How much of an upload is kept, to be sent again if the origin says that it did not process it."""
MAX_FINDINGS = 100
"""How many keys are logged of one request or WebSocket. The rest are still redacted or denied."""
SHOWN_BODY_BYTES = 16 * 1024
PIECE_BYTES = 96 * 1024
"""How much is read from a socket, or passed on, at a time."""
CLIENT_PIECE_BYTES = 17 * 1024
"""How much is read from a client at a time: one TLS record. More could take too long to parse."""
WINDOW_BYTES = 256 * 1024
"""How far an HTTP/2 sender may run ahead of its receiver, on each stream."""

REFRESHES_AN_HOUR = 30
"""Of one login, by one client."""
REFRESH_SECONDS = 60
"""How long a token server has to answer. Nothing else ends a refresh that has been sent."""
QUOTA_WAIT_SECONDS = 60
"""How long a request waits for its client's share of memory, or for a parser process."""
KEEP_ALIVE_SECONDS = 300
POOL_SECONDS = 30
"""An unused connection to an origin is closed before a NAT on the way forgets it."""
LINGER_SECONDS = 30
"""How long a refused upload is read and thrown away: many clients listen only once they have sent it."""


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits that flags can change. Times are in seconds."""

    head_timeout: float = 30
    connect_timeout: float = 15
    idle_timeout: float = 3600
    approval_timeout: float = 120
    max_connections: int = 2048
    max_memory: int = 128 * 1024 * 1024
    """For what is held whole. Each client's connections may buffer half as much again."""


def head_too_large(*, in_url: bool) -> Refusal:
    what, status = ("URL", 414) if in_url else ("request's head", 431)
    return Refusal(Reason.TOO_LARGE, f"The {what} is over {HEAD_BYTES // 1024} kB.", status=status)
