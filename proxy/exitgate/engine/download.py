"""A reply's body on its way from the origin, through the gate's filter, to the client.

`_move` does all the moving. The origin's connection calls it as data comes, and the exchange's task wakes
only to wait: for a slow reader, or for its client's next turn.
"""

from collections.abc import Iterator

from exitgate.engine.body import fits
from exitgate.engine.mitm.codec import StreamBroken
from exitgate.engine.shares import ClientShare
from exitgate.engine.transport.connection import Stream
from exitgate.gate.flow import Flow
from exitgate.gate.masking import ResponseFilter
from exitgate.http.messages import Part


class Download:
    def __init__(
        self,
        flow: Flow,
        share: ClientShare,
        origin: Stream,
        client: Stream,
        response_filter: ResponseFilter,
        length: int | None,
    ) -> None:
        self._flow = flow
        self._share = share
        self._origin = origin
        self._client = client
        self._filter = response_filter
        self._length = length
        self._unsent: Iterator[bytes] = iter(())
        """The rest of what the filter makes of one piece, which can inflate a thousandfold."""

    async def run(self) -> Part:
        """Gives what follows the body: trailers or the end."""
        origin = self._origin
        with self._share.reservation() as memory:
            if self._filter.memory and await origin.peek(1):
                await memory.reserve(self._filter.memory)
            while True:
                if not self._move():
                    await self._share.pause()
                elif origin.parts:
                    break
                else:
                    await origin.handle_data(self._move_at_once)
                await self._client.drain()
            check_length(self._length, self._flow.bytes_received, whole=True)
            self._client.send(self._filter.end())
        return await origin.receive()

    def _move(self) -> bool:
        """Whether all the data that has come was moved, with no need to wait."""
        client = self._client
        while True:
            for piece in self._unsent:
                client.send(piece)
                if client.connection.is_behind(client) or self._share.turn_is_over:
                    return False
            data = self._origin.parts and self._origin.take_data()
            if not data:
                return True
            self._flow.bytes_received += len(data)
            if self._length is not None:
                check_length(self._length, self._flow.bytes_received, whole=False)
            self._unsent = iter(self._filter.data(data))

    def _move_at_once(self) -> bool:
        # Without `clients`, two addresses can share a connection, and neither may work in the other's turn.
        if self._origin.connection.scheduler is not self._share:
            return False
        if self._share.turn_is_over:  # One read can bring data for a hundred streams.
            return False
        connection = self._client.connection
        connection.cork()
        try:
            return self._move()
        finally:
            connection.flush()


def check_length(declared: int | None, size: int, *, whole: bool) -> None:
    if not fits(declared, size, whole=whole):
        raise StreamBroken("its body's length was not what it said")
