"""mitmproxy's HTTP/1 layers, with bounded heads, trailers, interim replies and no error pages of their own.

Every message leaves with framing that is chosen here: a declared length, or else chunks.
"""

import re
import time
from typing import cast

import h11
from h11._readers import ChunkedReader, ContentLengthReader
from h11._receivebuffer import ReceiveBuffer
from mitmproxy.http import Headers, Request, Response
from mitmproxy.net.http import http1, validate
from mitmproxy.net.http.http1.read import _read_response_line
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers.http import _http1 as stock

from exitgate.engine.mitm.codec import (
    Abort,
    Commands,
    Deliver,
    LayerCodec,
    Malformed,
    SerialCodec,
    StreamBroken,
    StreamState,
    new_context,
)
from exitgate.http.fields import TOKEN, Fields, declared_length, tokens, values, with_plain_length, without
from exitgate.http.messages import END, Part, make_request, make_response
from exitgate.limits import CLIENT_PIECE_BYTES, HEAD_BYTES, head_too_large
from exitgate.reasons import Reason, Refusal

_REQUEST_LINE = re.compile(rb"(%s) ([^ ]+) (HTTP/1\.[01])" % TOKEN.pattern)
_COULD_BE_HTTP = re.compile(rb"[\r\n]*(?:%s(?:\Z| [^\n]*(?:\Z| HTTP/1\.[01]\r?\n))|\Z)" % TOKEN.pattern)
_ABSOLUTE = re.compile(rb"([A-Za-z]+)://([^/?#]*)/?(.*)", re.DOTALL)
_SIZE_LINE = re.compile(rb"([0-9A-Fa-f]++)[ \t]*+(?:;[^\r\n]*+)?\r\n")
_CHUNKED = (b"Transfer-Encoding", b"chunked")

NOT_HTTP = (
    "This is not HTTP/1.0, HTTP/1.1 or HTTP/2. A client of another protocol needs a service with "
    "`tcp: true` for its host and port."
)


def could_be_http1(start: bytes) -> bool:
    return bool(_COULD_BE_HTTP.match(start))


class _ChunkedReader(ChunkedReader):
    """h11 refuses blanks before a chunk's extension, and a size of over 20 digits. HTTP allows both."""

    def __init__(self, buf: ReceiveBuffer) -> None:
        super().__init__()
        self._buf = cast(ReceiveBuffer, _PlainSizeLines(buf))

    def __call__(self, buf: ReceiveBuffer) -> h11.Data | h11.EndOfMessage | None:
        return super().__call__(self._buf)

    def read_whole_chunks(self, data: bytes) -> tuple[bytes, bytes]:
        """What the whole chunks at the start of `data` hold, and the rest, which is left to h11."""
        if self._bytes_in_chunk or self._bytes_to_discard or self._reading_trailer:
            return b"", data
        chunks, position = [], 0
        while line := _SIZE_LINE.match(data, position):
            start = line.end()
            end = start + int(line[1], 16)
            if end == start or data[end : end + 2] != b"\r\n":
                break
            chunks.append(data[start:end])
            position = end + 2
        return b"".join(chunks), data[position:]


class _PlainSizeLines:
    def __init__(self, buf: ReceiveBuffer) -> None:
        self._buf = buf
        self.maybe_extract_at_most = buf.maybe_extract_at_most
        self.maybe_extract_lines = buf.maybe_extract_lines

    def maybe_extract_next_line(self) -> bytes | bytearray | None:
        line = self._buf.maybe_extract_next_line()
        valid = line and _SIZE_LINE.fullmatch(line)
        return (bytes(valid[1]).lstrip(b"0") or b"0") + b"\r\n" if valid else line


class _Http1(SerialCodec, stock.Http1Connection, LayerCodec):
    serves: bool
    """Whether it reads requests and sends responses."""
    chunked = False
    """Whether the message that is being sent goes in chunks."""
    trailers = b""
    is_last = False
    """Whether the connection ends with this exchange."""
    switches = False
    """Whether another protocol follows this exchange, after a CONNECT or an upgrade."""

    def bad_body(self) -> Exception:
        raise NotImplementedError

    def feed(self, data: bytes) -> Commands:
        """Most of a body need not pass through h11's buffer."""
        if self.state == self.read_body and not len(self.buf):
            assert self.stream_id is not None
            reader, body = self.body_reader, b""
            if isinstance(reader, _ChunkedReader):
                body, data = reader.read_whole_chunks(data)
            elif isinstance(reader, ContentLengthReader) and len(data) < reader._remaining:
                reader._remaining -= len(data)
                body, data = data, b""
            if body:
                yield Deliver(self.stream_id, body)
        if data:
            yield from super().feed(data)

    def handle_event(self, event: events.Event) -> CommandGenerator[None]:
        """Straight to the state: no command here waits for a reply, so the layer never has to pause."""
        if isinstance(event, events.DataReceived):
            self.buf += event.data
        return self.state(event)

    def is_full(self) -> bool:
        return len(self.buf) > CLIENT_PIECE_BYTES and self.state in (self.wait, self.done)

    def buffered_bytes(self) -> int:
        return len(self.buf)

    def leftover(self) -> bytes:
        return bytes(self.buf.maybe_extract_at_most(len(self.buf)) or b"")

    def mark_done(self, *, request: bool = False, response: bool = False) -> CommandGenerator[None]:
        """mitmproxy's own would work out the framing of both heads again."""
        self.request_done |= request
        self.response_done |= response
        if not (self.request_done and self.response_done):
            return
        if self.switches or self.is_last:
            self.state = self.done  # What follows is kept for the next codec.
            if not self.switches:
                yield commands.CloseConnection(self.conn)
            return
        self.request_done = self.response_done = False
        self.request = None
        self.stream_id = self.stream_id + 1 if self.serves and self.stream_id else None
        self.state = self.read_headers
        if self.buf:
            yield from self.state(events.DataReceived(self.conn, b""))

    def wait(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, events.ConnectionClosed):
            yield commands.CloseConnection(self.conn)

    def start_body(self, size: int | None, event: events.Event) -> CommandGenerator[None]:
        if size == 0:
            return self._end_body()
        self.body_reader = _ChunkedReader(self.buf) if size is None else stock.make_body_reader(size)
        self.state = self.read_body
        return self.read_body(event)

    def read_body(self, event: events.Event) -> CommandGenerator[None]:
        assert self.stream_id is not None
        closed = isinstance(event, events.ConnectionClosed)
        try:
            read = self.body_reader.read_eof() if closed else self.body_reader(self.buf)
            while isinstance(read, h11.Data):
                yield Deliver(self.stream_id, bytes(read.data))
                read = self.body_reader(self.buf)
            if read is None and len(self.buf) > HEAD_BYTES:
                raise h11.RemoteProtocolError("an endless chunk header or trailer")
        except h11.ProtocolError:
            self.state = self.wait
            yield Deliver(self.stream_id, StreamBroken("it hung up mid-body") if closed else self.bad_body())
            yield from self.wait(event)
            return
        if read is not None:
            if read.headers:
                yield Deliver(self.stream_id, Headers(read.headers.raw_items()))
            yield from self._end_body()
            if closed:
                yield commands.CloseConnection(self.conn)

    def _end_body(self) -> CommandGenerator[None]:
        assert self.stream_id is not None
        yield Deliver(self.stream_id, END)
        self.state = self.wait
        yield from self.mark_done(request=self.serves, response=not self.serves)

    def send_part(self, stream_id: int, part: Part) -> Commands:
        if isinstance(part, bytes):
            yield b"%x\r\n%b\r\n" % (len(part), part) if self.chunked else part
        elif part is not END:
            self.trailers = bytes(part)
        else:
            if self.chunked:
                yield b"0\r\n%b\r\n" % self.trailers
            self.trailers = b""
            yield from self.mark_done(request=not self.serves, response=self.serves)


class Http1Server(_Http1, stock.Http1Server):
    serves = True
    head_since: float | None = None
    """When the first byte of an unfinished head came."""
    close_after_reply = False
    """Take no request after this one."""

    def __init__(self) -> None:
        super().__init__(new_context())

    def bad_body(self) -> Exception:
        return Refusal(Reason.BAD_REQUEST, "The body's chunks are malformed.")

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if isinstance(event, events.ConnectionClosed):
            if bytes(self.buf).strip():
                yield Malformed(Refusal(Reason.BAD_REQUEST, "The client hung up in the middle of a head."))
            yield commands.CloseConnection(self.conn)
            return
        try:
            if not (request := self._read_head()):
                return
            self.request = request
            size = _request_size(request)
        except Refusal as refusal:
            self.state = self.done
            yield Malformed(refusal, self.request)
            return
        yield Deliver(self.stream_id, request)
        yield from self.start_body(size, event)

    def _read_head(self) -> Request | None:
        while (lines := self.buf.maybe_extract_lines()) == []:
            pass
        if lines is None:
            self.head_since = (self.head_since or time.monotonic()) if self.buf else None
            start = bytes(self.buf)
            if not could_be_http1(start):
                raise Refusal(Reason.BAD_REQUEST, NOT_HTTP)
            if len(start) > HEAD_BYTES:
                raise head_too_large(in_url=b"\n" not in start[:HEAD_BYTES])
            return None
        self.head_since = None
        return _parse_request([bytes(line) for line in lines])

    def send_head(self, stream_id: int, head: Request | Response, end: bool) -> Commands:
        assert isinstance(head, Response) and self.request
        head.data.http_version = b"HTTP/1.1"
        status = head.data.status_code
        if status >= 200 or status == 101:
            self.chunked, self.switches = False, stock.should_make_pipe(self.request, head)
            if not self.switches:
                self._frame(self.request, head, end)
        yield http1.assemble_response_head(head)

    def _frame(self, request: Request, response: Response, end: bool) -> None:
        fields = list(response.headers.fields)
        has_body = request.data.method.upper() != b"HEAD" and response.status_code not in (204, 304)
        if has_body and declared_length(fields) is None:
            self.chunked = request.is_http11 and not end
            if self.chunked or end:
                fields.append(_CHUNKED if self.chunked else (b"Content-Length", b"0"))
        gives_up = not self.request_done and response.status_code >= 300
        if self.close_after_reply or gives_up or request.is_http10:
            fields.append((b"Connection", b"close"))
        self.is_last = b"close" in tokens([*request.headers.fields, *fields], b"connection")
        response.headers.fields = tuple(fields)

    def release(self, stream: StreamState) -> Commands:
        if not stream.end_sent and self.request and self.request.is_http10:
            yield Abort()
        elif not (stream.end_sent and stream.complete):
            yield commands.CloseConnection(self.conn)


def _parse_request(lines: list[bytes]) -> Request:
    if not (line := _REQUEST_LINE.fullmatch(lines[0])):
        raise Refusal(Reason.BAD_REQUEST, NOT_HTTP)
    method, path, version = line.groups()
    scheme = authority = b""
    if method == b"CONNECT":
        authority, path = path, b""
    elif absolute := _ABSOLUTE.fullmatch(path):
        scheme, authority, path = absolute[1].lower(), absolute[2], b"/" + absolute[3]
    try:
        return make_request(method, scheme, authority, path, version, _read_fields(lines[1:], fold=b"\r\n "))
    except (ValueError, IndexError):
        raise Refusal(Reason.BAD_REQUEST, "A header line is malformed.") from None


def _read_fields(lines: list[bytes], *, fold: bytes) -> Fields:
    """`fold` joins a folded field's lines. A request keeps its line break, for the gate to refuse."""
    fields: list[tuple[bytes, bytes]] = []
    for line in lines:
        if line[0] in b" \t":
            name, value = fields.pop()
            fields.append((name, value + fold + line.strip()))
            continue
        name, colon, value = line.partition(b":")
        if not (name and colon):
            raise ValueError
        fields.append((name, value.strip()))
    return with_plain_length(fields)


def _request_size(request: Request) -> int | None:
    """The body's length, or None for chunks."""
    codings = values(request.headers.fields, b"transfer-encoding")
    try:
        validate.validate_headers(request)
        if codings and codings[0].lower() != b"chunked":
            raise ValueError
        size = None if codings else declared_length(request.headers.fields) or 0
    except ValueError:
        why = "A header's name is malformed, or Content-Length and Transfer-Encoding leave the body in doubt."
        raise Refusal(Reason.BAD_REQUEST, why) from None
    if size != 0 and request.data.method == b"CONNECT":
        raise Refusal(Reason.BAD_REQUEST, "A CONNECT can have no body.")
    return size


class Http1Client(_Http1, stock.Http1Client):
    serves = False
    _last_id = 0

    def __init__(self) -> None:
        super().__init__(new_context())

    def bad_body(self) -> Exception:
        return StreamBroken("its body was malformed")

    def next_stream_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def has_room(self, streams: int) -> bool:
        return streams == 0 and self.request is None

    def send_head(self, stream_id: int, head: Request | Response, end: bool) -> Commands:
        assert isinstance(head, Request)
        self.stream_id, self.request = stream_id, head
        self.chunked = not end and declared_length(head.headers.fields) is None
        if self.chunked:
            head.headers.fields += (_CHUNKED,)
        yield http1.assemble_request_head(head)

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if self.request is None or self.stream_id is None or isinstance(event, events.ConnectionClosed):
            yield commands.CloseConnection(self.conn)
            return
        try:
            while response := self._read_head():
                if response.status_code >= 200 or response.status_code == 101:
                    break
                yield Deliver(self.stream_id, response)
            else:
                return
            size = _response_size(self.request, response)
        except (ValueError, IndexError):
            yield Deliver(
                self.stream_id, StreamBroken("its reply was not valid HTTP, or had too large a head")
            )
            yield commands.CloseConnection(self.conn)
            return
        self.switches = stock.should_make_pipe(self.request, response)
        self.is_last = size == -1 or _ends_connection(self.request, response)
        yield Deliver(self.stream_id, response)
        yield from self.start_body(size, event)

    def _read_head(self) -> Response | None:
        while (lines := self.buf.maybe_extract_lines()) == []:
            pass
        if (sum(map(len, lines)) if lines else len(self.buf)) > 2 * HEAD_BYTES:
            raise ValueError
        if lines is None:
            return None
        first, *rest = map(bytes, lines)
        version, status, phrase = _read_response_line(first)
        if not 100 <= status <= 999:
            raise ValueError
        return make_response(status, phrase, _read_fields(rest, fold=b" "), version=version)

    def release(self, stream: StreamState) -> Commands:
        if not self.has_room(0):
            yield commands.CloseConnection(self.conn)


def _response_size(request: Request, response: Response) -> int | None:
    """The body's length, None for chunks, or -1 if it lasts until the origin hangs up."""
    fields = response.headers.fields
    lengths = values(fields, b"content-length")
    size: int | None = -1
    if codings := values(fields, b"transfer-encoding"):
        if [coding.lower() for coding in codings] != [b"chunked"]:  # It would hide the body from masking.
            raise ValueError
        size, fields = None, tuple(without(fields, {b"content-length"}))
    elif lengths:
        size = validate.parse_content_length(lengths[0])
        if len(set(lengths)) > 1:
            raise ValueError
        if len(lengths) > 1:
            fields = (*without(fields, {b"content-length"}), (b"Content-Length", lengths[0]))
    response.headers.fields = fields
    method, status = request.data.method.upper(), response.data.status_code
    bodiless = method == b"HEAD" or status in (101, 204, 304) or (method == b"CONNECT" and status < 300)
    return 0 if bodiless else size


def _ends_connection(request: Request, response: Response) -> bool:
    answered = tokens(response.headers.fields, b"connection")
    if b"close" in answered or b"close" in tokens(request.headers.fields, b"connection"):
        return True
    return response.data.http_version != b"HTTP/1.1" and b"keep-alive" not in answered


def closing_reply(reply: Response) -> bytes:
    """For a client that sent no request which could be answered in the usual way."""
    reply.headers[b"Connection"] = b"close"
    return bytes(http1.assemble_response(reply))
