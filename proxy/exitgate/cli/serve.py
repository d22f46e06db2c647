import asyncio
import signal
import socket
from pathlib import Path

import click

from exitgate.cli import options
from exitgate.cli.gate_options import gate_options
from exitgate.errors import UserError
from exitgate.gate.setup import Setup
from exitgate.limits import Limits
from exitgate.network.listen import bind, describe, is_local
from exitgate.network.via import Via
from exitgate.policy.load import load_policy
from exitgate.state import State


@click.command()
@options.policy()
@options.option(
    "--listen",
    default="127.0.0.1:8080",
    show_default=True,
    metavar="HOST:PORT|unix:PATH",
    help="Where to listen.",
)
@options.option("--trust-network", is_flag=True, help="Serve whoever can reach an address beyond loopback.")
@options.report_only
@options.state
@options.audit
@options.option(
    "--drain-timeout",
    type=click.FloatRange(min=0),
    default=25,
    show_default=True,
    metavar="SECONDS",
    help="How long requests under way may go on after SIGTERM.",
)
@gate_options
def serve(
    policy_file: Path,
    listen: str,
    trust_network: bool,
    report_only: bool,
    state_dir: Path,
    audit_file: Path | None,
    drain_timeout: float,
    via: Via | None,
    limits: Limits,
) -> None:
    """Run the gate as a proxy, for programs that are isolated by other means.

    With `--audit -` the log goes to standard output.
    """
    import uvloop

    policy = load_policy(policy_file)
    state = State.open(state_dir)
    audit_path = None if audit_file == Path("-") else audit_file or state.audit_path
    setup = Setup.open(policy, state, audit_path, report_only=report_only, via=via, limits=limits)
    with bind(listen) as sock:
        if not (is_local(sock) or trust_network):
            raise UserError(
                f"Whoever can reach {describe(sock)} could use the policy's secrets. "
                "Listen on loopback, or pass --trust-network if only your agents can reach it."
            )
        uvloop.run(_serve(setup, sock, drain_timeout))


async def _serve(setup: Setup, sock: socket.socket, drain_timeout: float) -> None:
    from exitgate.gate.service import serving

    stop, hurry = asyncio.Event(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: (hurry if stop.is_set() else stop).set()
        )
    own = [] if sock.family == socket.AF_UNIX else [sock.getsockname()[:2]]
    async with serving(setup, [sock], own=own) as server:
        mode = " (report-only)" if setup.report_only else ""
        click.echo(
            f"exitgate: listening on {describe(sock)}{mode}; clients must trust {setup.state.ca_path}",
            err=True,
        )
        await stop.wait()
        click.echo(f"exitgate: stopping; requests under way have {drain_timeout:g} s", err=True)
        await server.stop(drain_timeout, hurry)
