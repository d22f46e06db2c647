"""Carrying an admitted request to its origin, and the answer back through the addon's filter."""

import asyncio

from mitmproxy.http import Headers, Request, Response

from exitgate import faults
from exitgate.engine import tunnels
from exitgate.engine.dial import refused_by_proxy
from exitgate.engine.flow import Flow
from exitgate.engine.hooks import Addon, Destination, Forward, ResponseFilter
from exitgate.engine.messages import (
    END,
    Fields,
    Part,
    declared_length,
    end_to_end,
    is_websocket,
    make_response,
    well_formed,
)
from exitgate.engine.outbound import SAFE_METHODS, choose_speak, outbound
from exitgate.engine.pool import Origin, Pool, Speak
from exitgate.engine.stream import Broken, Stream
from exitgate.limits import Limits
from exitgate.network.listen import spell
from exitgate.reasons import Reason, Refusal

_MAX_INTERIM = 100


class Relay:
    def __init__(self, addon: Addon, pool: Pool, limits: Limits, flow: Flow, client: Stream) -> None:
        self._addon = addon
        self._pool = pool
        self._limits = limits
        self._flow = flow
        self.client = client
        self._origin: Stream | None = None
        self._upload: asyncio.Task[None] | None = None

    @property
    def active(self) -> float:
        return max(self.client.active, self._origin.active if self._origin else 0)

    async def run(self, forward: Forward) -> None:
        request = self._flow.request
        assert request
        speak = choose_speak(request, forward.destination)
        try:
            if speak is Speak.RAW:
                origin = await self._open(forward.destination, speak, fresh=True)
                self._origin = origin.open()
                await tunnels.relay_bytes(self._flow, *self._take_over(make_response(200, b"OK")))
                return
            response = await self._ask(request, forward, speak)
            if response.status_code == 101:
                await self._upgrade(request, response, forward.filter)
            else:
                await self._download(request, response, forward.filter)
        finally:
            if self._upload:
                self._upload.cancel()
            if self._origin:
                self._origin.close()

    async def _open(self, destination: Destination, speak: Speak, *, fresh: bool) -> Origin:
        if self.client.failure:
            raise self.client.failure
        origin = None if fresh else self._pool.free(destination, speak)
        try:
            if origin is None:
                async with asyncio.timeout(self._limits.connect_timeout):
                    origin = await (self._pool.dial if fresh else self._pool.share_or_dial)(
                        destination, speak
                    )
        except TimeoutError:
            seconds = self._limits.connect_timeout
            why = f"No connection to {destination.target.authority} within {seconds:g} s (--connect-timeout)."
            raise Refusal(Reason.UPSTREAM_ERROR, why, status=504) from None
        self._flow.address = spell(origin.address)
        return origin

    async def _ask(self, request: Request, forward: Forward, speak: Speak) -> Response:
        """Send the request, and again on a new connection if the first was closed just as we took it."""
        flow, whole = self._flow, self.client.complete
        while whole and self.client.parts:
            flow.ahead.append(await self.client.receive())
        origin = await self._open(forward.destination, speak, fresh=False)
        harmless = origin.used and request.data.method in SAFE_METHODS
        try:
            return await self._send(request, forward, speak, origin)
        except Broken as broken:
            if not (whole and (harmless or broken.unprocessed)):
                raise
        assert self._origin
        self._origin.close()
        flow.bytes_sent = 0
        return await self._send(
            request, forward, speak, await self._open(forward.destination, speak, fresh=True)
        )

    async def _send(self, request: Request, forward: Forward, speak: Speak, origin: Origin) -> Response:
        flow = self._flow
        whole = END in flow.ahead
        if whole:
            self._check_upload(sum(len(part) for part in flow.ahead if isinstance(part, bytes)))
        body = flow.ahead not in ([END], [b"", END])
        head = outbound(request, forward.destination, speak, http2=origin.link.codec.multiplexed, body=body)
        stream = self._origin = origin.open()
        if stream.failure:
            raise stream.failure
        stream.send_head(head, end=not body)
        if whole and not (body and origin.link.codec.multiplexed):
            for part in flow.ahead:
                self._pass_up(stream, part)
        else:
            flow.invite_body()
            self._upload = asyncio.create_task(self._upload_rest(stream))
        response = await self._final_head(request, stream, forward.filter)
        if speak is Speak.HTTP1_TO_PROXY and response.status_code == 407:
            raise Broken(f"the company proxy failed: {refused_by_proxy(407)}")
        return response

    async def _upload_rest(self, origin: Stream) -> None:
        ahead = list(self._flow.ahead)
        try:
            while not origin.ended:
                self._pass_up(origin, ahead.pop(0) if ahead else await self.client.receive())
                await origin.drain()
        except Broken:  # The download sees it too, after any early answer.
            pass
        except Exception as error:
            origin.fail(error if isinstance(error, Refusal) else faults.report(error))

    def _pass_up(self, origin: Stream, part: Part) -> None:
        if isinstance(part, bytes):
            self._flow.bytes_sent += len(part)
            origin.send(part)
            return
        self._check_upload(self._flow.bytes_sent)
        origin.send(part if part is END else self._addon.requesttrailers(self._flow, part))

    def _check_upload(self, size: int) -> None:
        """HTTP/2 can end a body early, and the origin would take the next request for the rest of it."""
        assert self._flow.request
        if declared_length(self._flow.request.headers.fields) not in (None, size):
            raise Refusal(Reason.BAD_REQUEST, "The body is not as long as its Content-Length says.")

    async def _final_head(self, request: Request, origin: Stream, through: ResponseFilter) -> Response:
        for _ in range(_MAX_INTERIM):
            response = await origin.receive_head()
            _check_fields(response.headers.fields)
            if response.status_code >= 200 or response.status_code == 101:
                self._flow.status = response.status_code
                return response
            if response.status_code != 100 and not request.is_http10:
                self.client.send_head(_passed_on(response, through), end=False)
        raise Broken("it sent interim replies without end")

    async def _download(self, request: Request, response: Response, through: ResponseFilter) -> None:
        flow, client, origin = self._flow, self.client, self._origin
        assert origin
        bodiless = request.data.method.upper() == b"HEAD" or response.status_code in (204, 304)
        expected = 0 if bodiless else declared_length(response.headers.fields)
        response = _passed_on(response, through)
        if origin.empty:
            _check_download(expected, 0)
        flow.replied = True
        client.send_head(response, end=origin.empty)
        while isinstance(part := await origin.receive(), bytes):
            flow.bytes_received += len(part)
            for index, piece in enumerate(through.data(part)):
                if index:  # One chunk can inflate a thousandfold, and other clients are waiting.
                    await asyncio.sleep(0)
                client.send(piece)
                await client.drain()
        _check_download(expected, flow.bytes_received)
        client.send(through.end())
        await client.drain()
        if isinstance(part, Headers):
            _check_fields(part.fields)
            client.send(through.trailers(part))
        if origin.ended or response.status_code >= 300:
            client.send(END)
        else:
            await self._finish_upload(origin)

    async def _finish_upload(self, origin: Stream) -> None:
        """An origin may say yes before it has read all."""
        assert self._upload
        self.client.send(END)
        origin.on_broken = self.client.on_broken = self._upload.cancel
        if not origin.failure:
            await asyncio.wait([self._upload])

    async def _upgrade(self, request: Request, response: Response, through: ResponseFilter) -> None:
        if not (is_websocket(request) and tunnels.accepts_websocket(request, response)):
            raise Broken("it switched to a protocol other than plain WebSocket")
        response = _passed_on(response, through)
        response.headers.fields += ((b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))
        await tunnels.relay_websocket(self._flow, *self._take_over(response), through)

    def _take_over(self, response: Response) -> tuple[Stream, Stream]:
        """Answer, and go on in raw bytes on both connections."""
        assert self._origin
        self._flow.replied = True
        self._flow.status = response.status_code
        on_broken = self.client.on_broken
        self.client.send_head(response, end=True)
        self.client.send(END)
        self.client, self._origin = self.client.link.raw(), self._origin.link.raw()
        self.client.on_broken = on_broken
        return self.client, self._origin


def _passed_on(response: Response, through: ResponseFilter) -> Response:
    response.headers.fields = tuple(end_to_end(response.headers.fields))
    through.head(response)
    return response


def _check_fields(fields: Fields) -> None:
    if not well_formed(fields):
        raise Broken("its reply had a malformed header")


def _check_download(expected: int | None, size: int) -> None:
    if expected not in (None, size):
        raise Broken("its body was not as long as it said")
