import os
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Opcode

from exitgate.limits import WEBSOCKET_MESSAGE_BYTES
from tests.support.gate import SECRET
from tests.support.websocket import WebSocketOrigin, open_websocket

STARS = "*" * len(SECRET)


@pytest.fixture
def gate_for(start_gate, keep):
    def start(handler, allow="WS /chat"):
        return start_gate(
            {"api": keep(WebSocketOrigin(handler)).service("api.test", allow=allow, secrets=["TOKEN"])}
        )

    return start


def mirror(peer):
    with suppress(ConnectionClosed):
        for message in peer:
            peer.send(message)


def test_the_handshake_carries_the_secret_and_messages_flow_both_ways(gate_for):
    def greet(peer):
        peer.send(str(peer.request.headers["Authorization"] == f"Bearer {SECRET}"))
        mirror(peer)

    gate = gate_for(greet)
    with open_websocket(gate, additional_headers={"Authorization": f"Bearer {gate.placeholder}"}) as client:
        assert client.recv(20) == "True"
        for message in ["", "héllo", os.urandom(3 << 20), gate.placeholder]:
            client.send(message)
            assert client.recv(20) == message
        assert client.ping().wait(20)
        assert "Sec-WebSocket-Extensions" not in client.response.headers
    assert client.close_code == 1000
    [request], [response] = gate.records(), gate.wait_for("response")
    assert (request["method"], request["secrets"], response["status"], response["error"]) == (
        "WS",
        ["TOKEN"],
        101,
        None,
    )
    assert min(response["bytes_sent"], response["bytes_received"]) > 3 << 20


def test_every_kind_of_frame_is_masked(gate_for):
    def leak(peer):
        peer.recv()
        peer.send(f"é {SECRET}")
        peer.send(SECRET.encode())
        peer.send([SECRET[:10], SECRET[10:]])
        peer.ping(SECRET)
        peer.pong(SECRET)
        peer.close(4000, SECRET)

    gate, frames = gate_for(leak), []
    with open_websocket(gate) as client:
        process = client.process_event
        client.process_event = lambda frame: (frames.append(frame), process(frame))
        client.send("go")
        with pytest.raises(ConnectionClosed):
            list(client)
    stars = STARS.encode()
    assert [(frame.opcode, bytes(frame.data)) for frame in frames] == [
        (Opcode.TEXT, f"é {STARS}".encode()),
        (Opcode.BINARY, stars),
        (Opcode.TEXT, stars),
        (Opcode.PING, stars),
        (Opcode.PONG, stars),
        (Opcode.CLOSE, (4000).to_bytes(2) + stars),
    ]
    assert gate.wait_for("response")[0]["masked"] == 6


@pytest.mark.parametrize("allow", ["read", "GET /chat"])
def test_leave_to_read_is_no_leave_to_open_a_websocket(gate_for, allow):
    with pytest.raises(InvalidStatus) as refused:
        open_websocket(gate_for(mirror, allow)).close()
    assert refused.value.response.headers["X-Exitgate-Reason"] == "request_not_allowed"
    assert b"WS /chat" in refused.value.response.body


@pytest.mark.parametrize("sender", ["client", "origin"])
def test_a_message_over_the_limit_closes_with_1009_and_the_reason(gate_for, sender):
    def send_too_much(peer):
        with suppress(ConnectionClosed):
            peer.send(bytes(WEBSOCKET_MESSAGE_BYTES + 1))
            peer.recv()

    gate = gate_for(send_too_much if sender == "origin" else mirror)
    with open_websocket(gate) as client:
        if sender == "client":
            send_too_much(client)
        with pytest.raises(ConnectionClosed) as closed:
            client.recv(30)
    assert (closed.value.rcvd.code, "too_large" in closed.value.rcvd.reason) == (1009, True)
    assert "over 16 MiB" in gate.wait_for("response")[0]["error"]


def test_an_origin_that_vanishes_is_no_clean_close(gate_for):
    with open_websocket(gate_for(lambda peer: (peer.recv(), peer.close_socket()))) as client:
        client.send("go")
        with pytest.raises(ConnectionClosed):
            client.recv(20)
    assert client.close_code == 1006
