"""A real Valkey or Redis server on loopback, which a test can stop, freeze and start again."""

import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from exitgate.network.store_address import parse_store
from tests.support.gate import eventually

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
_FETCHED = Path(__file__).parents[2] / ".tools/redis-server/bin"


class RedisServer:
    def __init__(self, directory, *flags, tls=False):
        """`flags` are the server's. With `tls` they must name its certificate."""
        program = shutil.which("valkey-server") or shutil.which("redis-server")
        program = program or shutil.which("redis-server", path=_FETCHED)
        if not program:
            pytest.skip("neither valkey-server nor redis-server is installed")
        directory.mkdir(exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        ports = ["--port", "0", "--tls-port", str(self.port)] if tls else ["--port", str(self.port)]
        self._command = [program, *ports, "--bind", "127.0.0.1", "--save", "", "--dir", directory, *flags]
        self.directory, self.url = directory, f"redis{'s' * tls}://127.0.0.1:{self.port}"
        self.address = parse_store(self.url, None, None)
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(self._listens)

    def _listens(self):
        assert self.process.poll() is None, "the server did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def client(self, **settings):
        import redis

        return redis.Redis("127.0.0.1", self.port, protocol=2, **settings)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        """As a crash would."""
        self.process.kill()
        self.process.wait()
