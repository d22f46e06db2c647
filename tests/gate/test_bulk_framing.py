"""Bodies that are read and written in bulk come out as they would from h11 and h2 alone, faults and all."""

import struct
from itertools import pairwise

import hpack
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from exitgate.engine.mitm.codec import Deliver, LayerCodec, SendData, WakeStreams
from exitgate.engine.mitm.http1 import Http1Client
from exitgate.engine.mitm.http2 import Http2Client
from exitgate.http.messages import END, make_request
from exitgate.limits import WINDOW_BYTES

DATA, HEADERS, RESET, SETTINGS, WINDOW_UPDATE = 0, 1, 3, 4, 8
END_STREAM, END_HEADERS, PADDED = 1, 4, 8
CUTS = st.lists(st.floats(0, 1), max_size=6)


def cut(data, places):
    bounds = sorted({0, len(data), *(int(place * len(data)) for place in places)})
    return [data[start:end] for start, end in pairwise(bounds)]


def outcome(feed, reads):
    """What each stream was given, what was sent back, and how the connection ended, if it did."""
    streams, sent = {}, b""
    for data in reads:
        for command in feed(data):
            if isinstance(command, Deliver):
                parts = streams.setdefault(command.stream_id, [])
                if isinstance(command.part, bytes) and parts and isinstance(parts[-1], bytes):
                    parts[-1] += command.part
                else:
                    parts.append(
                        command.part if isinstance(command.part, bytes) else type(command.part).__name__
                    )
            elif isinstance(command, bytes | SendData):
                sent += getattr(command, "data", command)
            elif type(command).__name__ == "CloseConnection":
                return streams, sent, "closed"
    return streams, sent, "open"


def asking(codec_class, *stream_ids):
    codec = codec_class()
    list(codec.begin())
    for stream_id in stream_ids:
        list(codec.send_head(stream_id, make_request(b"POST", b"https", b"a", b"/", b"HTTP/2.0", ()), False))
    return codec


def chunk(size_line, data, end):
    return size_line % len(data) + data + end


CHUNKS = st.builds(
    chunk,
    st.sampled_from(
        [b"%x\r\n"] * 8
        + [b"%X ;a=b\r\n", b"0" * 30 + b"%x\r\n", b"%x\n", b" %x\r\n", b"0x%x\r\n", b"%x;\n\r\n"]
        + [b"f" * 30 + b"%x\r\n", b"%x_0\r\n"]
    ),
    st.binary(max_size=20) | st.just(b"1\r\nx\r\n"),
    st.sampled_from([b"\r\n"] * 8 + [b"\n", b"\rx", b""]),
)


@pytest.mark.parametrize("framing", [b"Transfer-Encoding: chunked", b"Content-Length: 40"])
@given(st.lists(CHUNKS, max_size=6), CUTS)
@example([b"1\r\na\r\n", b"1\r\nbxx", b"0\r\n\r\n"], [])
@example([b"6\r\n1\r\nx\r\n\r\n"], [3 / 11 + 0.01])
@example([b"x" * 40], [])
def test_an_http1_body_is_read_as_h11_reads_it(framing, chunks, places):
    reads = [b"HTTP/1.1 200 OK\r\n%b\r\n\r\n" % framing, *cut(b"".join(chunks), places)]
    bulk, stock = asking(Http1Client, 1), asking(Http1Client, 1)
    assert outcome(bulk.feed, reads) == outcome(lambda data: LayerCodec.feed(stock, data), reads)


def frame(kind, flags, stream_id, payload):
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream_id) + payload


def head(stream_id, status=b"200", flags=END_HEADERS):
    return frame(HEADERS, flags, stream_id, hpack.Encoder().encode([(b":status", status)]))


def windows(codec):
    h2_conn = codec.h2_conn
    return (h2_conn.inbound_flow_control_window, h2_conn.outbound_flow_control_window), {
        stream_id: (stream.inbound_flow_control_window, stream.outbound_flow_control_window)
        for stream_id, stream in h2_conn.streams.items()
    }


STREAM_IDS = st.sampled_from([1, 1, 1, 3, 3, 3, 5, 0, 7, 2**31 + 1])
PAYLOADS = st.binary(max_size=12) | st.sampled_from([bytes(2**17), bytes(2**17 + 1)])
FRAMES = st.one_of(
    st.builds(frame, st.just(DATA), st.just(0), st.sampled_from([1, 3]), st.binary(max_size=12)),
    st.builds(frame, st.just(DATA), st.sampled_from([0, 0, END_STREAM, PADDED, 64]), STREAM_IDS, PAYLOADS),
    st.builds(head, st.just(5), st.sampled_from([b"200", b"103"]), st.sampled_from([END_HEADERS, 0])),
    st.builds(frame, st.sampled_from([RESET, 99]), st.just(0), STREAM_IDS, st.just(bytes(4))),
)
SMALL = frame(DATA, 0, 1, b"x")


@given(st.lists(FRAMES, max_size=8), CUTS)
@example([frame(DATA, 0, 1, bytes(WINDOW_BYTES // 2))] * 2 + [SMALL], [0.2, 0.7])
@example([frame(DATA, 0, 1, bytes(2**17 + 1))], [])
@example([frame(DATA, 0, 5, b"before its head")], [])
@example([frame(DATA, END_STREAM, 1, b"x"), SMALL], [0.5])
@example([head(5, flags=0), SMALL], [0.5])
def test_http2_frames_are_read_as_h2_reads_them(frames, places):
    reads = [frame(SETTINGS, 0, 0, b"") + head(1) + head(3), *cut(b"".join(frames), places)]
    bulk, stock = asking(Http2Client, 1, 3, 5), asking(Http2Client, 1, 3, 5)
    quick, slow = outcome(bulk.feed, reads), outcome(lambda data: LayerCodec.feed(stock, data), reads)
    if slow[2] == "closed":  # h2 drops the sound frames that come in one read with a faulty one.
        assert quick[2] == "closed"
    else:
        assert (quick, windows(bulk)) == (slow, windows(stock))


def payloads(sent):
    """By stream, with None for its end."""
    streams = {}
    while sent:
        word, flags, stream_id = struct.unpack_from(">IBI", sent)
        length = word >> 8
        if word & 0xFF == DATA:
            assert length <= 2**14
            streams.setdefault(stream_id, []).extend([*sent[9 : 9 + length], *[None] * (flags & END_STREAM)])
        sent = sent[9 + length :]
    return streams


SIZES = st.sampled_from([1, 100, 2**14, 2**14 + 1, 70_000])
STEPS = st.one_of(
    st.tuples(st.sampled_from([1, 3]), SIZES),
    st.builds(
        frame,
        st.just(WINDOW_UPDATE),
        st.just(0),
        st.sampled_from([0, 1, 3]),
        SIZES.map(lambda size: size.to_bytes(4)),
    ),
    st.builds(
        frame, st.just(SETTINGS), st.just(0), st.just(0), SIZES.map(lambda size: b"\0\4" + size.to_bytes(4))
    ),
)


@given(st.lists(STEPS, max_size=6))
@example([(1, 2**14), frame(SETTINGS, 0, 0, b"\0\4\0\0\0\1"), (1, 100)])
def test_http2_data_is_sent_within_the_windows_as_h2_sends_it(steps):
    def sent_by(codec):
        commands = []
        for number, step in enumerate(steps):
            if isinstance(step, bytes):
                commands += codec.feed(step)
            else:
                commands += codec.send_part(step[0], bytes([number]) * step[1])
        commands += codec.send_part(1, END)
        sent = b"".join(
            getattr(each, "data", each) for each in commands if isinstance(each, bytes | SendData)
        )
        return payloads(sent), windows(codec), codec.buffered_bytes()

    bulk, stock = asking(Http2Client, 1, 3), asking(Http2Client, 1, 3)
    stock.h2_conn.send_plain_data = stock.h2_conn.send_data
    assert sent_by(bulk) == sent_by(stock)


def test_one_streams_data_wakes_no_other_stream_but_a_wider_window_does():
    codec = asking(Http2Client, 1, 3)
    list(codec.feed(head(1)))
    assert [type(command) for command in codec.feed(SMALL)] == [Deliver]
    assert [type(command) for command in codec.feed(frame(WINDOW_UPDATE, 0, 3, b"\0\0\0\1"))] == [WakeStreams]
