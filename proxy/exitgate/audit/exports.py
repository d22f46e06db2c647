"""A signed copy of a state directory's chain heads, which goes with a log to another machine.

It is one line of JSON, signed like a seal but in a context of its own, so that neither passes for the other.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from exitgate.audit.heads import ChainHead, read_heads
from exitgate.audit.records import timestamp
from exitgate.audit.seals import Signer, is_signed
from exitgate.errors import UserError
from exitgate.state import State
from exitgate.terminal import escape_terminal

FORMAT = 1
_CONTEXT = b"exitgate audit heads 1\n"
_MAX_BYTES = 1 << 28


@dataclass(frozen=True, slots=True)
class HeadsExport:
    file: str
    time: str
    heads: list[ChainHead]


class _Envelope(msgspec.Struct):
    exitgate_heads: int
    time: str
    key: str
    heads: list[dict[str, Any]]


def export_heads(state: State, logs: Collection[str] = ()) -> bytes:
    """Of the chains that were written to `logs`, or of all."""
    time = timestamp(datetime.now(UTC))  # First, so that the heads are at least this new.
    name = escape_terminal(str(state.directory))
    heads = list(read_heads(state.directory).values())
    seed = state.existing_seal_key()
    if not heads or not seed:
        raise UserError(f"{name} keeps no heads: no gate has run with it, or it is read-only.")
    known = {head.log for head in heads}
    for log in logs:
        if log not in known:
            others = ", ".join(sorted(known)[:10])
            raise UserError(escape_terminal(f"No gate of this directory wrote to {log}, only to: {others}"))
    signer = Signer(seed)
    chosen = [head._asdict() for head in heads if not logs or head.log in logs]
    fields = {"exitgate_heads": FORMAT, "time": time, "key": signer.key, "heads": chosen}
    return signer.sign(json.dumps(fields).encode(), _CONTEXT)


def read_export(path: Path, trusted: Collection[str]) -> HeadsExport:
    """Raises UserError unless it is whole, and signed by one of the trusted keys."""
    name = escape_terminal(str(path))
    try:
        with path.open("rb") as file:
            line = file.read(_MAX_BYTES).strip()
        fields = json.loads(line)
        envelope = msgspec.convert(fields, _Envelope)
    except OSError as error:
        raise UserError(f"Cannot read the heads in {name}: {error.strerror}.") from None
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise UserError(f"{name} is not what `exitgate audit heads` prints, or is cut short.") from None
    if envelope.exitgate_heads != FORMAT:
        raise UserError(f"{name} was edited, or is of a newer exitgate's format.")
    if envelope.key not in trusted:
        raise UserError(f"{name} is not signed by a trusted key. Give its gate's seal.pub with --key.")
    if not is_signed(line, envelope.key, _CONTEXT):
        raise UserError(f"The signature in {name} does not hold: the file was changed.")
    return HeadsExport(str(path), envelope.time, [ChainHead(**head) for head in envelope.heads])
