"""Asking every gate of a state directory what waits, and answering."""

import json
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from enum import Enum, auto
from pathlib import Path
from typing import Any, Literal

from exitgate.approvals.queue import HeldRequest
from exitgate.errors import UserError
from exitgate.terminal import escape_terminal

_PATIENCE_SECONDS = 3


class AnswerOutcome(Enum):
    """Only `TAKEN` is true."""

    TAKEN = auto()
    NOT_WAITING = auto()
    """Every gate replied, and none holds the request."""
    NO_GATE = auto()
    """No gate that can hold requests is running."""
    NO_REPLY = auto()
    """A gate that may hold the request did not reply. If it is only slow, it may yet take the answer."""

    def __bool__(self) -> bool:
        return self is AnswerOutcome.TAKEN


@dataclass(frozen=True, slots=True)
class ApprovalSurvey:
    waiting: list[HeldRequest]
    """The oldest first."""
    replied: int
    silent: int
    """Like `replied`, a number of gates."""


@dataclass(frozen=True, slots=True)
class ApprovalClient:
    state: Path
    warn: Callable[[str], object]
    """Is told of a gate that does not answer, such as a suspended one. The others are still asked."""

    def survey(self) -> ApprovalSurvey:
        replies = list(self._ask({"do": "list"}))
        silent = sum("error" in reply for reply in replies)
        return ApprovalSurvey(sorted(_held(replies), key=lambda h: h.since), len(replies) - silent, silent)

    def waiting(self) -> list[HeldRequest]:
        """The oldest first."""
        return self.survey().waiting

    def find(self, request_id: str) -> HeldRequest | AnswerOutcome:
        """The request, or why it cannot be answered."""
        replies = list(self._ask({"do": "list"}))
        return next((held for held in _held(replies) if held.id == request_id), None) or _why_not(replies)

    def answer(
        self,
        request_id: str,
        *,
        approve: bool,
        seconds: float | None = None,
        via: Literal["cli", "ui"] = "cli",
    ) -> AnswerOutcome:
        question = {"do": "approve" if approve else "deny", "id": request_id, "seconds": seconds, "via": via}
        replies = []
        for reply in self._ask(question):
            if reply.get("settled"):
                return AnswerOutcome.TAKEN
            replies.append(reply)
        return _why_not(replies)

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
            yield reply

    def _sockets(self) -> list[Path]:
        try:
            return [path for path in directory_in(self.state).iterdir() if path.suffix == ".sock"]
        except FileNotFoundError:
            return []
        except OSError as error:
            where = escape_terminal(str(self.state))
            raise UserError(f"Cannot look in {where}: {error.strerror}. Ask as the gate's user.") from None


def _held(replies: Iterable[dict[str, Any]]) -> Iterator[HeldRequest]:
    # A gate of another release may know more fields, or fewer.
    known = {field.name for field in fields(HeldRequest)}
    for reply in replies:
        for entry in reply.get("waiting", ()):
            yield HeldRequest(**{name: entry[name] for name in known & entry.keys()})


def _why_not(replies: list[dict[str, Any]]) -> AnswerOutcome:
    if any("error" in reply for reply in replies):
        return AnswerOutcome.NO_REPLY
    return AnswerOutcome.NOT_WAITING if replies else AnswerOutcome.NO_GATE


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
