"""What a verification says beside its findings: the limits of its proof, and what is odd but no fault."""

from collections.abc import Iterator, Mapping, Sequence

from exitgate.audit.findings import Chain
from exitgate.audit.heads import Head
from exitgate.audit.scan import Scan
from exitgate.terminal import count


def unproved(
    chains: Sequence[Chain], heads: Mapping[str, Head], unvouched: int, *, keys_known: bool, witnessed: bool
) -> Iterator[str]:
    if not keys_known and (keys := sorted({chain.key for chain in chains if chain.key})):
        shown = ", ".join(keys[:3]) + ", ..." * (len(keys) > 3)
        yield (
            f"Who sealed it. The log names {count(len(keys), 'key')} ({shown}), and so could a forger. "
            "Give --key or --state."
        )
    if unended := sum(chain.status == "open" for chain in chains):
        yield (
            f"That the end is whole. {count(unended, 'chain')} did not stop: the gate still runs, or was "
            "killed, or the last records were cut off." + " Give --state to tell which." * (not witnessed)
        )
    if not witnessed:
        yield "That no whole chain was removed. Give --state."
    elif unknown := sum(chain.chain not in heads for chain in chains):
        yield (
            f"That no whole chain was removed. The state directory has no note of {count(unknown, 'chain')}, "
            "as happens when it is read-only or another gate's."
        )
    if unvouched:
        yield f"That a gate wrote {count(unvouched, 'record')} after the last seal."


def notes(chains: Sequence[Chain], scan: Scan, *, retired: int, elsewhere: int) -> Iterator[str]:
    if crashed := sum(chain.status == "crashed" for chain in chains):
        yield (
            f"{count(crashed, 'gate')} crashed, or could not write a stop record. "
            "The log has all that was written until then."
        )
    if place := scan.first_torn:
        yield (
            f"{count(scan.torn, 'torn line')}, first at {place.file}:{place.line}. "
            "A crash or a full disk leaves such lines. Only the whole records in them count."
        )
    if scan.copied:
        yield f"{count(scan.copied, 'record')} stood in two files, and counted once."
    if retired:
        yield f"{count(retired, 'record')} from before --since: absent, and taken as retired."
    if elsewhere:
        yield f"The state directory knows {count(elsewhere, 'chain')} in other logs, which were not checked."
