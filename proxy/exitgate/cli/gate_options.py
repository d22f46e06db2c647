"""The options of the commands that run a gate: the upstream proxy, the limits and rotation."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from exitgate.audit.rotated import DEFAULT_BYTES
from exitgate.cli.options import option
from exitgate.limits import Limits
from exitgate.server.options import connection_count, memory_size, rotation_size, seconds, upstream_proxy

_LIMITS = {
    "connect_timeout": "Time to connect upstream, TLS included.",
    "head_timeout": "A client's time for TLS, and again for headers.",
    "idle_timeout": "The longest silence both ways.",
    "approval_timeout": "How long a held request waits.",
    "max_connections": "A client's connections from one address, and its requests under way.",
}


rotate_size = option(
    "--audit-rotate-size",
    "rotate_bytes",
    type=rotation_size,
    default=f"{DEFAULT_BYTES // 1000**2}MB",
    show_default=True,
    metavar="SIZE",
    help="Rotate the log at this size. 0 is never.",
)


_max_memory = option(
    "--max-memory",
    type=memory_size,
    default=f"{Limits().max_memory >> 20}MiB",
    show_default=True,
    metavar="SIZE",
    help="Memory for whole bodies; at least 64MiB. A client gets half, and as much for buffers.",
)


def gate_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives `command` the arguments `via` and `limits`."""

    @wraps(command)
    def parsed(via: str | None, direct: tuple[str, ...], **arguments: Any) -> Any:
        limits = Limits(**{name: arguments.pop(name) for name in (*_LIMITS, "max_memory")})
        return command(via=upstream_proxy(via, direct), limits=limits, **arguments)

    decorated: Callable[..., Any] = _max_memory(parsed)
    for name, text in reversed(_LIMITS.items()):
        is_time = name.endswith("timeout")
        decorated = option(
            f"--{name.replace('_', '-')}",
            type=seconds if is_time else connection_count,
            metavar="SECONDS" if is_time else "N",
            default=f"{getattr(Limits(), name):g}",
            show_default=True,
            help=text,
        )(decorated)
    direct = option(
        "--direct", multiple=True, metavar="HOST", help="Bypass --via for this domain and its subdomains."
    )
    via = option("--via", metavar="URL", help="The upstream proxy: `http[s]://[USER:PASSWORD@]HOST:PORT`.")
    return via(direct(decorated))
