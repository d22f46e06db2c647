"""Asking every gate of a state directory what waits, and answering."""

import json
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from exitgate.approvals.queue import HeldRequest
from exitgate.errors import UserError
from exitgate.terminal import escape_terminal

_PATIENCE_SECONDS = 3


@dataclass(frozen=True, slots=True)
class ApprovalClient:
    state: Path
    warn: Callable[[str], object]
    """Is told of a gate that does not answer, such as a suspended one. The others are still asked."""

    def waiting(self) -> list[HeldRequest]:
        """The oldest first."""
        # A gate of another release may know more fields, or fewer.
        known = {field.name for field in fields(HeldRequest)}
        found = (entry for reply in self._ask({"do": "list"}) for entry in reply["waiting"])
        return sorted(
            (HeldRequest(**{name: entry[name] for name in known & entry.keys()}) for entry in found),
            key=lambda h: h.since,
        )

    def answer(
        self,
        request_id: str,
        *,
        approve: bool,
        seconds: float | None = None,
        via: Literal["cli", "ui"] = "cli",
    ) -> bool:
        """False if no gate holds that request any more."""
        question = {"do": "approve" if approve else "deny", "id": request_id, "seconds": seconds, "via": via}
        return any(reply["settled"] for reply in self._ask(question))

    def _ask(self, question: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for path in self._sockets():
            try:
                reply = _call(path, question)
            except (ConnectionRefusedError, FileNotFoundError):
                with suppress(OSError):
                    path.unlink()
                continue
            except (OSError, ValueError) as error:
                reply = {"error": getattr(error, "strerror", None) or "no reply came"}
            if "error" in reply:
                self.warn(escape_terminal(f"The gate behind {path} could not be asked: {reply['error']}."))
            else:
                yield reply

    def _sockets(self) -> list[Path]:
        try:
            return [path for path in directory_in(self.state).iterdir() if path.suffix == ".sock"]
        except FileNotFoundError:
            return []
        except OSError as error:
            where = escape_terminal(str(self.state))
            raise UserError(f"Cannot look in {where}: {error.strerror}. Ask as the gate's user.") from None


def _call(path: Path, question: dict[str, Any]) -> dict[str, Any]:
    with socket.socket(socket.AF_UNIX) as sock, address_of(path) as address:
        sock.settimeout(_PATIENCE_SECONDS)
        sock.connect(address)
        sock.sendall(json.dumps(question).encode() + b"\n")
        with sock.makefile("rb") as replies:
            return dict(json.loads(replies.readline()))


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
