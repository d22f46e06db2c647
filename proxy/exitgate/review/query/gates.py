"""Whether a gate is writing the log now.

A gate holds a lock on its chain's head for as long as it lives, and the kernel lets go of it however the gate
ends. Records cannot tell: an idle gate writes none.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from exitgate.audit.heads import ChainHead, read_heads
from exitgate.audit.verify.find_state import first_starts
from exitgate.errors import UserError
from exitgate.review.query.database import LogDatabase

_CHAINS = """
    SELECT chain, max(time) FILTER (event = 'stop') AS stopped, max(time) AS time
    FROM judged WHERE event IN ('start', 'stop') GROUP BY chain"""


@dataclass(frozen=True, slots=True)
class GateStatus:
    state: Literal["running", "stopped", "killed", "unknown", "none"]
    """Unless one runs, how the last gate ended. It is "unknown" if the gate's state directory is not here."""
    time: str | None = None
    """Of that gate's last record, if it has ended."""
    running: frozenset[str] = frozenset()
    """The chains of the gates that run."""
    killed: frozenset[str] = frozenset()


def gate_status(database: LogDatabase, state: Path) -> GateStatus:
    """Knows of a gate's start and end before the database has been refreshed."""
    chains = {row["chain"]: row for row in database.rows(_CHAINS)}
    logs = database.reader.logs
    names = {os.path.realpath(path) for path in logs.paths}
    beside = {path.parent for path in logs.paths}
    directories = {state, *beside, *(named for _, named in first_starts(logs.files()))}

    def heads(*, with_stopped: bool) -> dict[str, ChainHead]:
        found = {}
        for directory in directories:
            with suppress(UserError, ValueError):
                for head in read_heads(directory, with_stopped=with_stopped).values():
                    # A gate may write through standard output, or know a mounted log by another path.
                    indirect = head.log == "-" or directory in beside
                    if head.log in names or (indirect and head.chain in chains):
                        found[head.chain] = head
        return found

    known = heads(with_stopped=False)
    running = frozenset(chain for chain, head in known.items() if head.gate == "running")
    killed = frozenset(known) - running
    if running:
        return GateStatus("running", None, running, killed)
    unended = {chain for chain, row in chains.items() if not row["stopped"]}
    if unended - killed:
        known = heads(with_stopped=True)
    ends = [GateStatus("stopped", row["stopped"], killed=killed) for row in chains.values() if row["stopped"]]
    for chain, head in known.items():
        ends.append(GateStatus("killed" if chain in killed else "stopped", head.time, killed=killed))
    last = max(ends, key=lambda end: end.time or "", default=GateStatus("none"))
    if any(chains[chain]["time"] > (last.time or "") for chain in unended - known.keys()):
        return GateStatus("unknown", killed=killed)
    return last
