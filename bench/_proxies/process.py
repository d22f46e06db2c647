"""Servers as child processes, and what they and their own children cost."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_START_SECONDS = 60

type Command = Sequence[str | Path]


class Wrong(Exception):
    """Something did not start, or did not give the answer that it should."""


def environment(home: Path, more: Mapping[str, str | Path]) -> dict[str, str]:
    """None of the caller's proxies, indexes or certificates."""
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return {**kept, "HOME": str(home), **{name: str(more[name]) for name in more}}


def output(command: Command, directory: Path, **variables: str | Path) -> bytes:
    done = subprocess.run(
        command,
        cwd=directory,
        env=environment(directory, variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=120,
        check=False,
    )
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace")[-1000:]
        raise Wrong(f"{Path(command[0]).name} exited with {done.returncode}: {said}")
    return done.stdout


class Server:
    def __init__(self, pid: int) -> None:
        self._pid = pid

    def cpu_seconds(self) -> float:
        """User and system time. Linux spells a process's clock so; /proc counts only in hundredths."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in _family(self._pid))

    def forget_peak(self) -> None:
        for pid in _family(self._pid):
            Path(f"/proc/{pid}/clear_refs").write_text("5")

    def peak_bytes(self) -> int:
        return self._bytes("VmHWM:")

    def resident_bytes(self) -> int:
        return self._bytes("VmRSS:")

    def _bytes(self, field: str) -> int:
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in _family(self._pid))
        return sum(int(status.partition(field)[2].split()[0]) * 1024 for status in statuses)


@contextmanager
def serve(command: Command, port: int, directory: Path, **variables: str | Path) -> Iterator[Server]:
    log = directory / "output.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=environment(directory, variables),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Wrong(f"it did not start: {log.read_text()[-1000:]}")
            time.sleep(0.05)
        yield Server(process.pid)
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()


def _listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def _family(pid: int) -> Iterator[int]:
    yield pid
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        yield from _family(int(child))
