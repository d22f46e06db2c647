"""HTTP as clients and origins speak it: streams, uploads, interim and early replies, kept connections."""

import gzip
import hashlib
import os
import queue
import socket
import struct
import subprocess
import threading
import time
from contextlib import ExitStack, suppress

import pytest
import requests

from tests.support.gate import SECRET, eventually, exchange, read_reply
from tests.support.origin import ScriptedOrigin, read_all, read_head, reads_body, tls_context

MIB = 1 << 20
GET = b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture
def scripted(start_gate, keep):
    """A gate before http://api.test, whose every connection runs the script."""

    def start(script, **settings):
        origin = keep(ScriptedOrigin(script))
        return start_gate({"api": origin.service("http://api.test")}, **settings), origin

    return start


@pytest.mark.parametrize("compressed", [False, True])
def test_each_event_arrives_before_the_next_is_sent(gate, origin, version, compressed):
    arrived = queue.Queue()

    def events(handler):
        handler.start(
            fields={"Content-Type": "text/event-stream"}
            | ({"Content-Encoding": "gzip"} if compressed else {})
        )
        for number in range(5):
            event = f"data: {number} {SECRET}\n\n".encode()
            handler.chunk(gzip.compress(event) if compressed else event)
            arrived.get(timeout=20)
        handler.chunk(b"")

    origin.default = events
    with subprocess.Popen(
        gate.curl_command(version, "-N", "--compressed", "https://api.test/"), stdout=subprocess.PIPE
    ) as curl:
        for number in range(5):
            assert (
                curl.stdout.readline() + curl.stdout.readline()
                == f"data: {number} {'*' * len(SECRET)}\n\n".encode()
            )
            arrived.put(None)
    assert curl.returncode == 0


UPLOADS = {
    "three bytes": (b"abc", []),
    "over a mebibyte": (os.urandom(MIB + 1), ["-H", "Expect:"]),
    "chunked": (os.urandom(3 * MIB), ["-H", "Transfer-Encoding: chunked"]),
    "gzip": (gzip.compress(b"abc" * 1000, mtime=0), ["-H", "Content-Encoding: gzip"]),
    "expect": (os.urandom(2 * MIB), ["-H", "Expect: 100-continue", "--expect100-timeout", "200"]),
}


@pytest.mark.parametrize("kind", UPLOADS)
def test_an_upload_arrives_as_sent_with_the_secret(gate, origin, version, kind):
    body, flags = UPLOADS[kind]
    reply = gate.curl(
        version, "-H", gate.bearer, *flags, "--data-binary", "@-", "https://api.test/", data=body
    )
    assert (reply.status, reply.exit_code) == (200, 0)
    [seen] = origin.seen
    assert (seen.sha256, seen.header("authorization")) == (
        hashlib.sha256(body).hexdigest(),
        f"Bearer {SECRET}",
    )
    assert seen.header("content-length") == (None if kind == "chunked" else str(len(body)))
    assert seen.header("content-encoding") == ("gzip" if kind == "gzip" else None)
    assert gate.wait_for("response")[0]["bytes_sent"] == len(body)


@pytest.mark.parametrize("kind", UPLOADS)
def test_a_denied_upload_gets_its_403_and_the_origin_sees_nothing(start_gate, origin, version, kind):
    gate = start_gate({"api": origin.service("api.test", allow="read")})
    body, flags = UPLOADS[kind]
    reply = gate.curl(version, *flags, "--data-binary", "@-", "https://api.test/", data=body)
    assert (reply.status, reply.reason, origin.connections) == (403, "request_not_allowed", 0)
    assert "allows this POST" in reply.text


@pytest.mark.parametrize("expect", [b"", b"Expect: 100-continue\r\n"])
def test_a_denial_does_not_wait_for_the_body(gate, expect):
    with gate.tls("unlisted.test") as sock:
        head = b"PUT / HTTP/1.1\r\nHost: unlisted.test\r\nContent-Length: 1000000000\r\n%b\r\n" % expect
        sock.sendall(head)
        assert read_head(sock).startswith(b"HTTP/1.1 403")


def test_a_client_that_listens_only_after_sending_all_still_hears_its_denial(gate):
    reply = requests.put(
        "https://unlisted.test/", bytes(50 * MIB), proxies={"https": gate.url}, verify=gate.ca
    )
    assert (reply.status_code, reply.reason) == (403, "Forbidden (exitgate: host_not_allowed)")


def test_an_origins_early_refusal_reaches_the_client(gate, origin, version):
    @reads_body
    def refuse(handler):
        handler.reply(b"too big", 413, {"Connection": "close"})

    origin.default = refuse
    for _ in range(10):
        reply = gate.curl(
            version, "-H", "Expect:", "--data-binary", "@-", "https://api.test/", data=bytes(20 * MIB)
        )
        assert (reply.status, reply.body) == (413, b"too big")


def test_an_early_refusals_body_arrives_after_the_client_has_ended_its_own_short(gate, origin):
    @reads_body
    def refuse(handler):
        handler.start(413, {"Connection": "close"}, length=7)
        handler.connection.settimeout(0.3)
        with suppress(OSError):  # Until the client has stopped sending.
            while handler.connection.recv(MIB):
                pass
        handler.wfile.write(b"too big")

    origin.default = refuse
    reply = gate.curl(
        "--http2", "-H", "Expect:", "--data-binary", "@-", "https://api.test/", data=bytes(20 * MIB)
    )
    assert (reply.status, reply.body) == (413, b"too big")


def test_an_origin_that_says_yes_early_still_gets_the_whole_body(gate, origin):
    @reads_body
    def accept(handler):
        handler.reply(b"go on")
        handler.read_body()

    origin.default = accept
    with gate.tls("api.test") as sock:
        assert (
            exchange(sock, b"PUT / HTTP/1.1\r\nHost: api.test\r\nContent-Length: 4\r\n\r\nab").body
            == b"go on"
        )
        sock.sendall(b"cd")
        assert exchange(sock, b"GET /echo HTTP/1.1\r\nHost: api.test\r\n\r\n").status == 200
    assert eventually(lambda: origin.seen[0].body) == b"abcd"


def test_an_upload_that_is_answered_early_arrives_whole_though_the_client_has_left(gate, origin):
    @reads_body
    def accept(handler):
        handler.reply(b"go on")
        for piece in handler.pieces():
            handler.seen.size += len(piece)
            time.sleep(0.005)

    origin.default = accept
    with gate.tls("api.test") as sock:
        head = b"PUT / HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % (
            6 * MIB
        )
        assert exchange(sock, head + bytes(6 * MIB)).body == b"go on"
    assert gate.wait_for("response")[0]["error"] is None
    eventually(lambda: origin.seen[0].size == 6 * MIB)


def test_a_client_that_resets_behind_a_stalled_upload_is_noticed(gate, origin):
    origin.default = reads_body(lambda handler: time.sleep(60))
    with gate.tls("api.test") as sock, pytest.raises(TimeoutError):  # noqa: PT012
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sock.settimeout(1)
        sock.sendall(
            b"PUT / HTTP/1.1\r\nHost: api.test\r\nContent-Length: 999999999\r\n\r\n" + bytes(64 * MIB)
        )
    assert gate.wait_for("response")[0]["error"] == "The client went away."


def test_both_directions_stream_at_once_over_http1(gate, other):
    @reads_body
    def mirror(handler):
        handler.start(length=int(handler.headers["content-length"]))
        for piece in handler.pieces():
            handler.wfile.write(piece)

    other.default = mirror
    body = os.urandom(20 * MIB)
    reply = gate.curl("--http1.1", "-H", "Expect:", "--data-binary", "@-", "https://other.test/", data=body)
    assert reply.body == body


def test_malformed_chunks_are_refused_and_never_end_the_upload_cleanly(gate, origin):
    with gate.tls("api.test") as sock:
        reply = exchange(
            sock, b"PUT / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\nzz\r\n"
        )
    assert reply.reason == "bad_request"
    assert not any(seen.sha256 for seen in origin.seen)


@pytest.mark.parametrize(
    "framing", [b"Content-Length: 100\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n64\r\n", b"\r\n"]
)
@pytest.mark.parametrize("version", ["--http1.0", "--http1.1", "--http2-prior-knowledge"])
def test_an_origin_that_dies_mid_body_is_an_error_never_a_clean_end(start_gate, keep, framing, version):
    heard = threading.Event()

    def die(sock):
        read_head(sock)
        sock.sendall(b"HTTP/1.1 200 OK\r\n" + framing + b"a part\n")
        heard.wait(20)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    origin = keep(ScriptedOrigin(die, tls_context("api.test")))
    gate = start_gate({"api": origin.service("api.test")})
    with subprocess.Popen(
        gate.curl_command(version, "-N", "https://api.test/"), stdout=subprocess.PIPE
    ) as curl:
        assert curl.stdout.readline() == b"a part\n"
        heard.set()
    assert curl.returncode != 0
    [record] = gate.wait_for("response")
    assert (record["status"], record["bytes_received"]) == (200, 7)
    assert "api.test failed" in record["error"]


def test_a_body_that_lasts_until_the_origin_hangs_up_arrives_whole(scripted):
    gate, _ = scripted(lambda sock: read_head(sock) and sock.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + bytes(MIB)))
    for version in ("--http1.0", "--http1.1"):
        reply = gate.curl(version, "http://api.test/")
        assert (reply.exit_code, len(reply.body)) == (0, MIB)


def test_interim_replies_and_trailers_are_passed_on(scripted):
    def hint(sock):
        read_head(sock)
        sock.sendall(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n")
        sock.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n")

    gate, _ = scripted(hint)
    with gate.tunnel("api.test:80") as sock:
        sock.sendall(GET.replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n"))
        assert read_head(sock) == b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
        assert read_all(sock).endswith(b"\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n")


def test_head_ranges_and_empty_replies_keep_their_lengths(gate, origin, version):
    origin.routes["/file"] = lambda handler: handler.reply(bytes(1000))
    origin.routes["/part"] = lambda handler: handler.reply(b"cd", 206, {"Content-Range": "bytes 2-3/10"})
    origin.routes["/same"] = lambda handler: handler.start(304, length=1000)
    head, part = (
        gate.curl(version, "-I", "https://api.test/file"),
        gate.curl(version, "-r", "2-3", "https://api.test/part"),
    )
    assert (head.exit_code, head.headers["content-length"], head.body) == (0, "1000", b"")
    assert (part.status, part.headers["content-range"], part.body) == (206, "bytes 2-3/10", b"cd")
    assert origin.seen[1].header("range") == "bytes=2-3"
    with gate.tls("api.test") as sock:
        sock.sendall(b"GET /same HTTP/1.1\r\nHost: api.test\r\n\r\n" + GET)
        assert read_head(sock).startswith(b"HTTP/1.1 304")
        assert read_reply(sock).body == b"ok"


def test_a_range_is_never_asked_for_compressed_where_it_would_be_decoded(gate, origin):
    gate.curl("--compressed", "-r", "2-3", "https://api.test/")
    assert origin.seen[0].header("accept-encoding") == "identity"


def test_a_compressed_body_from_a_host_with_no_secret_is_left_alone(gate, other):
    body = gzip.compress(b"text")
    other.default = lambda handler: handler.reply(body, fields={"Content-Encoding": "gzip"})
    assert gate.curl("https://other.test/").body == body


def test_short_lived_clients_share_one_connection_to_the_origin(gate, origin, version):
    assert [gate.curl(version, "https://api.test/").status for _ in range(8)] == [200] * 8
    assert origin.connections == 1


def test_an_origin_that_closes_idle_connections_costs_the_client_nothing(scripted):
    closed = threading.Semaphore(0)

    def once(sock):
        read_head(sock)
        sock.sendall(OK)
        sock.shutdown(socket.SHUT_WR)
        read_all(sock)
        closed.release()

    gate, _ = scripted(once)
    with gate.tunnel("api.test:80") as sock:
        for _ in range(3):
            assert exchange(sock, GET.replace(b"GET", b"POST")).status == 200
            assert closed.acquire(timeout=20)


@pytest.mark.parametrize(("method", "status", "connections"), [("GET", 200, 2), ("POST", 502, 1)])
def test_only_a_harmless_request_is_sent_again_when_a_kept_connection_dies(
    scripted, method, status, connections
):
    gate, origin = scripted(lambda sock: read_head(sock) and (sock.sendall(OK), read_head(sock)))
    with gate.tunnel("api.test:80") as sock:
        assert exchange(sock, GET).status == 200
        assert (exchange(sock, GET.replace(b"GET", method.encode())).status, origin.connections) == (
            status,
            connections,
        )


def test_a_request_that_cannot_be_sent_again_never_risks_anothers_kept_connection(scripted):
    gate, _ = scripted(lambda sock: read_head(sock) and (sock.sendall(OK), read_head(sock)))
    assert [gate.curl("-X", method, "http://api.test/").status for method in ("GET", "POST", "PUT")] == [
        200
    ] * 3


def test_a_client_that_posts_json_keeps_its_connection_to_the_origin(gate, origin):
    with gate.tls("api.test") as sock:
        for _ in range(3):
            assert (
                exchange(sock, b"POST / HTTP/1.1\r\nHost: api.test\r\nContent-Length: 2\r\n\r\n{}").status
                == 200
            )
    assert origin.connections == 1


@pytest.mark.parametrize(
    ("body", "others", "connections"), [(b"[%b1]", 0, 1), (b"[%b\n1]", 0, 2), (b"[%b1]", 16, 2)]
)
def test_so_does_one_with_few_connections_that_posts_a_long_line_of_it(
    gate, origin, monkeypatch, keep, body, others, connections
):
    monkeypatch.setattr("exitgate.engine.body._MOMENT_SECONDS", 20)
    body %= b"1," * 200_000
    head = b"POST / HTTP/1.1\r\nHost: api.test\r\nContent-Type: application/json\r\n"
    message = head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    for _ in range(others):
        keep(gate.tls("api.test"))
    with gate.tls("api.test") as sock:
        assert [exchange(sock, message).status for _ in range(2)] == [200, 200]
    assert [seen.sha256 for seen in origin.seen] == [hashlib.sha256(body).hexdigest()] * 2
    assert origin.connections == connections


def test_each_connected_client_keeps_an_origin_connection_however_few_are_spared(scripted, monkeypatch):
    monkeypatch.setattr("exitgate.engine.transport.pool._MOST_SPARE", 1)
    closed, post = [], GET.replace(b"GET", b"POST")

    def answer(sock):
        for _ in range(2):
            read_head(sock)
            sock.sendall(OK)
        closed.append(read_all(sock))

    gate, origin = scripted(answer)
    with ExitStack() as stack:
        clients = [stack.enter_context(gate.tunnel("api.test:80")) for _ in range(4)]
        assert [exchange(sock, post).status for sock in clients] == [200] * 4
        time.sleep(1.2)  # Two sweeps.
        assert ([exchange(sock, post).status for sock in clients], origin.connections) == ([200] * 4, 4)
    eventually(lambda: len(closed) == 3)


def test_bytes_after_an_answer_never_become_the_next_answer(scripted):
    gate, _ = scripted(
        lambda sock: read_head(sock) and (sock.sendall(OK + OK.replace(b"ok", b"no")), read_all(sock))
    )
    assert [gate.curl("http://api.test/").body for _ in range(2)] == [b"ok", b"ok"]


def test_an_origin_that_is_down_is_a_502_that_says_so(start_gate, plain):
    gate = start_gate({"api": plain.service("http://api.test")})
    plain.close()
    reply = gate.curl("http://api.test/")
    assert (reply.status, "api.test failed: connection refused" in reply.text) == (502, True)


@pytest.mark.parametrize(
    ("flags", "body", "expected"),
    [
        (
            ["--json"],
            '{"key": "{P}", "chat": "{P}"}',
            '{"key": "made-up/Secret+value_0123456789", "chat": "{P}"}',
        ),
        (["-d"], "a=1&key={P}", "a=1&key=made-up%2FSecret%2Bvalue_0123456789"),
        (["-H", "Transfer-Encoding: chunked", "-d"], "key={P}", "key=made-up%2FSecret%2Bvalue_0123456789"),
        (["-H", "Expect: 100-continue", "--expect100-timeout", "200", "-d"], "a={P}", "a={P}"),
    ],
)
def test_a_secret_goes_into_its_field_of_a_body(start_gate, origin, version, flags, body, expected):
    gate = start_gate({"api": origin.service("api.test", secrets=["TOKEN"])}, {"TOKEN": {"in": ["body:key"]}})
    assert (
        gate.curl(version, *flags, body.replace("{P}", gate.placeholder), "https://api.test/").status == 200
    )
    assert origin.seen[0].body.decode() == expected.replace("{P}", gate.placeholder)
    assert gate.records()[0]["secrets"] == (["TOKEN"] if "key" in body else [])
    assert gate.curl(version, "-d", "key=strangers", "https://api.test/").reason == "foreign_credential"
    assert gate.curl(version, "https://api.test/").status == 200
