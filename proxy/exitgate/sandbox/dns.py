"""The sandbox's resolver. It asks nobody: every name has one address, at which the gate listens."""

import socket
import struct
import threading
from contextlib import suppress
from ipaddress import IPv4Address

_HEADER = struct.Struct("!6H")
_RESPONSE, _OPCODE, _RECURSION_DESIRED = 0x8000, 0x7800, 0x0100
_AUTHORITATIVE, _RECURSION_AVAILABLE = 0x0400, 0x0080
_FORMAT_ERROR, _NOT_IMPLEMENTED = 1, 4
_TYPE_A_CLASS_IN = b"\0\1\0\1"
_POINTER_TO_QUESTION = b"\xc0\x0c"
_MAX_LABEL, _MAX_NAME = 63, 255
_TTL = 3600


def answer(query: bytes, address: IPv4Address) -> bytes | None:
    """The reply to any bytes at all, or None if they deserve none. Types other than A have no records."""
    if len(query) < _HEADER.size:
        return None
    ident, flags, questions, *_ = _HEADER.unpack_from(query)
    if flags & _RESPONSE:
        return None
    flags = flags & (_OPCODE | _RECURSION_DESIRED) | _RESPONSE | _AUTHORITATIVE | _RECURSION_AVAILABLE
    if flags & _OPCODE:
        return _HEADER.pack(ident, flags | _NOT_IMPLEMENTED, 0, 0, 0, 0)
    question = _question(query[_HEADER.size :])
    if question is None or questions != 1:
        return _HEADER.pack(ident, flags | _FORMAT_ERROR, 0, 0, 0, 0)
    if not question.endswith(_TYPE_A_CLASS_IN):
        return _HEADER.pack(ident, flags, 1, 0, 0, 0) + question
    record = _POINTER_TO_QUESTION + _TYPE_A_CLASS_IN + struct.pack("!IH", _TTL, 4) + address.packed
    return _HEADER.pack(ident, flags, 1, 1, 0, 0) + question + record


def _question(body: bytes) -> bytes | None:
    """The name, type and class that open `body`."""
    at = 0
    while at < min(len(body), _MAX_NAME) and body[at] <= _MAX_LABEL:
        if body[at] == 0:
            return body[: at + 5] if len(body) >= at + 5 else None
        at += 1 + body[at]
    return None


def start(listener: socket.socket, address: IPv4Address) -> None:
    threading.Thread(target=_serve, args=(listener, address), daemon=True).start()


def _serve(listener: socket.socket, address: IPv4Address) -> None:
    while True:
        query, peer = listener.recvfrom(4096)
        if reply := answer(query, address):
            with suppress(OSError):
                listener.sendto(reply, peer)
