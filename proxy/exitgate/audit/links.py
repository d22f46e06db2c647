"""A link: what verification reads of a record. The rest of the line need only be JSON, since it is hashed."""

from typing import Annotated

import msgspec

from exitgate.audit.records import VERSION

type _Short = Annotated[str, msgspec.Meta(max_length=128)]


class Link(msgspec.Struct, frozen=True, gc=False):
    v: Annotated[int, msgspec.Meta(ge=VERSION, le=VERSION)]
    event: _Short
    time: _Short
    chain: _Short
    seq: Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]
    prev: _Short
    # Those of signed records.
    key: _Short | None = None
    after_seq: int | None = None
    after_time: _Short = ""
    final: bool = False


_decode = msgspec.json.Decoder(Link).decode


def parse_link(line: bytes) -> Link | None:
    """None unless the line is one record and no more, not even a space."""
    try:
        # As text, since the decoder does not check the encoding of what it skips.
        link = _decode(line.decode())
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return link if line[:1] == b"{" and line[-1:] == b"}" else None
