"""Connections to Valkey or Redis. No step of one takes over a second, the look-up of the name included."""

import socket
import ssl
import threading
from concurrent.futures import Future, wait
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from exitgate.credentials import sources
from exitgate.errors import StartError
from exitgate.jobs.store import StoreUnavailable
from exitgate.network import system
from exitgate.network.store_address import StoreAddress

_WAIT_SECONDS = 1
_REFRESH_SECONDS = 0.2


def open_pool(address: StoreAddress) -> redis.ConnectionPool:
    """Raises StartError if a file that it needs is unusable."""
    password = _PasswordFile(address) if address.password_file else None
    if password:
        password.get_credentials()
    tls: dict[str, Any] = {"ssl_ca_certs": _ca_file(address), "ssl_check_hostname": True}
    return redis.ConnectionPool(
        connection_class=_TlsConnection if address.tls else _Connection,
        server_name=_ServerName(address.host),
        host=address.host,
        port=address.port,
        db=address.database,
        credential_provider=password,
        socket_timeout=_WAIT_SECONDS,
        retry=Retry(NoBackoff(), 0),
        protocol=2,
        **(tls if address.tls else {}),
    )


class _ServerName:
    """redis-py would wait for a silent name server without limit, and the gate could not stop meanwhile."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._query: Future[list[str]] | None = None
        self._known: list[str] = []

    def addresses(self) -> list[str]:
        """While a look-up is slow, the last answer serves. Raises OSError."""
        with self._lock:
            query = self._query = self._query or system.start_lookup(lambda: self._name)
        if wait([query], _REFRESH_SECONDS if self._known else _WAIT_SECONDS).done:
            self._query = None
            self._known = query.result()
        if not self._known:
            raise OSError(f"its name was not looked up within {_WAIT_SECONDS} s")
        return self._known


class _Connection(redis.Connection):
    def __init__(self, server_name: _ServerName, **settings: Any) -> None:
        super().__init__(**settings)  # type: ignore[no-untyped-call]
        self._server_name = server_name

    def _connect(self) -> socket.socket:
        addresses = self._server_name.addresses()
        for address in addresses:
            try:
                sock = socket.create_connection((address, self.port), _WAIT_SECONDS / len(addresses))
            except OSError as error:
                failure = error
                continue
            sock.settimeout(_WAIT_SECONDS)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            return sock
        raise failure


class _TlsConnection(redis.SSLConnection, _Connection):
    """TLS for the server's name, over a `_Connection`."""


class _PasswordFile(redis.CredentialProvider):
    """It is read for each new connection, so that it can be rotated."""

    def __init__(self, address: StoreAddress) -> None:
        self._address = address

    def get_credentials(self) -> tuple[str, str]:
        file = self._address.password_file
        assert file
        try:
            password = sources.trim(sources.read_file(file))
            sources.check_line(password)
            if not password:
                raise sources.SourceError("is empty")
        except sources.SourceError as problem:
            # Its name is left out, in case the password itself was given in its place.
            raise StoreUnavailable(f"--store-password-file {problem}") from None
        return self._address.user or "default", password.decode()


def _ca_file(address: StoreAddress) -> str | None:
    if address.ca_file is None:
        return None
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(address.ca_file)
    except OSError as error:
        cause = "it holds no certificate in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise StartError(f"cannot use --store-ca {address.ca_file}: {cause}") from None
    return str(address.ca_file)
