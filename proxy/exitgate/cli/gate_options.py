"""The options of the commands that run a gate: the company proxy and the limits."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from exitgate.cli.options import option
from exitgate.limits import Limits
from exitgate.network.via import parse_via

_LIMITS = {
    "connect_timeout": "How long an origin may take to connect and finish TLS.",
    "head_timeout": "How long a client may take to send a request's head.",
    "idle_timeout": "How long an exchange may stay silent both ways.",
    "approval_timeout": "How long a request under an `ask` rule waits for a person.",
    "max_connections": "How many connections, and how many requests, a client may have open.",
}


def gate_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives `command` the arguments `via` and `limits`."""

    @wraps(command)
    def parsed(via: str | None, direct: tuple[str, ...], **arguments: Any) -> Any:
        if direct and not via:
            raise click.UsageError("--direct names the exceptions to --via, which is missing.")
        limits = Limits(**{name: arguments.pop(name) for name in _LIMITS})
        return command(via=parse_via(via, direct) if via else None, limits=limits, **arguments)

    decorated: Callable[..., Any] = parsed
    for name, text in reversed(_LIMITS.items()):
        is_time = name.endswith("timeout")
        decorated = option(
            f"--{name.replace('_', '-')}",
            type=click.FloatRange(min=0.1) if is_time else click.IntRange(min=1),
            metavar="SECONDS" if is_time else "N",
            default=getattr(Limits(), name),
            show_default=True,
            help=text,
        )(decorated)
    direct = option(
        "--direct", multiple=True, metavar="HOST", help="Reach this domain without the company proxy."
    )
    via = option("--via", metavar="URL", help="Send what is allowed through this company proxy.")
    return via(direct(decorated))
