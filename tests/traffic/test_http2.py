import os
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame

from tests.support import http2
from tests.support.gate import SECRET
from tests.support.origin import origin_ca, tls_context

MIB = 1 << 20


def test_a_hundred_streams_are_at_an_http1_origin_at_once(gate, origin):
    together = threading.Barrier(100, timeout=60)
    origin.default = lambda handler: (together.wait(), handler.reply(handler.seen.path.encode()))
    client = http2.client(gate, "api.test")
    streams = [client.start(f"/{number}") for number in range(100)]
    assert [client.finish(stream).body for stream in streams] == [b"/%d" % number for number in range(100)]


def test_a_hundred_streams_are_at_an_http2_origin_at_once_on_one_connection(start_gate, origin2):
    waiting = {}

    def gather(peer, stream, request):
        waiting[stream] = request.headers[":path"].encode()
        if len(waiting) == 100:
            for stream_id, path in reversed(waiting.items()):
                peer.reply(stream_id, path)

    origin2.default = gather
    client = http2.client(start_gate({"api": origin2.service("api.test")}), "api.test")
    streams = [client.start(f"/{number}") for number in range(100)]
    assert [client.finish(stream).body for stream in streams] == [b"/%d" % number for number in range(100)]
    assert origin2.connections == 1


def test_an_origins_limit_on_streams_is_kept(start_gate, keep):
    origin = keep(http2.Http2Origin(tls_context("api.test", alpn=["h2"]), max_streams=2))
    client = http2.client(start_gate({"api": origin.service("api.test")}), "api.test")
    streams = [client.start() for _ in range(20)]
    assert {client.finish(stream).body for stream in streams} == {b"ok"}


def test_a_stalled_stream_holds_up_no_other(gate, other):
    body = os.urandom(3 * MIB)
    other.default = lambda handler: handler.reply(body)
    client = http2.client(gate, "other.test", window=1000)
    stalled = client.start()
    client.stalled.add(stalled)
    assert client.request("/echo").status == 200
    client.conn.update_settings({4: 100_000})
    assert client.request().body == body
    assert client.messages[stalled].size <= 100_000


def test_large_bodies_cross_in_both_directions(start_gate, origin2):
    origin2.default = lambda peer, stream, request: peer.reply(stream, request.body)
    gate = start_gate({"api": origin2.service("api.test")})
    body = os.urandom(4 * MIB)
    assert gate.curl("--data-binary", "@-", "https://api.test/", data=body).body == body


def test_interim_replies_and_trailers_cross_in_both_directions(start_gate, origin2):
    def answer(peer, stream, request):
        peer.send_head(stream, [(":status", "103"), ("link", "</a>")])
        peer.send_head(stream, [(":status", "200")])
        peer.send_body(stream, bytes(200_000), end=False)
        peer.send_head(stream, request.trailers.items(), end=True)

    origin2.default = answer
    client = http2.client(start_gate({"api": origin2.service("api.test")}), "api.test", window=1000)
    stream = client.start(method="POST", end=False)
    client.send_body(stream, b"body", end=False)
    client.send_head(stream, [("x-sum", "1")], end=True)
    reply = client.finish(stream)
    assert (reply.interim, reply.size, reply.trailers) == (
        [{":status": "103", "link": "</a>"}],
        200_000,
        {"x-sum": "1"},
    )


def test_cookies_are_joined_for_an_http1_origin(gate, other):
    http2.client(gate, "other.test").request(fields=[("cookie", "a=1"), ("cookie", "b=2")])
    assert other.seen[0].header("cookie") == "a=1; b=2"


def test_streams_under_way_finish_after_the_origins_goaway(start_gate, origin2):
    def retire(peer, stream, request):
        peer.sock.sendall(GoAwayFrame(last_stream_id=stream).serialize())
        peer.reply(stream, bytes(MIB))

    origin2.default = retire
    client = http2.client(start_gate({"api": origin2.service("api.test")}), "api.test")
    assert [client.request().size for _ in range(2)] == [MIB, MIB]
    assert origin2.connections == 2


def test_a_stream_that_the_origin_refused_is_sent_again(start_gate, origin2):
    def refuse_once(peer, stream, request):
        if len(origin2.seen) == 1:
            peer.conn.reset_stream(stream, ErrorCodes.REFUSED_STREAM)
            peer.flush()
        else:
            peer.reply(stream)

    origin2.default = refuse_once
    client = http2.client(start_gate({"api": origin2.service("api.test")}), "api.test")
    assert client.request(method="DELETE").body == b"ok"


@pytest.mark.parametrize("ending", ["reset", "short"])
def test_a_stream_that_the_origin_cuts_short_is_reset(start_gate, origin2, ending):
    def cut(peer, stream, request):
        peer.send_head(stream, [(":status", "200"), ("content-length", "100")])
        peer.send_body(stream, b"part", end=False)
        if ending == "reset":
            peer.conn.reset_stream(stream, ErrorCodes.NO_ERROR)
            peer.flush()
        else:
            peer.send_head(stream, [("x-end", "1")], end=True)

    origin2.routes["/cut"] = cut
    client = http2.client(start_gate({"api": origin2.service("api.test")}), "api.test")
    reply = client.request("/cut")
    assert (reply.reset, reply.ended) == (True, False)
    assert client.request().body == b"ok"


@pytest.mark.parametrize("path", ["/unchanged", "/long", "/short", "/cookie"])
def test_one_odd_answer_spares_the_other_streams(start_gate, origin2, path):
    def odd(peer, stream, request):
        length = {"/unchanged": "100", "/long": "2", "/short": "100", "/cookie": "4"}[path]
        peer.send_head(
            stream, [(":status", "304" if path == "/unchanged" else "200"), ("content-length", length)]
        )
        peer.send_body(stream, b"" if path == "/unchanged" else b"body", end=path != "/cookie")
        if path == "/cookie":
            peer.send_head(stream, [("set-cookie", "a=1")], end=True)

    origin2.routes[path] = odd
    client = http2.client(start_gate({"api": origin2.service("api.test", secrets=["TOKEN"])}), "api.test")
    waiting = client.start(method="POST", end=False)
    reply = client.request(path)
    assert (reply.ended, reply.size <= 2 or path != "/long") == (path in ("/unchanged", "/cookie"), True)
    client.send_head(waiting, [("cookie", "dropped")], end=True)
    assert (client.finish(waiting).body, origin2.connections) == (b"ok", 1)


def test_a_body_longer_than_it_declares_never_reaches_an_http1_origin(gate, origin):
    client = http2.client(gate, "api.test")
    stream = client.start(method="POST", end=False, fields=[("content-length", "2")])
    client.send_body(stream, b"{}DELETE /admin HTTP/1.1\r\nHost: api.test\r\n\r\n", end=False)
    assert client.finish(stream).reason == "bad_request"
    assert not any(seen.body or seen.method == "DELETE" for seen in origin.seen)


def test_streams_opened_before_the_gates_settings_arrive_are_all_served(gate):
    client = http2.client(gate, "unlisted.test")
    assert {client.finish(stream).status for stream in [client.start() for _ in range(200)]} == {403}


def test_a_flood_of_streams_that_are_reset_at_once_ends_its_connection(gate):
    client = http2.client(gate, "unlisted.test")
    for stream in range(1, 6000, 2):
        head = {":method": "GET", ":scheme": "https", ":authority": "unlisted.test", ":path": "/"}
        client.conn.send_headers(stream, list(head.items()), end_stream=True)
        client.conn.reset_stream(stream)
    client.flush()
    while not client.closed:
        client.pump()
    assert any("limits of HTTP/2" in record["detail"] for record in gate.records())


def unary(request, context):
    token = dict(context.invocation_metadata()).get("authorization", "")
    context.set_trailing_metadata([("echo", token)])
    if request == b"fail":
        context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")
    return b"real" if request == b"check" and token == f"Bearer {SECRET}" else request + token.encode()


@pytest.fixture(params=["https", "http"])
def channel(request, start_gate, keep):
    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(unary),
        "Chat": grpc.stream_stream_rpc_method_handler(
            lambda messages, context: (text.upper() for text in messages)
        ),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("Echo", methods)])
    service = {"hosts": [f"{request.param}://api.test:50051"], "allow": "POST /Echo/*", "secrets": ["TOKEN"]}
    if request.param == "https":
        leaf = origin_ca().issue_cert("api.test")
        pair = leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes()
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        service["ca_file"] = "origin-ca.pem"
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    gate = start_gate({"api": service | {"connect_to": f"127.0.0.1:{port}"}})
    options = [("grpc.http_proxy", gate.url)]
    if request.param == "https":
        trust = grpc.ssl_channel_credentials(gate.state.ca_path.read_bytes())
        opened = grpc.secure_channel("api.test:50051", trust, options)
    else:
        opened = grpc.insecure_channel("api.test:50051", options)
    opened.token = [("authorization", f"Bearer {gate.placeholder}")]
    yield keep(opened)
    server.stop(0).wait()


def test_unary_grpc_carries_the_secret_and_its_echoes_are_masked(channel):
    call, masked = channel.unary_unary("/Echo/Unary"), "Bearer " + "*" * len(SECRET)
    assert call(b"check", metadata=channel.token, timeout=30) == b"real"
    reply, details = call.with_call(b"said ", metadata=channel.token, timeout=30)
    assert (reply.decode(), dict(details.trailing_metadata())) == (f"said {masked}", {"echo": masked})


def test_two_way_grpc_answers_each_message_before_the_next_is_sent(channel):
    answered = threading.Semaphore(0)
    texts = [b"one", b"two" * 500_000, b"three"]

    def speak():
        for text in texts:
            yield text
            assert answered.acquire(timeout=30)

    heard = []
    for reply in channel.stream_stream("/Echo/Chat")(speak(), metadata=channel.token, timeout=60):
        heard.append(reply)
        answered.release()
    assert heard == [text.upper() for text in texts]


def test_two_way_grpc_at_full_speed_does_not_deadlock(channel):
    replies = channel.stream_stream("/Echo/Chat")((bytes(100_000) for _ in range(200)), timeout=100)
    assert sum(map(len, replies)) == 20_000_000


def test_grpc_errors_and_denials_reach_the_caller(channel):
    with pytest.raises(grpc.RpcError) as failed:
        channel.unary_unary("/Echo/Unary")(b"fail", timeout=30)
    assert (failed.value.code(), failed.value.details()) == (grpc.StatusCode.NOT_FOUND, "no such thing")
    with pytest.raises(grpc.RpcError) as denied:
        channel.unary_unary("/Admin/Drop")(b"", timeout=30)
    assert denied.value.code() == grpc.StatusCode.PERMISSION_DENIED
    assert denied.value.details().startswith("exitgate: request_not_allowed: No rule")
