"""An HTTP/1.1 client that verifies the certificate, and reads and checks every reply."""

import asyncio
import base64
import itertools
import ssl
import time
import zlib
from collections.abc import Callable, Coroutine, Sequence
from urllib.parse import urlsplit

import uvloop

from bench._proxies import conversation
from bench._proxies.content import SMALL
from bench._proxies.namespace import HOST
from bench._proxies.peers import Peer
from bench._proxies.process import Wrong

_MOST_SECONDS = 120
_STAGGER_SECONDS = 0.033
_ITEMS = itertools.count()
"""No path comes twice, so that remembering a verdict would gain a proxy nothing."""

type _Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def latencies(peer: Peer, *, clients: int, connections: int, requests: int, body: bytes = b"") -> list[float]:
    """Each client opens `connections` in turn, and sends `requests` on each. The first includes opening."""
    return latencies_of([peer] * clients, connections=connections, requests=requests, body=body)


def latencies_of(peers: Sequence[Peer], *, connections: int, requests: int, body: bytes = b"") -> list[float]:
    """With a client for each of these logins at one proxy."""
    context = _context(peers[0])
    taken: list[float] = []

    async def client(peer: Peer) -> None:
        for _ in range(connections):
            began = time.perf_counter()
            reader, writer = await _open(peer, context)
            for _ in range(requests):
                writer.write(_request(peer, f"/api/items/{next(_ITEMS)}?page=2", body))
                await _check_reply(reader)
                taken.append((now := time.perf_counter()) - began)
                began = now
            writer.close()

    async def everyone() -> None:
        await asyncio.gather(*(client(peer) for peer in peers))

    _run(everyone())
    return taken


def when_warm(peers: Sequence[Peer], clock: Callable[[], float], *, requests: int, body: bytes) -> float:
    """How far the clock moves for `requests` on each login's connection, once each has had one answered."""
    context = _context(peers[0])

    async def ask(peer: Peer, connection: _Connection, count: int) -> None:
        for _ in range(count):
            connection[1].write(_request(peer, f"/api/items/whole/{next(_ITEMS)}?page=2", body))
            await _check_reply(connection[0])

    async def everyone() -> float:
        opened = [(peer, await _open(peer, context)) for peer in peers]
        await asyncio.gather(*(ask(*each, 1) for each in opened))
        began = clock()
        await asyncio.gather(*(ask(*each, requests) for each in opened))
        taken = clock() - began
        for _, (_, writer) in opened:
            writer.close()
        return taken

    return _run(everyone())


def converse(peer: Peer, agents: Sequence[Sequence[bytes]], arriving: Callable[[bytes], bytes]) -> None:
    """Each agent sends its transcripts in turn on one connection. The model must get `arriving` of each."""
    context, reply = _context(peer), b"".join(conversation.reply_events())

    async def agent(number: int, transcripts: Sequence[bytes]) -> None:
        await asyncio.sleep(number * _STAGGER_SECONDS)
        reader, writer = await _open(peer, context)
        for transcript in transcripts:
            writer.write(_request(peer, conversation.PATH, transcript))
            head = await _good_head(reader)
            if b"\nreceived: %d\r" % zlib.crc32(arriving(transcript)) not in head.lower():
                raise Wrong("the model did not get the transcript that it should")
            if await _chunked_body(reader) != reply:
                raise Wrong("the model's reply was changed")
        writer.close()

    async def everyone() -> None:
        await asyncio.gather(*itertools.starmap(agent, enumerate(agents)))

    _run(everyone())


def while_open[T](peer: Peer, look: Callable[[], T], *, connections: int, streaming: bool) -> T:
    """Calls `look` with the connections open: each after one whole reply, or else in the middle of one."""
    context, request = _context(peer), _request(peer, "/api/drip" if streaming else "/api/items/0")

    async def hold() -> T:
        writers = []
        for _ in range(connections):
            reader, writer = await _open(peer, context)
            writers.append(writer)
            writer.write(request)
            await (_good_head if streaming else _check_reply)(reader)
        seen = look()
        for writer in writers:
            writer.transport.abort()
        return seen

    return _run(hold())


def _run[T](work: Coroutine[object, object, T]) -> T:
    try:
        return uvloop.run(asyncio.wait_for(work, _MOST_SECONDS))
    except (OSError, asyncio.IncompleteReadError) as error:
        raise Wrong(f"a request failed: {error!r}") from None


def _context(peer: Peer) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(peer.ca)
    context.set_alpn_protocols(["http/1.1"])
    return context


def _request(peer: Peer, path: str, body: bytes = b"") -> bytes:
    head = (
        f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: {HOST}\r\nUser-Agent: bench/1.0\r\n"
        f"Accept: */*\r\nAccept-Encoding: gzip, deflate\r\nAuthorization: Bearer {peer.token}\r\n"
    )
    if body:
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return f"{head}\r\n".encode() + body


async def _open(peer: Peer, context: ssl.SSLContext) -> _Connection:
    if not peer.proxy:
        return await asyncio.open_connection("127.0.0.1", 443, ssl=context, server_hostname=HOST)
    proxy = urlsplit(peer.proxy)
    reader, writer = await asyncio.open_connection(proxy.hostname, proxy.port)
    head = f"CONNECT {HOST}:443 HTTP/1.1\r\nHost: {HOST}:443\r\n"
    if proxy.password:
        login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        head += f"Proxy-Authorization: Basic {login}\r\n"
    writer.write(f"{head}\r\n".encode())
    await _good_head(reader)
    await writer.start_tls(context, server_hostname=HOST)
    return reader, writer


async def _good_head(reader: asyncio.StreamReader) -> bytes:
    head = await reader.readuntil(b"\r\n\r\n")
    if head[9:12] != b"200":
        raise Wrong(f"the answer was {head!r}")
    return head


async def _chunked_body(reader: asyncio.StreamReader) -> bytes:
    body = b""
    while size := int(await reader.readline() or b"0", 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readline()
    return body


async def _check_reply(reader: asyncio.StreamReader) -> None:
    head = await _good_head(reader)
    if b"\ncontent-length: %d\r" % len(SMALL) not in head.lower():
        raise Wrong(f"the length is wrong in {head!r}")
    if await reader.readexactly(len(SMALL)) != SMALL:
        raise Wrong("a body was changed")
