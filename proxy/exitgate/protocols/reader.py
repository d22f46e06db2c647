"""The one way in to the readers."""

from collections.abc import Iterator
from importlib import import_module

from exitgate.policy.operations import Operation, Protocol
from exitgate.protocols.message import Message, Unreadable

MAX_OPERATIONS = 1000


def read(protocol: Protocol, message: Message) -> list[Operation]:
    """At least one. Raises Unreadable."""
    if message.method == "WS":
        raise Unreadable("the gate does not read what a WebSocket carries")
    # By name, so that only a policy with a GraphQL rule pays for importing its parser.
    found: Iterator[Operation] = import_module(f"exitgate.protocols.{protocol}").read(message)
    operations = list(dict.fromkeys(found))
    if not 0 < len(operations) <= MAX_OPERATIONS:
        raise Unreadable(f"it holds no operation, or more than {MAX_OPERATIONS:,}")
    return operations
