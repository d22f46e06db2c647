"""The gate behind stock mitmproxy. It takes only the requests that the addon saw a client send."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cryptography import x509

from exitgate.gate import normalise
from exitgate.gate.approving import Approver
from exitgate.gate.flow import ConnectionInfo, Flow
from exitgate.gate.pipeline import Forward, Gate
from exitgate.gate.settings import GateSettings
from exitgate.http.fields import values
from exitgate.http.messages import Request, Response
from exitgate.network.authority import CertificateAuthority
from exitgate.network.resolver import Resolver
from exitgate.reasons import Reason, Refusal

CLIENT_HEADER = b"x-exitgate-connection"
"""In mitmproxy's CONNECT to the gate, it names the client's connection."""


class RequestLine(NamedTuple):
    host: str
    port: int
    tls: bool
    method: bytes
    path: bytes


@dataclass(slots=True)
class MitmproxyClient:
    """What the addon knows of one client's connection. mitmproxy's thread writes it, and the gate's reads."""

    key: bytes = field(default_factory=lambda: secrets.token_hex(16).encode())
    login: bytes = b""
    connect: Request | None = None
    used: bool = False
    """A request has come on it, or its failure has been logged."""
    expected: dict[str, RequestLine] = field(default_factory=dict)
    """Its requests under way, as they came, by flow."""
    targets: dict[bytes, tuple[str, int]] = field(default_factory=dict)
    """mitmproxy's host and port for each authority in its CONNECTs to the gate."""


class InnerGate(Gate):
    def __init__(
        self,
        clients: Mapping[bytes, MitmproxyClient],
        settings: GateSettings,
        authority: CertificateAuthority,
        resolver: Resolver,
        approver: Approver,
    ) -> None:
        super().__init__(settings, authority, resolver, approver)
        self._clients = clients

    def ca_certificates(self) -> list[x509.Certificate]:
        return self._authority.certificates

    def intercepts(self, flow: Flow) -> bool:
        """Always: mitmproxy would hide the reply to a CONNECT, and a reload must not open a raw tunnel."""
        return True

    async def refuse_connect(self, flow: Flow) -> Response | None:
        """The reply to a client's own CONNECT, if that is not to be opened. git waits for a 407 there."""
        try:
            await self.senders.look_up_job(flow)
            self.senders.identify(flow)
            normalise.connection_target(ConnectionInfo(connect=flow.request))
        except Refusal as refusal:
            return self.refuse(flow, refusal)
        return None

    async def admit(self, flow: Flow) -> Forward | Response:
        if not self._was_expected(flow):
            why = (
                "Its target, method or path is not what the client sent: an addon or an edit has changed it."
            )
            return self.refuse(flow, Refusal(Reason.HOST_MISMATCH, why))
        verdict = await super().admit(flow)
        # Stock mitmproxy hangs on a 103, and on trailers in HTTP/1.
        return replace(verdict, final_replies_only=True) if isinstance(verdict, Forward) else verdict

    def _was_expected(self, flow: Flow) -> bool:
        connect, request = flow.connection_info.connect, flow.request
        if connect is None or request is None:
            return False
        client = self._clients.get(b",".join(values(connect.headers.fields, CLIENT_HEADER)))
        if client is None or connect.data.authority not in client.targets:
            return False
        host, port = client.targets[connect.data.authority]
        line = RequestLine(host, port, flow.connection_info.tls, request.data.method, request.data.path)
        return line in list(client.expected.values())
