"""What exported heads prove. An export knows nothing of what its gates did after it was made."""

from collections.abc import Iterator, Sequence

from exitgate.audit.exports import HeadsExport
from exitgate.audit.heads import ChainHead
from exitgate.audit.verify.report import ChainSummary


class ExportedHeads:
    def __init__(self, exports: Sequence[HeadsExport], made_since: str | None) -> None:
        """With `made_since`, the reviewer asks for proof up to that time, and for none beyond the exports."""
        self._exports, self._made_since = exports, made_since
        every = [head for export in exports for head in export.heads]
        every.sort(key=lambda head: (head.seq, head.gate != "running"))
        self.heads: dict[str, ChainHead] = {head.chain: head for head in every}
        """The furthest of each chain. The log must reach it."""
        self.ends = {name: head for name, head in self.heads.items() if head.gate != "running"}
        """Those that the log must not go beyond either."""

    def excuses_tail(self, chain: ChainSummary) -> bool:
        """Whether its unsealed records all came after the export, and so need no proof."""
        head = self.heads.get(chain.chain)
        if not (self._made_since and head and head.gate == "running"):
            return False
        return chain.last_seq - chain.unsealed >= head.seq

    def unproved(self, chains: Sequence[ChainSummary]) -> Iterator[str]:
        overtaken = {chain.chain for chain in chains if self._goes_beyond(chain)}
        for export in self._exports:
            what = f"That nothing was removed after {export.time}, when {export.file} was made"
            if self._made_since:
                if export.time < self._made_since:
                    yield f"{what}. That is before --heads-since."
            elif any(head.chain in overtaken for head in export.heads):
                yield f"{what}. The log goes on: export again, or accept that time with --heads-since."

    def _goes_beyond(self, chain: ChainSummary) -> bool:
        head = self.heads.get(chain.chain)
        # A gate may have died between writing a record and noting it.
        return head is not None and chain.last_seq > head.seq + (head.gate == "crashed")
