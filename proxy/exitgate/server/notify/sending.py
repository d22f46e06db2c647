"""One attempt to deliver a webhook. Only the reply's head is read, and no redirect is followed."""

import asyncio
import base64
import hmac
import os
import socket
import ssl
import time
from typing import NamedTuple

import aiohappyeyeballs
import h11

from exitgate import __version__
from exitgate.network import system
from exitgate.network.upstream_proxy import UpstreamProxy
from exitgate.network.webhook import Webhook
from exitgate.policy.hosts import Target, address_of, is_loopback

ATTEMPT_SECONDS = 15
_HEAD_BYTES = 32 << 10

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Failure(NamedTuple):
    why: str
    """In our own words: a library's may quote the URL or the reply."""
    retry_after: int = 0
    final: bool = False


async def send(webhook: Webhook, via: UpstreamProxy | None, message_id: str, body: bytes) -> Failure | None:
    host = webhook.target.host
    via = via if via and via.carries(host) and not is_loopback(host) else None
    try:
        async with asyncio.timeout(ATTEMPT_SECONDS):
            streams = await _connect(via.proxy if via else webhook.target, webhook.tls)
            try:
                failure = await _tunnel(streams, via, webhook) if via else None
                return failure or await _post(streams, webhook, message_id, body)
            finally:
                streams[1].transport.abort()
    except TimeoutError:
        return Failure(f"no answer within {ATTEMPT_SECONDS:g} s")
    except ssl.SSLCertVerificationError:
        return Failure("its certificate is not trusted for its name (see --notify-ca)")
    except ssl.SSLError:
        return Failure("TLS failed")
    except socket.gaierror:
        return Failure("its name was not found")
    except OSError as error:
        return Failure(os.strerror(error.errno) if error.errno else "it cannot be reached")
    except h11.ProtocolError:
        return Failure("it broke off, or answered with something other than HTTP")


async def _connect(target: Target, tls: ssl.SSLContext) -> Streams:
    literal = address_of(target.host)
    addresses = [str(literal)] if literal else await system.lookup(target.host)
    candidates: list[aiohappyeyeballs.AddrInfoType] = [
        (
            socket.AF_INET6 if ":" in address else socket.AF_INET,
            socket.SOCK_STREAM,
            0,
            "",
            (address, target.port),
        )
        for address in addresses
    ]
    if not candidates:
        raise socket.gaierror
    sock = await aiohappyeyeballs.start_connection(candidates, happy_eyeballs_delay=0.25)
    if target.scheme == "http":
        return await asyncio.open_connection(sock=sock)
    return await asyncio.open_connection(sock=sock, ssl=tls, server_hostname=_tls_name(target))


def _tls_name(target: Target) -> str:
    return str(address_of(target.host) or target.host)


async def _tunnel(streams: Streams, via: UpstreamProxy, webhook: Webhook) -> Failure | None:
    name = _tls_name(webhook.target)
    authority = f"[{name}]:{webhook.target.port}" if ":" in name else f"{name}:{webhook.target.port}"
    fields = [("Host", authority)]
    if via.authorization:
        fields.append(("Proxy-Authorization", via.authorization.decode()))
    reply = await _exchange(streams, h11.Request(method="CONNECT", target=authority, headers=fields), b"")
    if reply.status_code >= 300:
        return Failure(f"the proxy in --via answered {reply.status_code}")
    await streams[1].start_tls(webhook.tls, server_hostname=name)
    return None


async def _post(streams: Streams, webhook: Webhook, message_id: str, body: bytes) -> Failure | None:
    now = str(int(time.time()))
    signature = hmac.digest(webhook.key, f"{message_id}.{now}.".encode() + body, "sha256")
    fields = [
        ("Host", webhook.target.authority),
        ("User-Agent", f"exitgate/{__version__}"),
        ("Connection", "close"),
        ("Content-Type", "application/json"),
        ("Content-Length", str(len(body))),
        ("webhook-id", message_id),
        ("webhook-timestamp", now),
        ("webhook-signature", f"v1,{base64.b64encode(signature).decode()}"),
    ]
    reply = await _exchange(streams, h11.Request(method="POST", target=webhook.path, headers=fields), body)
    if reply.status_code < 300:
        return None
    wait = dict(reply.headers).get(b"retry-after", b"")[:9]
    return Failure(
        f"it answered {reply.status_code}", int(wait) if wait.isdigit() else 0, reply.status_code == 410
    )


async def _exchange(streams: Streams, request: h11.Request, body: bytes) -> h11.Response:
    reader, writer = streams
    http = h11.Connection(h11.CLIENT)
    writer.write(http.send(request) + http.send(h11.Data(body)) + http.send(h11.EndOfMessage()))
    room = _HEAD_BYTES
    while not isinstance(event := http.next_event(), h11.Response):
        if event is h11.NEED_DATA:
            piece = await reader.read(room)  # With no room left it is empty, which h11 takes for the end.
            room -= len(piece)
            http.receive_data(piece)
        elif not isinstance(event, h11.InformationalResponse):
            raise h11.RemoteProtocolError("no reply")
    return event
