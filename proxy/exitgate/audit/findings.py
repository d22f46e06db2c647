"""What verification gives. Its text may quote a log or a file's name: escape it wherever it is shown."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

type Kind = Literal["edited", "removed", "reordered", "inserted", "forged", "cut", "missing", "unreadable"]
type Status = Literal["intact", "running", "crashed", "open", "broken", "missing"]
"""`open` is a chain with no `stop` and no head: its gate runs or was killed, or its end was cut off."""


class Place(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class Finding:
    """One way in which the log is not what the gates wrote. `seq` is the first record in doubt."""

    kind: Kind
    message: str
    chain: str | None = None
    seq: int | None = None
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True, slots=True)
class Chain:
    chain: str
    status: Status
    records: int
    last_seq: int
    unsealed: int
    """How many records at its end no signature covers."""
    first_time: str | None
    last_time: str | None
    key: str | None


@dataclass(frozen=True, slots=True)
class Report:
    files: list[str]
    chains: list[Chain]
    findings: list[Finding]
    """The earliest first. Where there are very many, not all."""
    unproved: list[str]
    """Sentences on what could not be checked."""
    notes: list[str]
    """Sentences on what is no fault: crashes, torn lines, retired records."""
    key_trusted: bool = False
    """False if the seals were checked only against the key that the log itself names."""

    @property
    def intact(self) -> bool:
        return not self.findings

    @property
    def records(self) -> int:
        return sum(chain.records for chain in self.chains)


def span(first: int, last: int) -> str:
    return f"record {first}" if first == last else f"records {first} to {last}"
