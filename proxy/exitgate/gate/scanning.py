"""`scan`: looking for keys in what a client sends, before the gate has put any secret into it.

A key is overwritten before the request is judged, so what was judged, and what a person is shown, is what
is sent. Everything is scanned a piece at a time, so that a large body takes turns with other clients' work.
"""

import asyncio
import base64
import io
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise

from exitgate.audit.records import FindingRecord
from exitgate.credentials.scan.scanner import UNSCANNED, Find, Scanner
from exitgate.gate.flow import Flow
from exitgate.gate.redaction import BodyRedactor, Span, overwrite
from exitgate.gate.settings import Snapshot
from exitgate.http import codings
from exitgate.http.fields import Fields, basic, declared_length, tokens, values, without
from exitgate.http.messages import Request
from exitgate.limits import BUFFERED_BODY_BYTES, LARGE_BODY_BYTES, MAX_FINDINGS
from exitgate.policy.model import Policy, ScanMode, strictest_scan
from exitgate.policy.scan_patterns import ScanPattern
from exitgate.reasons import Reason, Refusal

_PIECE_BYTES = 32 * 1024
_WAIT_SECONDS = 5
"""For a body of undeclared length to end. Its client may be waiting for an answer, so then it streams."""
_GRPC_WAIT_SECONDS = 0.2
_GRPC_PREFIX_BYTES = 5
_UNSCANNED_VALUES = (b"host", b"content-length", b"proxy-authorization")
"""The host is scanned by itself, a length is no key, and the client's login for the gate is not sent on."""
_CHECKSUM_HEADERS = (
    b"content-md5",
    b"content-digest",
    b"repr-digest",
    b"digest",
    b"x-amz-checksum-",
    b"x-amz-trailer",
    b"x-goog-hash",
    b"x-ms-content-crc64",
    b"x-hub-signature",
)


class Scanners:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._compiled_for: tuple[ScanPattern, ...] | None = None
        self._compiling = asyncio.Lock()

    async def start(self, mode: ScanMode, snapshot: Snapshot, flow: Flow) -> "Scan":
        """New patterns and new values of secrets are compiled in a thread."""
        arguments = snapshot.policy, snapshot.keyring, self._key
        async with self._compiling:
            if self._compiled_for != snapshot.policy.scanning.patterns:
                await asyncio.to_thread(Scanner, *arguments)
                self._compiled_for = snapshot.policy.scanning.patterns
            forms = snapshot.keyring.shared_forms()
            if not forms.is_compiled:
                await asyncio.to_thread(forms.compile)
        return Scan(mode, Scanner(*arguments), snapshot, flow)


class Scan:
    """One request's, and its WebSocket's."""

    def __init__(self, mode: ScanMode, scanner: Scanner, snapshot: Snapshot, flow: Flow) -> None:
        assert flow.request
        self.mode = mode
        self.scanner = scanner
        self.snapshot = snapshot
        self.findings: list[FindingRecord] = []
        """Those that no record has yet."""
        self.refusal: Refusal | None = None
        self._flow = flow
        self._request: Request = flow.request
        self._seen: set[tuple[str, str]] = set()

    def check(self) -> None:
        if self.refusal:
            raise self.refusal

    def satisfies(self, mode: ScanMode, policy: Policy) -> bool:
        """Whether it does all that a later policy asks for."""
        had, wanted = self.snapshot.policy, policy.scanning
        return (
            strictest_scan((self.mode, mode)) == self.mode
            and set(wanted.patterns) <= set(had.scanning.patterns)
            and wanted.excused >= had.scanning.excused
        )

    def head(self, host_spellings: Iterable[str]) -> None:
        request = self._request
        hosts = "\n".join(host_spellings).encode()
        self._note(self.scanner.find(hosts), "host", fixed="it is in the host's name")
        self._note(self.scanner.find(request.data.method), "method", fixed="it is the method")
        path, question_mark, query = request.data.path.partition(b"?")
        new_path, new_query = self._texts([("path", path), ("query", query)])
        request.data.path = path[:1] + new_path[1:] + question_mark + new_query
        request.headers.fields = self.fields(request.headers.fields, "header")

    def fields(self, fields: Fields, part: str) -> tuple[tuple[bytes, bytes], ...]:
        """`part` is "header" or "trailer"."""
        if not fields:
            return ()
        names = b"\n".join(name for name, _ in fields)
        self._note(self.scanner.find(names), part, fixed=f"it is in a {part}'s name")
        places = {
            index: f"{part}:{name.decode('latin-1')}"
            for index, (name, _) in enumerate(fields)
            if name.lower() not in _UNSCANNED_VALUES
        }
        changed = [value for _, value in fields]
        logins = {index: login for index in places if (login := basic(changed[index]))}
        decoded = self._texts([(places[index], login[1]) for index, login in logins.items()])
        for (index, (scheme, before)), after in zip(logins.items(), decoded, strict=True):
            if after != before:
                changed[index] = scheme + base64.b64encode(after)
            if self.snapshot.keyring.finder.find(after):  # In base64, a pattern might match the placeholder.
                del places[index]
        texts = self._texts([(place, changed[index]) for index, place in places.items()])
        for index, text in zip(places, texts, strict=True):
            changed[index] = text
        return tuple((name, value) for (name, _), value in zip(fields, changed, strict=True))

    def _texts(self, placed: Sequence[tuple[str, bytes]]) -> list[bytes]:
        """Each text as it is to be sent. They take one search, since a head may have thousands."""
        joined = b"\n".join(text for _, text in placed)
        starts = list(accumulate((len(text) + 1 for _, text in placed), initial=0))
        spans: list[Span] = []
        for find in self.scanner.find(joined):
            place, _ = placed[bisect_right(starts, find.start) - 1]
            spans += self._note([find], place)
        joined = overwrite(joined, spans)
        return [joined[start : end - 1] for start, end in pairwise(starts)]

    async def body(self, *, is_model_call: bool) -> None:
        """Scans it now if it can be held whole, and otherwise as it streams."""
        try:
            decoder = _decoder(self._request.headers.fields)
            if decoder:
                await self._coded_body(decoder)
                return
        except codings.Undecodable:
            why = (
                "it is not in one valid Content-Encoding of gzip, deflate, br and zstd, or has a "
                "grpc-encoding. Send it uncompressed"
            )
            self._unreadable(Reason.BAD_REQUEST, why)
        if not self.refusal:
            await self._plain_body(LARGE_BODY_BYTES if is_model_call else BUFFERED_BODY_BYTES)

    async def _plain_body(self, limit: int) -> None:
        body, fields = self._flow.body, self._request.headers.fields
        is_grpc = any(value.startswith(b"application/grpc") for value in values(fields, b"content-type"))
        wait = _GRPC_WAIT_SECONDS if is_grpc else _WAIT_SECONDS
        must_end = limit == LARGE_BODY_BYTES or declared_length(fields) is not None
        content = None
        with suppress(TimeoutError):
            async with asyncio.timeout(None if must_end else wait):
                content = await body.read(limit)
        if content is None:
            body.pass_through(self._stream("body", self._why_body_is_fixed(), grpc=is_grpc))
        elif content:
            # With the only reference to it, the buffer changes it in place and needs no more memory.
            buffer, content = io.BytesIO(content), None
            body.replace(b"")
            await self._in_place(buffer, self._stream("body", self._why_body_is_fixed()))
            body.replace(buffer.getvalue())
        self.fields(body.trailers, "trailer")

    async def _coded_body(self, decoder: codings.Decoder) -> None:
        """It is sent as it came, unless a key is overwritten: then it goes with no coding."""
        body, too_large = self._flow.body, f"it is compressed, and over {LARGE_BODY_BYTES >> 20} MiB"
        content = await body.read(LARGE_BODY_BYTES)
        if content is None:
            self._unreadable(Reason.TOO_LARGE, too_large)
            return
        self.fields(body.trailers, "trailer")
        with self._flow.share.reservation() as memory:
            await memory.reserve(decoder.memory)
            stream, size = self._stream("body", self._why_body_is_fixed()), 0
            for piece in _decoded(decoder, content):
                size += len(piece)
                if size > LARGE_BODY_BYTES:
                    stream.scan(b"", last=True)
                    self._unreadable(Reason.TOO_LARGE, f"{too_large} once decoded")
                    return
                stream.scan(piece)
                await self._flow.share.pause()
            stream.scan(b"", last=True)
            if stream.changed and not self.refusal:
                await self._send_decoded(content, size)

    async def _send_decoded(self, content: bytes, size: int) -> None:
        body, headers = self._flow.body, self._request.headers
        decoder, stream, plain = _decoder(headers.fields), self._stream("body"), io.BytesIO()
        assert decoder
        await body.reserve(size)
        for piece in _decoded(decoder, content):
            plain.write(stream.scan(piece))
            await self._flow.share.pause()
        plain.write(stream.scan(b"", last=True))
        body.replace(plain.getvalue())
        headers.fields = tuple(without(headers.fields, {b"content-encoding"}))

    async def message(self, message: bytes) -> bytes:
        """What to send in the place of a whole WebSocket message."""
        buffer = io.BytesIO(message)
        await self._in_place(buffer, self._stream("message"))
        self.check()
        return buffer.getvalue()

    async def _in_place(self, buffer: io.BytesIO, stream: "_Stream") -> None:
        read = written = 0
        last = False
        while not (last or self.refusal):
            buffer.seek(read)
            piece = buffer.read(_PIECE_BYTES)
            read, last = read + len(piece), len(piece) < _PIECE_BYTES
            released = stream.scan(piece, last=last)
            if stream.changed:
                buffer.seek(written)
                buffer.write(released)
            written += len(released)
            await self._flow.share.pause()

    def _stream(self, place: str, fixed: str | None = None, *, grpc: bool = False) -> "_Stream":
        return _Stream(self, lambda finds: self._note(finds, place, fixed), grpc)

    def _why_body_is_fixed(self) -> str | None:
        """Why the origin would reject a body that was changed, if it would."""
        fields = self._request.headers.fields
        login = b"".join(values(fields, b"authorization"))
        if login.startswith(b"AWS4-") and not self.snapshot.keyring.finder.find(login):
            return "the client signed the body"
        has_checksum = (
            any(name.lower().startswith(_CHECKSUM_HEADERS) for name, _ in fields)
            or set(values(fields, b"x-amz-content-sha256")) - {b"UNSIGNED-PAYLOAD"}
            or b"application/x-git-receive-pack-request" in values(fields, b"content-type")
            or b"digest=" in self._request.data.path  # A container registry's blob.
        )
        return "the body has a checksum or a signature" if has_checksum else None

    def _note(self, finds: Sequence[Find], place: str, fixed: str | None = None) -> list[Span]:
        """Gives what is to be overwritten. `fixed` says why that cannot be done here."""
        if not finds:
            return []
        place = self.snapshot.keyring.redact(place).lower()[:80]
        if not all(find.fingerprint for find in finds):
            self._unreadable(Reason.TOO_LARGE, "it has too many matches of the policy's `patterns`", place)
            finds = [find for find in finds if find.fingerprint]
        refuses = self.mode == "deny" or (self.mode == "redact" and fixed)
        if finds and refuses and not self.refusal:
            self.refusal = _found(finds[0], place, fixed if self.mode == "redact" else None)
            self._record(finds[0].kind, place, finds[0].fingerprint)
        for find in finds:
            if len(self._seen) < MAX_FINDINGS:
                self._record(find.kind, place, find.fingerprint)
        return [(find.start, find.end) for find in finds] if self.mode == "redact" and not fixed else []

    def _record(self, kind: str, place: str, fingerprint: str) -> None:
        if (place, fingerprint) not in self._seen:
            self._seen.add((place, fingerprint))
            action: ScanMode = "deny" if self.refusal else self.mode
            self.findings.append({"kind": kind, "place": place, "fingerprint": fingerprint, "action": action})

    def _unreadable(self, reason: Reason, why: str, place: str = "body") -> None:
        """`log` never stops a request, so it records that it could not look."""
        if self.mode == "log":
            self._record(UNSCANNED, place, "")
        elif not self.refusal:
            self.refusal = Refusal(
                reason, f"The request's {place} must be scanned for keys (scan), and {why}."
            )


class _Stream:
    """One body or message. The engine sees it as a `gate.flow.BodyFilter`."""

    def __init__(self, scan: Scan, note: Callable[[Sequence[Find]], list[Span]], grpc: bool) -> None:
        self.changed = False
        self.held_bytes = 0
        self._scan = scan
        self._note = note
        self._stream = scan.scanner.stream()
        self._redactor = BodyRedactor() if scan.mode == "redact" else None
        self._grpc = _GrpcFraming() if grpc else None

    def feed(self, chunk: bytes, *, last: bool) -> bytes:
        # A gRPC client may send nothing more until its message is answered, so none of it is held back.
        ends_message = self._grpc is not None and self._grpc.ends_message(chunk)
        released = self.scan(chunk, last=last or ends_message)
        self.held_bytes += len(chunk) - len(released)
        self._scan.check()
        return released

    def scan(self, chunk: bytes, *, last: bool = False) -> bytes:
        released = self._redacted(*self._stream.feed(chunk))
        if last:
            released += self._redacted(*self._stream.flush())
        return released

    def _redacted(self, released: bytes, finds: Sequence[Find]) -> bytes:
        spans = self._note(finds)
        self.changed |= bool(spans)
        return self._redactor.overwrite(released, spans) if self._redactor else released


class _GrpcFraming:
    """Each message follows a byte of flags and four of length."""

    def __init__(self) -> None:
        self._prefix = b""
        self._left = 0

    def ends_message(self, chunk: bytes) -> bool:
        data, position = self._prefix + chunk, self._left
        while position + _GRPC_PREFIX_BYTES <= len(data):
            position += _GRPC_PREFIX_BYTES + int.from_bytes(
                data[position + 1 : position + _GRPC_PREFIX_BYTES]
            )
        self._prefix, self._left = data[position:], max(0, position - len(data))
        return position == len(data)


def _decoder(fields: Fields) -> codings.Decoder | None:
    if set(tokens(fields, b"grpc-encoding")) - {b"identity"}:
        raise codings.Undecodable
    # aws-chunked only puts lengths between the body's parts.
    named = (name for name in tokens(fields, b"content-encoding") if name != b"aws-chunked")
    return codings.decoder(b",".join(named))


def _decoded(decoder: codings.Decoder, content: bytes) -> Iterator[bytes]:
    """With an empty piece now and then, to pause at: a stream can be slow to decode and give nothing."""
    for start in range(0, len(content), _PIECE_BYTES):
        yield from decoder.feed(content[start : start + _PIECE_BYTES])
        yield b""
    decoder.finish()


def _found(find: Find, place: str, fixed: str | None) -> Refusal:
    why = f"A key of the kind {find.kind} was found in the request's {place} (scan), and was not sent."
    if fixed:
        why += f" It cannot be redacted, because {fixed}."
    why += f' Take it out, or if it is no secret, add to the policy: not_secrets: ["{find.fingerprint}"]'
    return Refusal(Reason.SECRET_FOUND, why)
