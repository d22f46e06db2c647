import asyncio
import socket
from contextlib import ExitStack

import pytest
import uvloop

from exitgate.engine.listener import Listener


class Greeter(asyncio.Protocol):
    def connection_made(self, transport):
        transport.write(b"hello")
        transport.close()


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_crowd_is_let_in_within_a_few_turns_of_the_loop(family, tmp_path):
    async def crowd(stack):
        sock = socket.socket(family)
        sock.bind(("127.0.0.1", 0) if family == socket.AF_INET else str(tmp_path / "s"))
        await (listener := Listener(sock, Greeter)).start()
        clients = [stack.enter_context(socket.socket(family)) for _ in range(100)]
        for client in clients:
            client.connect(sock.getsockname())
        for _ in range(10):
            await asyncio.sleep(0)
        await listener.close()
        return clients

    with ExitStack() as stack:
        assert [client.recv(5) for client in uvloop.run(crowd(stack))] == [b"hello"] * 100
