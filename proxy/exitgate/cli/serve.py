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
    help="Where to listen.",
)
@options.option(
    "--admin", metavar="HOST:PORT", help="Also serve /healthz, /readyz and /metrics here. It only reports."
)
@options.option(
    "--control", metavar="HOST:PORT|unix:PATH", help="Also serve the API for jobs and approvals here."
)
@options.option(
    "--control-token-file", type=_FILE, metavar="FILE", help="The token that callers of --control must send."
)
@options.option(
    "--control-cert", type=_FILE, metavar="FILE", help="Serve --control over TLS, with this chain."
)
@options.option("--control-key", type=_FILE, metavar="FILE", help="The private key of --control-cert.")
@options.store
@options.option(
    "--notify", metavar="URL", help="Announce held requests, exhausted budgets and rejected policies here."
)
@options.option("--notify-secret-file", type=_FILE, metavar="FILE", help="The whsec_ secret that signs them.")
@options.option("--notify-ca", type=_FILE, metavar="FILE", help="More certificates to trust for --notify.")
@options.option("--trust-network", is_flag=True, help="Serve whoever can reach an address beyond loopback.")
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
    help="How long requests under way may go on after SIGTERM.",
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
    """Run the gate as a proxy, for programs that are isolated by other means.

    With `--audit -` the log goes to standard output.
    """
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
