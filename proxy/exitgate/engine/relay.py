"""Carrying an admitted request to its origin, and the answer back through the gate's filter."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from exitgate import faults
from exitgate.engine.body import RequestBody, fits, pieces
from exitgate.engine.download import Download, check_length
from exitgate.engine.mitm.codec import StreamBroken
from exitgate.engine.outbound import SAFE_METHODS, choose_protocol, has_body, outbound
from exitgate.engine.shares import ClientShare
from exitgate.engine.transport.connection import Stream
from exitgate.engine.transport.dial import refused_by_proxy
from exitgate.engine.transport.pool import OriginConnection, Pool, UpstreamProtocol
from exitgate.engine.tunnels import Tunnel, accepts_websocket
from exitgate.gate.flow import Destination, Flow
from exitgate.gate.masking import ResponseFilter
from exitgate.gate.pipeline import Forward, Gate
from exitgate.http.fields import Fields, declared_length, end_to_end, well_formed
from exitgate.http.messages import END, Headers, Part, Request, Response, is_websocket, make_response
from exitgate.limits import PIECE_BYTES, REFRESH_SECONDS, Limits
from exitgate.network.listen import format_address
from exitgate.reasons import Reason, Refusal

_MAX_INTERIM = 100


class Relay:
    def __init__(
        self, gate: Gate, pool: Pool, limits: Limits, flow: Flow, client_stream: Stream, share: ClientShare
    ) -> None:
        assert flow.request
        self.body = RequestBody(flow.request, client_stream, share)
        self._share = share
        self._tunnel: Tunnel | None = None
        self._gate = gate
        self._pool = pool
        self._limits = limits
        self._flow = flow
        self.client_stream = client_stream
        self._origin: Stream | None = None
        self._upload: asyncio.Task[None] | None = None
        self.must_finish = False
        """A login's refresh token has been sent, and the reply may hold the only one that still works."""

    @property
    def last_active_at(self) -> float:
        return max(self.client_stream.last_active_at, self._origin.last_active_at if self._origin else 0)

    def buffered_bytes(self) -> int:
        """What is read ahead, what is being passed on, and what the origin's side holds."""
        origin = self._origin
        held = self.body.unreserved_bytes() + (self._tunnel.unreserved_bytes() if self._tunnel else 0)
        if origin is None:
            return held
        in_hand = (
            PIECE_BYTES
            if self.client_stream.connection.is_behind(self.client_stream)
            or origin.connection.is_behind(origin)
            else 0
        )
        return (
            held
            + in_hand
            + (origin.buffered if origin.connection.codec.multiplexed else origin.connection.buffered_bytes())
        )

    async def run(self, forward: Forward) -> Response | None:
        """Gives the reply, if the gate has held the origin's and made one in its place."""
        request = self._flow.request
        assert request
        protocol = choose_protocol(request, forward.destination)
        if self.client_stream.failure:
            raise self.client_stream.failure
        try:
            if protocol is UpstreamProtocol.RAW:
                self._use(await self._dial(forward.destination, protocol), body=True)
                await self._take_over(make_response(200, b"OK")).relay_bytes()
                return None
            if forward.attempt.refresh:
                return await self._refresh_login(request, forward, protocol)
            response = await self._send_with_retry(request, forward, protocol)
            if response.status_code == 101:
                await self._upgrade(request, response, forward)
            else:
                await self._download(request, response, forward)
            return None
        finally:
            self._hang_up()

    async def _refresh_login(
        self, request: Request, forward: Forward, protocol: UpstreamProtocol
    ) -> Response:
        """On a new connection that carries nothing else, so that no other request can break it."""
        refresh = forward.attempt.refresh
        assert refresh
        protocol = UpstreamProtocol.HTTP1 if protocol is UpstreamProtocol.HTTP2 else protocol
        origin = await self._dial(forward.destination, protocol)
        quiet, body = replace(forward, final_replies_only=True), bytearray()
        self.must_finish = True
        try:
            async with asyncio.timeout(REFRESH_SECONDS):
                head = await self._send(request, quiet, protocol, origin, repeatable=False)
                assert self._origin
                with suppress(StreamBroken):  # JSON shows by itself whether it is whole.
                    while len(body) <= refresh.max_reply_bytes:
                        part = await self._origin.receive()
                        if not isinstance(part, bytes):
                            break
                        body += part
            self._flow.bytes_received = len(body)
            return await refresh.complete(head, bytes(body), self._gate.snapshot.keyring)
        except TimeoutError:
            why = f"The token server did not answer within {REFRESH_SECONDS} s."
            raise Refusal(Reason.UPSTREAM_ERROR, why, status=504) from None
        finally:
            self.must_finish = False

    def _hang_up(self) -> None:
        if self._upload:
            self._upload.cancel()
        if self._origin:
            self._origin.close()

    async def _dial(
        self, destination: Destination, protocol: UpstreamProtocol, *, multiplex: bool = False
    ) -> OriginConnection:
        seconds = self._limits.connect_timeout
        try:
            async with asyncio.timeout(seconds):
                return await (self._pool.share_or_dial if multiplex else self._pool.dial)(
                    destination, protocol
                )
        except TimeoutError:
            why = f"No connection to {destination.target.authority} within {seconds:g} s (--connect-timeout)."
            raise Refusal(Reason.UPSTREAM_ERROR, why, status=504) from None

    def _use(self, origin: OriginConnection, *, body: bool) -> Stream:
        self._flow.address = format_address(origin.address)
        self._origin = origin.open(self.client_stream.connection, has_body=body)
        if self._origin.failure and not self._origin.parts:
            raise self._origin.failure
        return self._origin

    async def _send_with_retry(
        self, request: Request, forward: Forward, protocol: UpstreamProtocol
    ) -> Response:
        """Send the request, and again on a new connection if that is safe and the first one failed it."""
        body, destination = self.body, forward.destination
        await body.gather()
        repeatable = body.whole and request.data.method in SAFE_METHODS
        pooled = await self._pooled_connection(destination, protocol, repeatable=repeatable)
        repeatable = repeatable and pooled is not None
        try:
            origin = pooled or await self._dial(destination, protocol, multiplex=True)
            return await self._send(request, forward, protocol, origin, repeatable=repeatable)
        except StreamBroken as broken:
            if broken.fault or not (body.resendable and (repeatable or broken.unprocessed)):
                raise
        self._hang_up()
        body.rewind()
        origin = await self._dial(destination, protocol)
        return await self._send(request, forward, protocol, origin, repeatable=False)

    async def _pooled_connection(
        self, destination: Destination, protocol: UpstreamProtocol, *, repeatable: bool
    ) -> OriginConnection | None:
        origin = self._pool.find_reusable(
            destination, protocol, self.client_stream.connection, repeatable=repeatable
        )
        if origin and origin.liveness:
            if not (await origin.liveness.confirm() and origin.has_room):
                return None
            origin.liveness.note_request()
        return origin

    async def _send(
        self,
        request: Request,
        forward: Forward,
        protocol: UpstreamProtocol,
        origin: OriginConnection,
        *,
        repeatable: bool,
    ) -> Response:
        body, http2 = self.body, origin.connection.codec.multiplexed
        bodiless = not has_body(body.ahead)
        if body.whole:
            self._check_upload(body.size_ahead, whole=True)
        head = outbound(request, body.ahead, forward.destination, protocol, http2=http2)
        stream = self._use(origin, body=not bodiless)
        stream.repeatable = repeatable
        stream.send_head(head, end=bodiless)
        self._flow.sent_whole = bodiless
        # Only in HTTP/2 can an origin say that it did not process a request.
        body.resendable = body.resendable and (repeatable or http2)
        if bodiless or (body.whole and not http2 and body.size_ahead <= PIECE_BYTES):
            while not stream.end_sent:
                await self._send_to_origin(forward, stream, await body.next_to_send())
        else:
            body.invite()
            self._upload = self._share.create_task(partial(self._upload_rest, forward, stream))
        if not (repeatable or http2):  # At once, while the connection is known to be open.
            origin.connection.flush()
        response = await self._final_head(request, stream, forward)
        self._pool.note_reply(origin, response)
        stream.repeatable = False
        body.forget_sent()
        if protocol is UpstreamProtocol.HTTP1_TO_PROXY and response.status_code == 407:
            raise StreamBroken(f"the upstream proxy failed: {refused_by_proxy(407)}")
        return response

    async def _upload_rest(self, forward: Forward, origin: Stream) -> None:
        try:
            while not origin.end_sent:
                for piece in pieces(await self.body.next_to_send()):
                    if isinstance(piece, bytes):
                        await self._share.pause()
                    elif self._gave_up_on_refusal():
                        return  # The origin is not told of an end, and the rest of its answer still comes.
                    await self._send_to_origin(forward, origin, piece)
                    await origin.drain()
        except StreamBroken:  # The download sees it too, after any early answer.
            pass
        except Exception as error:
            origin.fail(error if isinstance(error, Refusal) else faults.report(error))

    def _gave_up_on_refusal(self) -> bool:
        """In HTTP/2, curl ends its body short as soon as it has the head of a refusal."""
        assert self._flow.request
        declared = declared_length(self._flow.request.headers.fields) or 0
        return self._flow.replied and (self._flow.status or 0) >= 300 and self.body.bytes_sent < declared

    async def _send_to_origin(self, forward: Forward, origin: Stream, part: Part) -> None:
        body, size = self.body, len(part) if isinstance(part, bytes) else 0
        self._check_upload(body.bytes_sent + size, whole=not isinstance(part, bytes))
        await body.count_sent(size)
        origin.send(self._gate.filter_trailers(forward, part) if isinstance(part, Headers) else part)
        self._flow.sent_whole = part is END

    def _check_upload(self, size: int, *, whole: bool) -> None:
        assert self._flow.request
        if not fits(declared_length(self._flow.request.headers.fields), size, whole=whole):
            raise Refusal(Reason.BAD_REQUEST, "The body's length is not what its Content-Length says.")

    async def _final_head(self, request: Request, origin: Stream, forward: Forward) -> Response:
        for _ in range(_MAX_INTERIM):
            response = await origin.receive_head()
            _check_fields(response.headers.fields)
            if response.status_code >= 200 or response.status_code == 101:
                self._flow.status = response.status_code
                return response
            if response.status_code != 100 and not (request.is_http10 or forward.final_replies_only):
                self.client_stream.send_head(_filtered_head(response, forward.filter), end=False)
        raise StreamBroken("it sent interim replies without end")

    async def _download(self, request: Request, response: Response, forward: Forward) -> None:
        response_filter = forward.filter
        flow, client_stream, origin = self._flow, self.client_stream, self._origin
        assert origin
        bodiless = request.data.method.upper() == b"HEAD" or response.status_code in (204, 304)
        expected = 0 if bodiless else declared_length(response.headers.fields)
        response = _filtered_head(response, response_filter)
        if (
            bodiless and origin.connection.codec.multiplexed
        ):  # Some clients take a 304's length for a promise of data.
            await origin.peek(1)
        if origin.only_end_left:
            check_length(expected, 0, whole=True)
        flow.replied = True
        client_stream.send_head(response, end=origin.only_end_left)
        part = await Download(flow, self._share, origin, client_stream, response_filter, expected).run()
        await client_stream.drain()
        if isinstance(part, Headers) and (request.is_http2 or not forward.final_replies_only):
            _check_fields(part.fields)
            client_stream.send(response_filter.trailers(part))
        if origin.end_sent or response.status_code >= 300:
            client_stream.send(END)
        else:
            await self._finish_upload(origin)

    async def _finish_upload(self, origin: Stream) -> None:
        """An origin may say yes before it has read all."""
        assert self._upload
        self.client_stream.send(END)
        origin.on_broken = self._upload.cancel
        if not origin.failure:
            await asyncio.wait([self._upload])
        if (
            not origin.end_sent and not origin.connection.codec.multiplexed
        ):  # In HTTP/2 this is how a call may end.
            raise StreamBroken("it answered early, and did not get the whole body")

    async def _upgrade(self, request: Request, response: Response, forward: Forward) -> None:
        if not (is_websocket(request) and accepts_websocket(request, response)):
            raise StreamBroken("it switched to a protocol other than plain WebSocket")
        response = _filtered_head(response, forward.filter)
        response.headers.fields += ((b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))
        await self._take_over(response).relay_websocket(forward.filter, forward.fill_message)

    def _take_over(self, response: Response) -> Tunnel:
        """Answer, and go on in raw bytes on both connections."""
        assert self._origin
        self._flow.replied = True
        self._flow.status = response.status_code
        on_broken = self.client_stream.on_broken
        self.client_stream.send_head(response, end=True)
        self.client_stream.send(END)
        self.client_stream, self._origin = self.client_stream.connection.raw(), self._origin.connection.raw()
        self.client_stream.on_broken = on_broken
        self._tunnel = Tunnel(self._flow, self.body, self._share, self.client_stream, self._origin)
        return self._tunnel


def _filtered_head(response: Response, response_filter: ResponseFilter) -> Response:
    response.headers.fields = tuple(end_to_end(response.headers.fields))
    response_filter.head(response)
    return response


def _check_fields(fields: Fields) -> None:
    if not well_formed(fields):
        raise StreamBroken("its reply had a malformed header")
