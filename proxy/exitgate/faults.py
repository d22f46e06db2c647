"""Reporting the gate's own bugs. An exception's message may quote a secret, so it is never printed."""

import sys
import traceback
from contextlib import suppress

from exitgate.reasons import Reason, Refusal


def report(error: BaseException) -> Refusal:
    """Say on stderr where `error` was raised, and give the refusal that stands for it."""
    where = "".join(traceback.format_tb(error.__traceback__))
    with suppress(OSError):
        print(f"exitgate: internal error ({type(error).__name__}) at:\n{where}", end="", file=sys.stderr)
    return Refusal(
        Reason.INTERNAL_ERROR, f"The gate failed ({type(error).__name__}); its standard error says where."
    )
