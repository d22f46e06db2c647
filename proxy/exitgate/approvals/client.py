"""Asking every gate of a state directory what waits, and answering."""

import json
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from exitgate.approvals.held import Held
from exitgate.approvals.sockets import address_of, directory_in
from exitgate.errors import UserError
from exitgate.terminal import inert

_PATIENCE_SECONDS = 3


@dataclass(frozen=True, slots=True)
class Gates:
    state: Path
    warn: Callable[[str], object]
    """Is told of a gate that does not answer, such as a suspended one. The others are still asked."""

    def waiting(self) -> list[Held]:
        """The oldest first."""
        known = [field.name for field in fields(Held)]
        found = (entry for reply in self._ask({"do": "list"}) for entry in reply["waiting"])
        return sorted((Held(*(entry[name] for name in known)) for entry in found), key=lambda h: h.since)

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
                self.warn(inert(f"The gate behind {path} could not be asked: {reply['error']}."))
            else:
                yield reply

    def _sockets(self) -> list[Path]:
        try:
            return [path for path in directory_in(self.state).iterdir() if path.suffix == ".sock"]
        except FileNotFoundError:
            return []
        except OSError as error:
            where = inert(str(self.state))
            raise UserError(f"Cannot look in {where}: {error.strerror}. Ask as the gate's user.") from None


def _call(path: Path, question: dict[str, Any]) -> dict[str, Any]:
    with socket.socket(socket.AF_UNIX) as sock, address_of(path) as address:
        sock.settimeout(_PATIENCE_SECONDS)
        sock.connect(address)
        sock.sendall(json.dumps(question).encode() + b"\n")
        with sock.makefile("rb") as replies:
            return dict(json.loads(replies.readline()))
