"""Lines that a write cut short has left. Verification and review part them alike, so that they agree."""

import json
import re

# Quotes inside JSON strings are escaped, so text from a request cannot hold this.
RECORD_START = b'{"v":'
_HALF_A_TOKEN = re.compile(r"[a-z0-9.+\\-]{0,6}")


def pieces(line: bytes) -> list[bytes]:
    """A gate may append just as another's write is cut short, and then they share a line."""
    first, *others = line.split(RECORD_START)
    return [first] * bool(first) + [RECORD_START + other for other in others]


def begins_a_record(piece: bytes) -> bool:
    return RECORD_START.startswith(piece[: len(RECORD_START)])


def is_torn(piece: bytes) -> bool:
    """Whether it is the beginning of a record and no more, so that no lenient reader takes it for one."""
    # Some readers begin a new line at a carriage return.
    if not (begins_a_record(piece) and piece.isascii() and piece.decode().isprintable()):
        return False
    try:
        # Unlike `loads`, this does not fail on what follows a whole record.
        json.JSONDecoder().raw_decode(piece.decode())
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or bool(_HALF_A_TOKEN.fullmatch(error.doc, error.pos))
    except (ValueError, RecursionError):
        pass
    return False
