"""A reply's body is moved by the origin's connection, while its task sleeps."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from exitgate.engine.download import Download
from exitgate.engine.mitm.codec import Deliver, StreamBroken
from exitgate.engine.shares import ClientShares
from exitgate.engine.transport.connection import Connection
from exitgate.gate.masking import ResponseFilter
from exitgate.http.messages import END
from exitgate.limits import PIECE_BYTES, Limits


class Transport:
    def __init__(self):
        self.written, self.reading = b"", True

    def write(self, data):
        self.written += data

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True

    def is_closing(self):
        return False

    def get_extra_info(self, name):
        return None

    def get_write_buffer_size(self):
        return 0


class Rig:
    """Raw bytes on both sides."""

    def __init__(self, response_filter=None, length=None):
        self.shares = ClientShares(Limits())
        self.share = self.shares.of("127.0.0.1", None)
        self.origin, self.client = Connection(is_client=False), Connection(is_client=True)
        for connection in (self.origin, self.client):
            connection.connection_made(Transport())
            connection.scheduler = self.share
        streams = self.origin.streams[0], self.client.streams[0]
        self.task = self.download(*streams, response_filter or ResponseFilter(), length)

    def download(self, origin, client, response_filter, length=None):
        flow = SimpleNamespace(bytes_received=0)
        return self.share.create_task(Download(flow, self.share, origin, client, response_filter, length).run)

    def arrive(self, data):
        self.origin.get_buffer(-1)[: len(data)] = data
        self.origin.buffer_updated(len(data))

    @property
    def written(self):
        return self.client.transport.written


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


async def started(*arguments, **keywords):
    rig = Rig(*arguments, **keywords)
    await settle()
    return rig


@pytest.fixture
def endless_turns(monkeypatch):
    monkeypatch.setattr("exitgate.engine.transport.scheduler._TURN_SECONDS", 60)


def test_an_event_leaves_before_the_loop_turns_and_none_does_after_a_revocation(endless_turns):
    async def check():
        rig = await started()
        rig.arrive(b"one")
        assert rig.written == b"one"
        rig.task.cancel()
        rig.arrive(b"two")
        await settle()
        assert (rig.task.cancelled(), rig.written) == (True, b"one")

    asyncio.run(check())


def test_nothing_follows_a_piece_that_was_refused(endless_turns):
    class Refusing(ResponseFilter):
        def data(self, chunk):
            if chunk == b"bad":
                raise ZeroDivisionError
            return (chunk,)

    async def check():
        rig = await started(Refusing())
        for data in (b"one", b"bad", b"two"):
            rig.arrive(data)
        with pytest.raises(ZeroDivisionError):
            await rig.task
        await settle()
        assert rig.written == b"one"

    asyncio.run(check())


def test_nothing_passes_beyond_the_declared_length(endless_turns):
    async def check():
        rig = await started(length=4)
        rig.arrive(b"one")
        rig.arrive(b"two")
        with pytest.raises(StreamBroken, match="length"):
            await rig.task
        assert rig.written == b"one"

    asyncio.run(check())


def test_a_slow_reader_stops_the_origin_and_then_gets_all_in_order(endless_turns):
    async def check():
        rig, pieces = await started(), [bytes([number]) * PIECE_BYTES for number in range(3)]
        rig.client.pause_writing()
        for piece in pieces:
            rig.arrive(piece)
            await settle()
        assert (rig.written, rig.origin.transport.reading) == (pieces[0], False)
        rig.client.resume_writing()
        rig.origin.eof_received()
        await rig.task
        assert (rig.written, rig.origin.transport.reading) == (b"".join(pieces), True)

    asyncio.run(check())


def test_a_piece_that_inflates_is_moved_over_many_turns():
    class Inflating(ResponseFilter):
        def data(self, chunk):
            for _ in range(5):
                time.sleep(0.03)  # Longer than any turn.
                yield chunk

    async def check():
        rig, sizes = await started(Inflating()), set()
        rig.arrive(b"x")
        async with asyncio.timeout(20):
            while len(rig.written) < 5:
                sizes.add(len(rig.written))
                await asyncio.sleep(0)
        assert sizes >= {1, 2, 3, 4}

    asyncio.run(check())


def test_many_streams_that_get_data_in_one_read_are_moved_over_many_turns():
    moved = []

    class Slow(ResponseFilter):
        def data(self, chunk):
            time.sleep(0.03)  # Longer than any turn.
            moved.append(chunk)
            return (chunk,)

    async def check():
        rig = await started(Slow())
        others = [rig.download(rig.origin.open(n), rig.client.open(n), Slow()) for n in range(1, 5)]
        rig.origin.codec.feed = lambda data: [Deliver(n, data) for n in rig.origin.streams]
        await asyncio.sleep(0.05)
        rig.arrive(b"x")
        assert len(moved) <= 1
        for stream in rig.origin.streams.values():
            stream.deliver(END)
        await asyncio.wait_for(asyncio.gather(rig.task, *others), 20)
        await settle()
        assert rig.written == b"xxxxx"

    asyncio.run(check())


def test_no_body_is_moved_in_anothers_turn(endless_turns):
    async def check():
        rig = await started()
        rig.origin.scheduler = rig.shares.of("127.0.0.2", None)
        rig.arrive(b"one")
        assert rig.written == b""
        await settle()
        assert rig.written == b"one"

    asyncio.run(check())
