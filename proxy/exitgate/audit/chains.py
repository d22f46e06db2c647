"""Judging one chain from its stretches: its beginning, its links, its signatures and its end. No I/O."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import chain as concatenated
from itertools import islice

from exitgate.audit.findings import Chain, Finding, Kind, Place, Status, span
from exitgate.audit.heads import Head
from exitgate.audit.records import FIRST_PREV, MAX_UNSEALED_SECONDS
from exitgate.audit.stretches import Stretch

MAX_FINDINGS = 10
RETIRED_HINT = "If old files were retired on purpose, say up to when with --since"


class ChainCheck:
    def __init__(
        self,
        name: str,
        stretches: Sequence[Stretch],
        heads: tuple[Head | None, Head | None],
        keys: Collection[str],
        since: str | None,
    ) -> None:
        """`heads` are from before and after the log was read, and its end must lie between them.

        With no `keys`, the chain's own is taken on trust. Records before `since` may be absent.
        """
        self._name, self._keys, self._since = name, keys, since
        self._head, self._later = heads
        self._stretches = sorted(stretches, key=lambda stretch: stretch.first.seq)
        self._first = self._stretches[0]
        self._last = max(self._stretches, key=lambda stretch: stretch.seq)
        self._sealed = max(stretch.sealed for stretch in stretches)
        self._key = next((stretch.key for stretch in self._stretches if stretch.key), None)
        checks = (self._beginning(), self._links(), self._signatures(), self._end())
        found = concatenated.from_iterable(islice(check, MAX_FINDINGS) for check in checks)
        self.findings = sorted(found, key=lambda finding: finding.seq or 0)[:MAX_FINDINGS]

    @property
    def retired(self) -> int:
        """How many of its first records are absent with good reason."""
        first = self._first
        if self._since and self._sealed and (first.quiet_since or first.first.time) < self._since:
            return first.first.seq - 1
        return 0

    @property
    def unvouched(self) -> int:
        """How many records at the end neither a seal nor a head vouches for."""
        heads = [head for head in (self._head, self._later) if head]
        vouched = any(self._last.hash in (head.hash, head.next) for head in heads)
        return 0 if vouched or self.findings else self.summary().unsealed

    def summary(self) -> Chain:
        records = sum(stretch.seq - stretch.first.seq + 1 for stretch in self._stretches)
        unsealed = min(records, self._last.seq - self._sealed)
        times = self._first.first.time, self._last.time
        return Chain(self._name, self._status(), records, self._last.seq, unsealed, *times, self._key)

    def _status(self) -> Status:
        if self.findings:
            return "broken"
        if self._last.stop:
            return "intact"
        head = self._head or self._later
        if head and (head.gate == "running" or not self._head):
            return "running"
        return "crashed" if head and head.seq >= self._sealed - 1 else "open"

    def _beginning(self) -> Iterator[Finding]:
        first, place = self._first.first, self._first.begins
        if first.seq > 1 and not self.retired:
            what = f"the chain begins here, without {span(1, first.seq - 1)}. {RETIRED_HINT}"
            yield self._finding("removed", 1, place, what)
        elif first.seq == 1 and (first.event, first.prev) != ("start", FIRST_PREV):
            yield self._finding("forged", 1, place, "record 1 is not the start of a chain")

    def _links(self) -> Iterator[Finding]:
        before, left = self._first, set[str]()
        for stretch in self._stretches[1:]:
            seq = stretch.first.seq
            if seq <= before.seq:
                yield self._finding("inserted", seq, stretch.begins, f"there is more than one record {seq}")
            elif seq > before.seq + 1:
                yield self._gap(before, stretch)
            elif stretch.first.prev != before.hash:
                yield self._misfit(before, stretch)
            elif stretch.file in left or (stretch.file == before.file and stretch.begins < before.ends):
                what = f"record {seq} stands before record {seq - 1} ({before.file}:{before.last_line})"
                yield self._finding("reordered", seq, stretch.begins, what)
            if stretch.seq > before.seq:
                left |= {before.file} - {stretch.file}
                before = stretch

    def _gap(self, before: Stretch, after: Stretch) -> Finding:
        what = f"{span(before.seq + 1, after.first.seq - 1)} should come before this line"
        if before.file != after.file:
            what += f", after {before.file}. A file was left out or cut, or copytruncate lost records"
        return self._finding("removed", before.seq + 1, after.begins, what)

    def _misfit(self, before: Stretch, after: Stretch) -> Finding:
        if before.sealed == before.seq:
            seq = before.seq + 1
            return self._finding("edited", seq, after.begins, f"record {seq} does not follow from its seal")
        what = f"record {before.seq} does not match the hash that record {before.seq + 1} holds of it"
        return self._finding("edited", before.seq, before.ends, what)

    def _signatures(self) -> Iterator[Finding]:
        if not self._key:
            what = "the chain has no seals: they were stripped, or it is older than sealing"
            yield self._finding("forged", self._first.first.seq, self._first.begins, what)
            return
        if self._keys and self._key not in self._keys:
            what = f"the chain is sealed by an unknown key, {self._key}. If it is a gate of yours, add --key"
            yield self._finding("forged", self._first.first.seq, self._first.begins, what)
        for stretch in self._stretches:
            if stretch.key not in (None, self._key):
                what = f"from here on, the chain is sealed by another key, {stretch.key}"
                yield self._finding("forged", stretch.first.seq, stretch.begins, what)
            elif stretch.bad_seal:
                (seq, line), first = stretch.bad_seal, max(stretch.sealed + 1, stretch.first.seq)
                what = f"this signature does not hold: something in {span(first, seq)} was changed or removed"
                yield self._finding("forged", first, Place(stretch.file, line), what)

    def _end(self) -> Iterator[Finding]:
        last, head = self._last, self._head
        stopped = next((stretch for stretch in self._stretches if stretch.stop), None)
        if stopped and stopped.stop and (seq := stopped.stop[0]) < last.seq:
            what = f"the gate stopped here, yet {span(seq + 1, last.seq)} came after"
            yield self._finding("forged", seq + 1, Place(stopped.file, stopped.stop[1]), what)
        elif head and last.seq < head.seq:
            what = f"the chain ends here, but the gate also wrote {span(last.seq + 1, head.seq)}"
            what += ". The end was cut off, or a later file was left out"
            power = ". The gate never stopped, so a power cut could also have done this"
            yield self._finding("cut", last.seq + 1, last.ends, what + power * (head.gate == "crashed"))
        elif last.final and not (head or self._later):
            what = "the chain ends here, but this seal announces a stop record"
            yield self._finding("cut", last.seq + 1, last.ends, what)
        elif last.unsealed:
            yield from self._unsealed_end(Place(last.file, last.unsealed[0]), last.unsealed[1])

    def _unsealed_end(self, place: Place, time: str) -> Iterator[Finding]:
        last, later = self._last, self._later
        tail = span(self._sealed + 1, last.seq)
        if any(head and head.seq == last.seq and head.hash != last.hash for head in (self._head, later)):
            what = f"the unsealed end, {tail}, is not what the gate wrote"
            yield self._finding("edited", self._sealed + 1, last.ends, what)
        # A head that a good seal has overtaken is from an old copy of the state directory.
        elif later and self._sealed <= later.seq < last.seq and last.hash != later.next:
            what = f"the gate did not write {span(later.seq + 1, last.seq)}, with which the chain ends here"
            yield self._finding("forged", later.seq + 1, last.ends, what)
        elif _seconds_apart(time, last.time) > MAX_UNSEALED_SECONDS:
            what = f"no gate leaves {tail} unsealed for so long: seals were stripped, or records added"
            yield self._finding("forged", self._sealed + 1, place, what)

    def _finding(self, kind: Kind, seq: int, place: Place, message: str) -> Finding:
        return Finding(kind, message, self._name, seq, *place)


def _seconds_apart(one: str, other: str) -> float:
    try:
        return abs((datetime.fromisoformat(other) - datetime.fromisoformat(one)).total_seconds())
    except (ValueError, TypeError):
        return float("inf")
