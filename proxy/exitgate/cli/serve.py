"""`exitgate serve`: the gate alone, for programs that are isolated by other means."""

import signal
from pathlib import Path

import click

from exitgate import api
from exitgate.cli import options
from exitgate.cli.gate_options import gate_options, rotate_size
from exitgate.limits import Limits
from exitgate.network.upstream_proxy import UpstreamProxy
from exitgate.server.options import ServeOptions, control_options, store_address, wait_seconds, webhook
from exitgate.terminal import warn

_FILE = click.Path(readable=False, path_type=Path)


@click.command()
@options.policy()
@options.within
@options.option(
    "--listen",
    default="127.0.0.1:8080",
    show_default=True,
    metavar="HOST:PORT|unix:PATH",
    help="The proxy's address. Port 0 picks one.",
)
@options.option("--admin", metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics.")
@options.option(
    "--control",
    metavar="HOST:PORT|unix:PATH",
    help="Serve the API for jobs and approvals. A socket has mode 600.",
)
@options.option(
    "--control-token-file", type=_FILE, metavar="FILE", help="Its bearer token, required: at least 16 bytes."
)
@options.option("--control-cert", type=_FILE, metavar="FILE", help="Its PEM chain, for TLS.")
@options.option("--control-key", type=_FILE, metavar="FILE", help="That chain's unencrypted key.")
@options.store
@options.option(
    "--notify", metavar="URL", help="A webhook for held requests, exhausted budgets and rejected policies."
)
@options.option(
    "--notify-secret-file", type=_FILE, metavar="FILE", help="Its whsec_ signing secret, required."
)
@options.option("--notify-ca", type=_FILE, metavar="FILE", help="More CAs to trust for it.")
@options.option(
    "--trust-network",
    is_flag=True,
    help="Trust whoever can connect: beyond loopback, allow --listen without `clients` and "
    "--control without TLS.",
)
@options.report_only
@options.state
@options.audit
@rotate_size
@options.option(
    "--drain-timeout",
    type=wait_seconds,
    default=25,
    show_default=True,
    metavar="SECONDS",
    help="Time for requests to finish after SIGTERM or SIGINT.",
)
@gate_options
def serve(
    policy_file: Path,
    within: Path | None,
    listen: str,
    admin: str | None,
    control: str | None,
    control_token_file: Path | None,
    control_cert: Path | None,
    control_key: Path | None,
    store: str | None,
    store_password_file: Path | None,
    store_ca: Path | None,
    notify: str | None,
    notify_secret_file: Path | None,
    notify_ca: Path | None,
    trust_network: bool,
    report_only: bool,
    state_dir: Path,
    audit_file: Path | None,
    rotate_bytes: int,
    drain_timeout: float,
    via: UpstreamProxy | None,
    limits: Limits,
) -> None:
    """Run the gate alone, as a proxy. It isolates nothing."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Until there is a policy to reload.
    settings = ServeOptions(
        listen=listen,
        admin=admin,
        control=control_options(control, control_token_file, control_cert, control_key, trust_network),
        store=store_address(store, store_password_file, store_ca),
        notify=webhook(notify, notify_secret_file, notify_ca),
        trust_network=trust_network,
        report_only=report_only,
        state=state_dir,
        audit=audit_file,
        rotate_bytes=rotate_bytes,
        drain_timeout=drain_timeout,
        via=via,
        limits=limits,
    )
    gate = api.GateServer(api.load_policy(policy_file, within=within), settings, owns_process=True)
    gate.start()

    def stop(*_: object) -> None:
        warn(f"stopping; requests under way have {drain_timeout:g} s")
        gate.ask_to_stop()

    signal.signal(signal.SIGHUP, lambda *_: gate.reload())
    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    if gate.admin_address:
        warn(f"health and metrics are at {gate.admin_address}")
    if gate.control_address:
        warn(f"jobs and approvals are at {gate.control_address}")
    mode = " (report-only)" if report_only else ""
    warn(f"listening on {gate.address}{mode}; clients must trust {gate.ca_file}")
    gate.wait()
