"""Which requests may take a connection that another has left, and which handshakes may resume a session."""

import socket
import ssl
import time

import pytest
import trustme

from exitgate.engine.transport import pool, sessions
from tests.support.gate import InProcessGate, exchange
from tests.support.origin import Origin, ScriptedOrigin, read_all, read_head, reads_body, tls_context

NGINX = {"Server": "nginx/1.22.1"}
CLOSE = {"Connection": "close"}


def request(method="POST", body=b'{"a": 1}', host="api.test"):
    return f"{method} / HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def visit(gate, message=None, source="127.0.0.1"):
    """One request on a connection of its own, which the gate has closed by the time that this returns."""
    with socket.create_connection(("127.0.0.1", gate.port), 30, (source, 0)) as sock:
        reply = exchange(sock, (message or request()).replace(b" / ", b" http://api.test/ ", 1))
        sock.shutdown(socket.SHUT_WR)
        read_all(sock)
    return reply


def answering(fields, status=200):
    return lambda handler: handler.reply(b"ok", status, fields)


@pytest.fixture
def unhurried(monkeypatch):
    """So that a busy machine does not decide what is brief."""
    monkeypatch.setattr(pool, "BRIEF_IDLE_SECONDS", 60)


@pytest.fixture
def http(start_gate, plain, unhurried):
    return start_gate({"api": plain.service("http://api.test")})


@pytest.fixture
def two_clients(keep, policy_file, origin, unhurried):
    """Gives a function that makes a POST as one of them."""
    tokens = {name: f"made-up-token-of-{name}-0123456789" for name in ("one", "two")}
    clients = {name: {"token": {"file": f"{name}.token"}, "services": ["api"]} for name in tokens}
    path = policy_file({"api": origin.service("api.test")}, clients=clients)
    for name, token in tokens.items():
        (path.parent / f"{name}.token").write_text(token)
    gate = keep(InProcessGate(path))
    return lambda name: gate.curl("--http1.1", "-U", f"{name}:{tokens[name]}", "-d{}", "https://api.test/")


@pytest.mark.parametrize(
    ("fields", "status", "connections"),
    [
        (NGINX, 200, 1),
        ({"Keep-Alive": "timeout=60, max=100"}, 200, 1),
        (NGINX, 301, 3),
        ({"Keep-Alive": "timeout=60"}, 401, 3),
        ({"Keep-Alive": "timeout=0"}, 200, 3),
        ({"Keep-Alive": "timeout=soon"}, 200, 3),
        ({"Server": "BaseHTTP/0.6 (like nginx)"}, 200, 3),
        ({}, 200, 3),
    ],
)
def test_posts_share_a_connection_only_to_a_dependable_origin(http, plain, fields, status, connections):
    plain.default = answering(fields, status)
    assert [visit(http).status for _ in range(3)] == [status] * 3
    assert plain.connections == connections


def test_only_what_can_be_sent_again_takes_a_connection_that_was_left_long_ago(http, plain, monkeypatch):
    monkeypatch.setattr(pool, "BRIEF_IDLE_SECONDS", 0)
    plain.default = answering(NGINX)
    assert [visit(http).status, visit(http).status, visit(http, request("GET", b"")).status] == [200] * 3
    assert plain.connections == 2


def test_a_post_does_not_take_the_connection_of_a_client_that_is_still_there(http, plain):
    plain.default = answering(NGINX)
    with http.tunnel("api.test:80") as sock:
        assert (exchange(sock, request()).status, visit(http).status, plain.connections) == (200, 200, 2)


def test_a_post_avoids_its_own_connection_when_the_origin_is_about_to_close_it(http, plain):
    plain.default = answering({"Keep-Alive": "timeout=1"})
    with http.tunnel("api.test:80") as sock:
        assert exchange(sock, request()).status == 200
        time.sleep(0.55)
        assert (exchange(sock, request()).status, plain.connections) == (200, 2)


def test_a_post_whose_connection_is_closed_just_then_fails_and_is_not_sent_again(start_gate, keep, unhurried):
    heads = []

    def close_on_the_second(sock):
        heads.append(read_head(sock))
        sock.sendall(b"HTTP/1.1 200 OK\r\nServer: nginx\r\nContent-Length: 0\r\n\r\n")
        heads.append(read_head(sock))

    origin = keep(ScriptedOrigin(close_on_the_second))
    gate = start_gate({"api": origin.service("http://api.test")})
    first, second = (visit(gate, request(body=b"")) for _ in range(2))
    assert (first.status, second.status, second.reason) == (200, 502, "upstream_error")
    assert (len(heads), origin.connections) == (2, 1)


@pytest.mark.parametrize("last_words", [b"", b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"])
def test_a_post_avoids_a_connection_whose_end_the_busy_gate_has_not_read_yet(
    start_gate, keep, monkeypatch, last_words
):
    sockets = []

    def answer_once(sock):
        sockets.append(sock)
        read_head(sock)
        sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        read_all(sock)

    def find_after_the_end(*args, find=pool.Pool.find_reusable, **kwargs):
        for sock in sockets:
            sock.sendall(last_words)
            sock.shutdown(socket.SHUT_WR)
        time.sleep(0.05)
        return find(*args, **kwargs)

    monkeypatch.setattr(pool.Pool, "find_reusable", find_after_the_end)
    origin = keep(ScriptedOrigin(answer_once))
    with start_gate({"api": origin.service("http://api.test")}).tunnel("api.test:80") as sock:
        assert [exchange(sock, request(body=b"")).status for _ in range(2)] == [200, 200]
    assert origin.connections == 2


def test_a_body_that_a_careless_origin_left_unread_spoils_nobodys_request(http, plain):
    plain.default = reads_body(answering({}))
    assert [visit(http).body, visit(http).body, visit(http, request("GET", b"")).body] == [b"ok"] * 3


@pytest.mark.parametrize(
    "body", [b"DELETE /admin HTTP/1.1 {}", b"DELETE /admin?x=[]", b"{}\r\nDELETE /admin {}"]
)
def test_whatever_the_origin_calls_itself_no_request_follows_a_body_that_could_start_one(http, plain, body):
    plain.default = reads_body(answering(NGINX))
    assert [visit(http, request(body=body)).status, visit(http).status] == [200, 200]
    assert (plain.seen[0].header("connection"), plain.connections) == ("close", 2)


def test_nameless_clients_at_two_addresses_share_no_connection_that_carried_a_body(http, plain):
    plain.default = answering(NGINX)
    assert visit(http).status == visit(http, request("GET", b""), source="127.0.0.2").status == 200
    assert (visit(http, source="127.0.0.3").status, plain.connections) == (200, 3)


def test_clients_share_no_connection(two_clients, origin):
    origin.default = answering(NGINX)
    assert [two_clients(name).status for name in ("one", "two", "one")] == [200] * 3
    first, second, third = (seen.port for seen in origin.seen)
    assert first == third != second


def note_resumptions(origin):
    """From now on it closes each connection after one reply. Gives whether each was resumed."""
    resumed = []
    origin.default = lambda handler: (
        resumed.append(handler.request.session_reused),
        handler.reply(fields=CLOSE),
    )
    return resumed


def statuses(gate, *hosts):
    return [gate.curl("--http1.1", f"https://{host}/").status for host in hosts]


def test_a_session_is_resumed_only_for_its_own_name(start_gate, keep):
    origin = keep(Origin(tls_context("api.test", "other.test")))
    resumed = note_resumptions(origin)
    gate = start_gate({"api": origin.service("api.test", "other.test", "uncertified.test")})
    assert statuses(gate, "api.test", "api.test", "other.test", "api.test") == [200] * 4
    assert (statuses(gate, "uncertified.test"), resumed) == ([502], [False, True, False, True])


def test_a_session_is_resumed_only_by_its_own_client(two_clients, origin):
    resumed = note_resumptions(origin)
    assert [two_clients(name).status for name in ("one", "two", "one")] == [200] * 3
    assert resumed == [False, False, True]


def test_a_session_is_resumed_only_on_its_own_route(gate, origin, keep):
    twin = keep(Origin(origin.tls))  # It would accept the other's tickets.
    resumed = note_resumptions(twin)
    assert statuses(gate, "api.test") == [200]
    gate.save({"api": twin.service("api.test")})
    assert (statuses(gate, "api.test", "api.test"), resumed) == ([200, 200], [False, True])


def test_a_session_does_not_outlive_a_change_of_trust(gate, origin):
    resumed = note_resumptions(origin)
    assert (statuses(gate, "api.test", "api.test"), resumed) == ([200, 200], [False, True])
    trustme.CA().cert_pem.write_to_path(gate.directory / "origin-ca.pem")
    gate.wait_for("policy")
    assert "certificate was not accepted" in gate.curl("https://api.test/").text


def test_resuming_does_not_put_off_the_next_verification(gate, origin, monkeypatch):
    resumed = note_resumptions(origin)
    assert statuses(gate, "api.test", "api.test") == [200] * 2
    monkeypatch.setattr(sessions, "_SESSION_SECONDS", 0)
    assert (statuses(gate, "api.test", "api.test"), resumed) == ([200] * 2, [False, True, True, True])


def test_a_session_ends(gate, origin, monkeypatch):
    monkeypatch.setattr(sessions, "_SESSION_SECONDS", 0)
    resumed = note_resumptions(origin)
    assert (statuses(gate, "api.test", "api.test"), resumed) == ([200] * 2, [False, False])


def test_sessions_are_bounded(gate, origin, monkeypatch):
    monkeypatch.setattr(sessions, "_MOST_SESSIONS", 1)
    resumed = note_resumptions(origin)
    assert (statuses(gate, "api.test", "other.test", "api.test"), resumed) == ([200] * 3, [False, False])


def test_tls_1_2_is_not_resumed(gate, origin):
    origin.tls.maximum_version = ssl.TLSVersion.TLSv1_2
    resumed = note_resumptions(origin)
    assert (statuses(gate, "api.test", "api.test"), resumed) == ([200] * 2, [False, False])


def test_an_origin_that_fails_a_resumed_handshake_gets_a_full_one(gate, origin):
    resumed = note_resumptions(origin)
    origin.tls.sni_callback = lambda *_: (
        ssl.ALERT_DESCRIPTION_INTERNAL_ERROR if origin.connections == 2 else None
    )
    assert (statuses(gate, "api.test", "api.test"), resumed) == ([200] * 2, [False, False])
    assert origin.connections == 3


def test_an_impostor_that_is_offered_a_session_is_still_verified(gate, origin):
    note_resumptions(origin)
    assert statuses(gate, "api.test") == [200]
    origin.tls = tls_context("api.test", ca=trustme.CA())
    assert "certificate was not accepted" in gate.curl("https://api.test/").text
    assert len(origin.seen) == 1


def test_clients_get_no_ticket_so_each_sees_the_gates_present_certificate(gate):
    with gate.tls("api.test") as sock:
        assert exchange(sock, request()).status == 200
        assert not sock.session.has_ticket
