"""The result of a verification, and its wording.

The text may quote a log or a file's name, so escape it wherever it is shown.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from exitgate.terminal import count

type FindingKind = Literal[
    "edited", "removed", "reordered", "inserted", "forged", "cut", "missing", "unreadable"
]
type ChainStatus = Literal["intact", "running", "crashed", "open", "broken", "missing"]
"""`open` is a chain with no `stop` and no head: its gate runs or was killed, or its end was cut off."""


class FileLine(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class IntegrityFinding:
    """One way in which the log is not what the gates wrote. `seq` is the first record in doubt."""

    kind: FindingKind
    message: str
    chain: str | None = None
    seq: int | None = None
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True, slots=True)
class ChainSummary:
    chain: str
    status: ChainStatus
    records: int
    last_seq: int
    unsealed: int
    """How many records at its end no signature covers."""
    first_time: str | None
    last_time: str | None
    key: str | None


@dataclass(frozen=True, slots=True)
class ExportSummary:
    file: str
    time: str
    chains: int


@dataclass(frozen=True, slots=True)
class VerificationReport:
    files: list[str]
    chains: list[ChainSummary]
    findings: list[IntegrityFinding]
    """The earliest first. Where there are very many, not all."""
    unproved: list[str]
    """Sentences on what could not be checked."""
    notes: list[str]
    """Sentences on what is no fault: crashes, torn lines, retired records."""
    key_trusted: bool = False
    """False if the seals were checked only against the key that the log itself names."""
    exports: list[ExportSummary] = field(default_factory=list)

    @property
    def intact(self) -> bool:
        return not self.findings

    @property
    def records(self) -> int:
        return sum(chain.records for chain in self.chains)


def seq_range(first: int, last: int) -> str:
    return f"record {first}" if first == last else f"records {first} to {last}"


_SHOWN = 10
_STATUS = {"intact": "stopped", "open": "without a stop"}


def lines(report: VerificationReport) -> Iterator[str]:
    yield headline(report)
    yield from (f"  {_finding(finding)}" for finding in report.findings[:_SHOWN])
    if len(report.findings) > _SHOWN:
        yield "  There are more: see --json."
    statuses = Counter(_STATUS.get(chain.status, chain.status) for chain in report.chains)
    chains = count(len(report.chains), "chain")
    if statuses:
        chains += f" ({', '.join(f'{number:,} {status}' for status, number in statuses.items())})"
    files = report.files[0] if len(report.files) == 1 else count(len(report.files), "file")
    yield f"Read {count(report.records, 'record')} of {chains} in {files}."
    for export in report.exports:
        yield f"Read the heads of {count(export.chains, 'chain')} in {export.file}, made at {export.time}."
    if report.intact and report.records:
        proved = "Proved" if report.key_trusted else "Proved, if the key is the gate's"
        yield f"{proved}: no record up to a chain's last seal was edited, removed, reordered or added."
        if not report.unproved:
            when = ", up to when the heads were exported" if report.exports else ""
            what = "the seals are by a trusted key, no end was cut off, and no chain is missing"
            yield f"Proved{when}: {what}."
    if report.intact:
        yield from (f"Not proved: {text[0].lower()}{text[1:]}" for text in report.unproved)
    yield from (f"Note: {note}" for note in report.notes)


def headline(report: VerificationReport) -> str:
    if not report.intact:
        return "The log is NOT intact."
    if not report.records:
        return "The log holds no records."
    if any(chain.status == "open" for chain in report.chains):
        return "No tampering found, but the log's end is not proved."
    return "The log is intact, as far as could be checked." if report.unproved else "The log is intact."


def _finding(finding: IntegrityFinding) -> str:
    place = f"{finding.file}:{finding.line}: " if finding.file else ""
    chain = f" (chain {finding.chain}, seq {finding.seq})" if finding.chain else ""
    return f"{place}{finding.kind}{chain}: {finding.message}."
