"""Where each gate's socket is, and who is at its other end."""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST_PATH = 100
_LOCAL_PEERCRED = 1


def directory_in(state: Path) -> Path:
    return state / "approvals"


@contextmanager
def address_of(path: Path) -> Iterator[str]:
    """A name for the socket that fits the kernel's hundred-odd bytes, however deep the directory lies."""
    if len(bytes(path)) <= _LONGEST_PATH or sys.platform != "linux":
        yield str(path)
        return
    descriptor = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{path.name}"
    finally:
        os.close(descriptor)


def peer_uid(sock: socket.socket) -> int | None:
    """None for a process in a sandbox below the gate's, which some mount has given sight of the socket."""
    if sys.platform != "linux":
        return int(struct.unpack_from("II", sock.getsockopt(0, _LOCAL_PEERCRED, 76))[1])
    pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    # The kernel gives 0 for a process that we cannot see, such as one on the host of our container.
    return int(uid) if pid == 0 or _depth(str(pid)) == _depth("self") else None


def _depth(process: str) -> int:
    """A process has a number in its own PID namespace and in each above it."""
    lines = Path("/proc", process, "status").read_bytes().splitlines()
    return next((len(line.split()) for line in lines if line.startswith(b"NSpid:")), 0)
