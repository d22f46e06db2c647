"""Work that mitmproxy and h2 do only to help their own debugging, and that no subclass can reach."""

from hyperframe.frame import Frame
from mitmproxy.http import MessageData


def turn_off() -> None:
    # It checks every field of every message against its annotation. `python -O` leaves it out as well.
    MessageData.__post_init__ = lambda self: None  # type: ignore[method-assign]
    # h2 spells out each frame, with all its data in hex, for a logger that discards it.
    Frame.__repr__ = object.__repr__  # type: ignore[method-assign]
