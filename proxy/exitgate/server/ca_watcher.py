"""Keeps a running gate's signer in step with ca.pem and ca.key."""

import asyncio

from exitgate.errors import StartError
from exitgate.network.authority import CertificateAuthority
from exitgate.network.ca_files import parse_ca_files
from exitgate.network.trust import CaContents, read_ca
from exitgate.state import State
from exitgate.terminal import escape_terminal, warn


class CaWatcher:
    def __init__(self, state: State, authority: CertificateAuthority) -> None:
        self._state = state
        self._authority = authority
        self._loaded: CaContents | None = None
        self._problem: str | None = None

    async def poll(self) -> None:
        """Files that hold no usable signer change nothing: one of the two may be yet to arrive."""
        before = self._authority.certificate
        try:
            contents = await asyncio.to_thread(read_ca, self._state)
            if contents != self._loaded:
                self._authority.use(parse_ca_files(self._state, contents))
                self._loaded = contents
        except StartError as error:
            if str(error) != self._problem:
                warn(f"the gate keeps the CA that it has, since {error}")
            self._problem = str(error)
            return
        self._problem = None
        if self._authority.certificate != before:
            warn(f"now signing with {escape_terminal(self._authority.certificate.subject.rfc4514_string())}")
