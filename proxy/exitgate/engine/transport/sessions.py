"""TLS sessions with origins, kept so that the next connection need not verify the certificate chain again.

A resumed handshake shows no certificate, and tells the origin that both connections are one party's. So a
session is offered only for the name, trust, route, address and client that it was made for, and only for a
short time after its certificate was verified. Nothing is sent before the handshake ends: there is no 0-RTT.
"""

import ssl
import time
from typing import NamedTuple

from exitgate.engine.transport.tls import Tls
from exitgate.network.upstream_proxy import UpstreamProxy
from exitgate.policy.hosts import Target

_SESSION_SECONDS = 300
_MOST_SESSIONS = 512


class SessionKey(NamedTuple):
    target: Target
    context: ssl.SSLContext
    """There is one for each set of trusted roots."""
    via: UpstreamProxy | None
    address: tuple[str, int]
    client: str | None


class SessionCache:
    def __init__(self) -> None:
        self._sessions: dict[SessionKey, tuple[float, ssl.SSLSession]] = {}
        """With the time at which each ends. The oldest is first."""

    def find(self, key: SessionKey) -> ssl.SSLSession | None:
        ends_at, session = self._sessions.get(key, (0, None))
        return session if time.monotonic() < ends_at else None

    def keep(self, key: SessionKey, tls: Tls) -> None:
        """Call it at the first reply, by which time the origin has sent its ticket.

        A session that was itself resumed is not kept, or one verification would last for ever. Nor is one of
        TLS 1.2, which resumes with no new key exchange, and so with no forward secrecy.
        """
        if tls.session.session_reused or tls.session.version() != "TLSv1.3":
            return
        session = tls.session.session
        if session and session.has_ticket:
            self.forget(key)
            self._sessions[key] = tls.started_at + _SESSION_SECONDS, session
            if len(self._sessions) > _MOST_SESSIONS:
                self.forget(next(iter(self._sessions)))

    def forget(self, key: SessionKey) -> None:
        self._sessions.pop(key, None)

    def sweep(self, now: float) -> None:
        for key in [key for key, (ends_at, _) in self._sessions.items() if ends_at < now]:
            self.forget(key)
