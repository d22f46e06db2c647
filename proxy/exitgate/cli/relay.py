"""`exitgate relay`: gives a container with no network its way to a gate."""

import asyncio
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from exitgate.cli import options
from exitgate.errors import StartError
from exitgate.sandbox.container.relay import forward_to, listen
from exitgate.sandbox.network import LOOPBACK_STAND_INS, ListenerPlan
from exitgate.sandbox.resolver import TcpPorts


@click.command()
@options.option(
    "--gate",
    required=True,
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="The socket of `serve --listen unix:PATH`.",
)
@options.option(
    "--port",
    "ports",
    type=click.IntRange(1, 65535),
    multiple=True,
    metavar="N",
    help="Capture this port, beside 80 and 443.",
)
def relay(gate: Path, ports: tuple[int, ...]) -> None:
    """Connect a container with no network to a gate.

    It serves a proxy and DNS on loopback, and holds no secret.
    """
    capture = ListenerPlan.plan(ports, stand_ins=LOOPBACK_STAND_INS)
    asyncio.run(_relay(Path(str(gate).removeprefix("unix:")), capture, ports))


async def _relay(gate: Path, capture: ListenerPlan, ports: tuple[int, ...]) -> None:
    try:
        # It does not know the policy, so any name may have a `tcp` service on any of these ports.
        serving = listen(capture, partial(forward_to, gate), lambda _: TcpPorts(ports, True))
    except OSError as error:
        raise StartError(
            f"cannot listen: {error.strerror}. The relay needs a network namespace of its own, with the "
            "sysctl net.ipv4.ip_unprivileged_port_start=0."
        ) from None
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    click.echo(f"exitgate: relaying {capture.proxy_url} to {gate}", err=True)
    with suppress(asyncio.CancelledError):
        await serving
