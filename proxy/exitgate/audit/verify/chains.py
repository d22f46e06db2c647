"""Checks one chain, given its segments: its beginning, its links, its signatures and its end. No I/O."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import chain as concatenated
from itertools import islice

from exitgate.audit.heads import ChainHead
from exitgate.audit.records import FIRST_PREV, MAX_UNSEALED_SECONDS
from exitgate.audit.verify.report import (
    ChainStatus,
    ChainSummary,
    FileLine,
    FindingKind,
    IntegrityFinding,
    seq_range,
)
from exitgate.audit.verify.scan import ChainSegment

MAX_FINDINGS = 10
RETIRED_HINT = "If old files were retired on purpose, say up to when with --retired"


class ChainCheck:
    def __init__(
        self,
        name: str,
        segments: Sequence[ChainSegment],
        heads: tuple[ChainHead | None, ChainHead | None],
        keys: Collection[str],
        since: str | None,
    ) -> None:
        """`heads` are from before and after the log was read, and its end must lie between them.

        With no `keys`, the chain's own is taken on trust. Records before `since` may be absent.
        """
        self._name, self._keys, self._since = name, keys, since
        self._head, self._later = heads
        self._segments = sorted(segments, key=lambda segment: segment.first.seq)
        self._first = self._segments[0]
        self._last = max(self._segments, key=lambda segment: segment.seq)
        self._sealed = max(segment.sealed for segment in segments)
        self._key = next((segment.key for segment in self._segments if segment.key), None)
        checks = (self._beginning(), self._links(), self._signatures(), self._end())
        found = concatenated.from_iterable(islice(check, MAX_FINDINGS) for check in checks)
        self.findings = sorted(found, key=lambda finding: finding.seq or 0)[:MAX_FINDINGS]

    @property
    def retired(self) -> int:
        """How many of its first records are absent because they are older than `since`."""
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

    def summary(self) -> ChainSummary:
        records = sum(segment.seq - segment.first.seq + 1 for segment in self._segments)
        unsealed = min(records, self._last.seq - self._sealed)
        times = self._first.first.time, self._last.time
        return ChainSummary(self._name, self._status(), records, self._last.seq, unsealed, *times, self._key)

    def _status(self) -> ChainStatus:
        if self.findings:
            return "broken"
        if self._last.stop:
            return "intact"
        head = self._head or self._later
        if head and (head.gate == "running" or not self._head):
            return "running"
        return "crashed" if head and head.seq >= self._sealed - 1 else "open"

    def _beginning(self) -> Iterator[IntegrityFinding]:
        first, place = self._first.first, self._first.begins
        if first.seq > 1 and not self.retired:
            what = f"the chain begins here, without {seq_range(1, first.seq - 1)}. {RETIRED_HINT}"
            yield self._finding("removed", 1, place, what)
        elif first.seq == 1 and (first.event, first.prev) != ("start", FIRST_PREV):
            yield self._finding("forged", 1, place, "record 1 is not the start of a chain")

    def _links(self) -> Iterator[IntegrityFinding]:
        before, left = self._first, set[str]()
        for segment in self._segments[1:]:
            seq = segment.first.seq
            if seq <= before.seq:
                yield self._finding("inserted", seq, segment.begins, f"there is more than one record {seq}")
            elif seq > before.seq + 1:
                yield self._gap(before, segment)
            elif segment.first.prev != before.hash:
                yield self._hash_mismatch(before, segment)
            elif segment.file in left or (segment.file == before.file and segment.begins < before.ends):
                what = f"record {seq} stands before record {seq - 1} ({before.file}:{before.last_line})"
                yield self._finding("reordered", seq, segment.begins, what)
            if segment.seq > before.seq:
                left |= {before.file} - {segment.file}
                before = segment

    def _gap(self, before: ChainSegment, after: ChainSegment) -> IntegrityFinding:
        what = f"{seq_range(before.seq + 1, after.first.seq - 1)} should come before this line"
        if before.file != after.file:
            what += f", after {before.file}. A file was left out or cut, or copytruncate lost records"
        return self._finding("removed", before.seq + 1, after.begins, what)

    def _hash_mismatch(self, before: ChainSegment, after: ChainSegment) -> IntegrityFinding:
        if before.sealed == before.seq:
            seq = before.seq + 1
            return self._finding("edited", seq, after.begins, f"record {seq} does not follow from its seal")
        what = f"record {before.seq} does not match the hash that record {before.seq + 1} holds of it"
        return self._finding("edited", before.seq, before.ends, what)

    def _signatures(self) -> Iterator[IntegrityFinding]:
        if not self._key:
            what = "the chain has no seals: they were stripped, or it is older than sealing"
            yield self._finding("forged", self._first.first.seq, self._first.begins, what)
            return
        if self._keys and self._key not in self._keys:
            what = f"the chain is sealed by an unknown key, {self._key}. If it is a gate of yours, add --key"
            yield self._finding("forged", self._first.first.seq, self._first.begins, what)
        for segment in self._segments:
            if segment.key not in (None, self._key):
                what = f"from here on, the chain is sealed by another key, {segment.key}"
                yield self._finding("forged", segment.first.seq, segment.begins, what)
            elif segment.bad_seal:
                seq, line = segment.bad_seal
                first = max(segment.sealed + 1, segment.first.seq)
                records = seq_range(first, seq)
                what = f"this signature does not hold: something in {records} was changed or removed"
                yield self._finding("forged", first, FileLine(segment.file, line), what)

    def _end(self) -> Iterator[IntegrityFinding]:
        last, head = self._last, self._head
        stopped = next((segment for segment in self._segments if segment.stop), None)
        if stopped and stopped.stop and stopped.stop[0] < last.seq:
            seq, line = stopped.stop
            what = f"the gate stopped here, yet {seq_range(seq + 1, last.seq)} came after"
            yield self._finding("forged", seq + 1, FileLine(stopped.file, line), what)
        elif head and last.seq < head.seq:
            what = f"the chain ends here, but the gate also wrote {seq_range(last.seq + 1, head.seq)}"
            what += ". The end was cut off, or a later file was left out"
            if head.gate == "crashed":
                what += ". The gate never stopped, so a power cut could also have done this"
            yield self._finding("cut", last.seq + 1, last.ends, what)
        elif last.final and not (head or self._later):
            what = "the chain ends here, but this seal announces a stop record"
            yield self._finding("cut", last.seq + 1, last.ends, what)
        elif last.unsealed:
            yield from self._unsealed_end(FileLine(last.file, last.unsealed[0]), last.unsealed[1])

    def _unsealed_end(self, place: FileLine, time: str) -> Iterator[IntegrityFinding]:
        last, later = self._last, self._later
        tail = seq_range(self._sealed + 1, last.seq)
        if any(head and head.seq == last.seq and head.hash != last.hash for head in (self._head, later)):
            what = f"the unsealed end, {tail}, is not what the gate wrote"
            yield self._finding("edited", self._sealed + 1, last.ends, what)
        # A head that a good seal has overtaken is from an old copy of the state directory.
        elif later and self._sealed <= later.seq < last.seq and last.hash != later.next:
            records = seq_range(later.seq + 1, last.seq)
            what = f"the gate did not write {records}, with which the chain ends here"
            yield self._finding("forged", later.seq + 1, last.ends, what)
        elif _seconds_apart(time, last.time) > MAX_UNSEALED_SECONDS:
            what = f"no gate leaves {tail} unsealed for so long: seals were stripped, or records added"
            yield self._finding("forged", self._sealed + 1, place, what)

    def _finding(self, kind: FindingKind, seq: int, place: FileLine, message: str) -> IntegrityFinding:
        return IntegrityFinding(kind, message, self._name, seq, *place)


def _seconds_apart(one: str, other: str) -> float:
    try:
        return abs((datetime.fromisoformat(other) - datetime.fromisoformat(one)).total_seconds())
    except (ValueError, TypeError):
        return float("inf")
