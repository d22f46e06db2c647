"""A stretch: records of one chain, in one file, each of which follows from the one before.

An untouched chain is one stretch a file. Only the ends of a stretch are kept, so memory does not grow with
the log.
"""

from hashlib import sha256

from exitgate.audit.findings import Place
from exitgate.audit.links import Link
from exitgate.audit.seals import is_signed

_SIGNED_EVENTS = ("start", "seal", "stop")
_BATCH = 64


class Stretch:
    def __init__(self, file: str, number: int, record: Link, line: bytes) -> None:
        self.file = file
        self.first_line = number
        self.first = record
        self.key: str | None = None
        """The key that its first signed record names."""
        self.sealed = 0
        """The `seq` of the last good signature, or 0."""
        self.bad_seal: tuple[int, int] | None = None
        """The `seq` and the line of the first bad one. Nothing after it counts as sealed."""
        self.unsealed: tuple[int, str] | None = None
        """The line and the time of the first record after the last signed one."""
        self.stop: tuple[int, int] | None = None
        self.quiet_since: str | None = None
        """The time of the record before `first`, if a seal gives it."""
        self._pending: list[tuple[int, int, bytes]] = []
        self.add(number, record, line)

    @property
    def begins(self) -> Place:
        return Place(self.file, self.first_line)

    @property
    def ends(self) -> Place:
        return Place(self.file, self.last_line)

    def add(self, number: int, record: Link, line: bytes) -> None:
        self.last_line = number
        self.seq = record.seq
        self.time = record.time
        self.hash = sha256(line).hexdigest()
        self.final = False
        """Whether it ends with the seal that announces `stop`."""
        if record.event in _SIGNED_EVENTS:
            self._add_signed(number, record, line)
        elif not self.unsealed:
            self.unsealed = number, self.time

    def settle(self) -> None:
        """A good signature vouches for those before it, so the others are tried only if the last is bad."""
        pending, self._pending = self._pending, []
        if not pending or self.bad_seal:
            return
        if is_signed(pending[-1][2], self.key or ""):
            self.sealed = pending[-1][0]
            return
        for seq, number, line in pending:
            if not is_signed(line, self.key or ""):
                self.bad_seal = seq, number
                return
            self.sealed = seq

    def _add_signed(self, number: int, record: Link, line: bytes) -> None:
        if self.key is None and record.key is not None:
            self.key = record.key[:64]
            if record.after_seq == self.first.seq - 1:
                self.quiet_since = record.after_time
        if record.event == "stop":
            self.stop = self.stop or (self.seq, number)
        self.final = record.final
        self.unsealed = None
        self._pending.append((self.seq, number, line))
        if len(self._pending) == _BATCH or self.stop:
            self.settle()
