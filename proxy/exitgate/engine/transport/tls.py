"""TLS over bytes in memory, to clients and to origins.

Contexts are built bare, never by `ssl.create_default_context`, which would honour `SSLKEYLOGFILE`.
An origin's certificate is always verified, against the judged host: in this handshake, or in the recent one
that it resumes.
"""

import os
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from weakref import WeakKeyDictionary, WeakMethod

from cryptography import x509
from cryptography.hazmat.primitives import serialization

from exitgate.network.authority import Leaf
from exitgate.network.trust import system_roots

_RECORD = 16 * 1024


class Tls:
    def __init__(
        self, context: ssl.SSLContext, host: str | None = None, resume: ssl.SSLSession | None = None
    ) -> None:
        """Towards `host`, or towards a client if there is none."""
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(self._incoming, self._outgoing, host is None, host, resume)
        self.started_at = time.monotonic()
        self.ready = False
        self.ended = False
        self.buffer_size = 0
        """Of OpenSSL's buffer for input."""

    @property
    def has_output(self) -> bool:
        return self._outgoing.pending > 0

    def decrypt(self, data: bytes | memoryview) -> bytes:
        self._incoming.write(data)
        self.buffer_size = max(self.buffer_size, len(data))
        pieces = []
        try:
            if not self.ready:
                self.session.do_handshake()
                self.ready = True
            while self._incoming.pending and not self.ended:
                pieces.append(self.session.read(_RECORD))
                self.ended = not pieces[-1]
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.ended = True
        return b"".join(pieces)

    def encrypt(self, data: bytes) -> bytes:
        """A little at a time, since OpenSSL's buffers grow to the most that has passed, and never shrink."""
        records, view = [], memoryview(data)
        try:
            for start in range(0, len(data), 2 * _RECORD):
                self.session.write(view[start : start + 2 * _RECORD])
                records.append(self._outgoing.read())
        except ssl.SSLError:  # A session that has failed is being closed by whoever read the failure.
            pass
        return b"".join(records) or self._outgoing.read()

    def shut_down(self) -> None:
        with suppress(ssl.SSLError):
            self.session.unwrap()


def describe(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate was not accepted: {error.verify_message.rstrip('.')}"
    return f"TLS failed: {(error.reason or 'unknown error').lower().replace('_', ' ')}"


def _context(protocol: int, *, http2: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["h2", "http/1.1"] if http2 else ["http/1.1"])
    return context


@lru_cache(maxsize=64)
def origin_context(roots: frozenset[bytes], *, http2: bool) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_CLIENT, http2=http2)
    context.hostname_checks_common_name = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(system_roots())
    if roots:
        context.load_verify_locations(cadata=b"".join(roots))
    return context


type ContextChooser = Callable[[str | None], ssl.SSLContext | None]
"""Given the name that a client asks for. It must not raise."""


class ClientTls:
    """Starts sessions with clients, and gives each the certificate for the name that it asks for."""

    def __init__(self) -> None:
        self._context = _context(ssl.PROTOCOL_TLS_SERVER, http2=True)
        self._context.num_tickets = 0  # With an EC key, resuming would save next to nothing.
        self._context.sni_callback = self._on_hello
        self._choosers: WeakKeyDictionary[object, WeakMethod[ContextChooser]] = WeakKeyDictionary()
        self._contexts: dict[x509.Certificate, ssl.SSLContext] = {}

    def start(self, choose: ContextChooser) -> Tls:
        tls = Tls(self._context)
        self._choosers[tls.session] = WeakMethod(choose)  # Its object holds the session.
        return tls

    def _on_hello(self, session: ssl.SSLSocket | ssl.SSLObject, sni: str | None, _: object) -> int | None:
        chooser = self._choosers.pop(session, None)
        if not (
            chooser and (choose := chooser())
        ):  # A second hello, after the client was asked to try another key share.
            return None
        if (context := choose(sni)) is None:
            return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
        session.context = context
        return None

    def presenting(self, leaf: Leaf) -> ssl.SSLContext:
        context = self._contexts.pop(leaf.certificate, None) or _leaf_context(leaf)
        self._contexts[leaf.certificate] = context
        if len(self._contexts) > 256:
            del self._contexts[next(iter(self._contexts))]
        return context


def _leaf_context(leaf: Leaf) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER, http2=True)
    pem = serialization.Encoding.PEM
    key = leaf.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with _as_file(leaf.certificate.public_bytes(pem)) as certificate_file, _as_file(key) as key_file:
        context.load_cert_chain(certificate_file, key_file)
    return context


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """`ssl` loads keys only by path. A pipe has one, and keeps the key off the disk."""
    read, write = os.pipe()
    try:
        with os.fdopen(write, "wb") as writer:
            writer.write(data)
        yield f"/dev/fd/{read}"
    finally:
        os.close(read)
