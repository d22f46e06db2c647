"""Finds the state directory that holds a log's chain heads, when the user named none.

Whoever could write the log could have chosen this directory, so its public keys are never trusted.
"""

import gzip
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from exitgate.audit.heads import read_heads
from exitgate.errors import UserError


def has_written(state: Path, logs: Sequence[Path]) -> bool:
    """Whether a gate with this state directory wrote to one of these very paths."""
    names = {os.path.realpath(log) for log in logs}
    with suppress(UserError):
        return any(head.log in names for head in read_heads(state).values())
    return False


def find_heads(logs: Sequence[Path]) -> Path | None:
    """The directory that the log lies in, or that its first record names, if the heads are there."""
    if has_written(logs[0].parent, logs):
        return logs[0].parent
    for chain, state in first_starts(logs):
        with suppress(UserError, ValueError):
            if chain in read_heads(state):
                return state
    return None


def first_starts(logs: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    """The chain and the state directory of each file that begins with a `start` record."""
    # Not a pipe, whose first line would then be gone.
    for log in filter(os.path.isfile, logs):
        with (
            suppress(OSError, EOFError, zlib.error, ValueError, RecursionError, LookupError, TypeError),
            gzip.open(log) if log.suffix == ".gz" else log.open("rb") as file,
        ):
            record = json.loads(file.readline(1 << 16))
            yield str(record["chain"]), Path(record["state"])
