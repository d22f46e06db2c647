"""The addon's own options, and those of mitmproxy's that it sets or refuses."""

from collections.abc import Sequence
from ipaddress import ip_address

from mitmproxy import ctx
from mitmproxy.addonmanager import Loader
from mitmproxy.proxy.mode_specs import ProxyMode, RegularMode

from exitgate import api
from exitgate.errors import UserError
from exitgate.gate.settings import GateSettings, require_clients
from exitgate.network.listen import format_address
from exitgate.server.options import warn_of_unused_store

_OWN: dict[str, tuple[object, object, str]] = {
    "policy": (str, "", "The policy file."),
    "within": (str, "", "A ceiling: a second policy that judges every request too."),
    "state": (str, "", "Where the CA and the placeholder key are kept."),
    "audit": (str, "", "The audit log."),
    "trust_network": (bool, False, "Serve whoever can reach an address beyond loopback."),
    "report_only": (bool, False, "Let through, and log, what no rule allows."),
    "via": (str, "", "Send what is allowed through this upstream proxy."),
    "direct": (Sequence[str], [], "Reach these domains without the upstream proxy."),
    "approval_timeout": (
        int | None,
        None,
        "How many seconds a request under an `ask` rule waits for a person.",
    ),
}
_SAFE = {"connection_strategy": "lazy", "rawtcp": False, "onboarding": False}
_UNSAFE = {
    "ignore_hosts": "its connections would pass unjudged",
    "allow_hosts": "all other hosts' connections would pass unjudged",
    "tcp_hosts": "its connections would pass unjudged",
    "udp_hosts": "its datagrams would pass unjudged",
    "ssl_insecure": "every origin's certificate is verified. For a private CA, give its service a `ca_file`",
}
FIXED = frozenset(("mode", "listen_host", "listen_port", "ssl_verify_upstream_trusted_ca")) | {
    f"exitgate_{name}" for name in _OWN
}
"""Those that the gate was started with, and that cannot change afterwards."""


def add_options(loader: Loader) -> None:
    for name, (kind, default, text) in _OWN.items():
        if f"exitgate_{name}" not in ctx.options:
            loader.add_option(f"exitgate_{name}", kind, default, text)  # type: ignore[arg-type]


def open_settings() -> GateSettings:
    """Sets safe defaults, and loads all that the gate needs. Raises UserError."""
    options = ctx.options
    options.update_known(**_SAFE, listen_host=options.listen_host or "127.0.0.1")
    check_safety()
    warn_of_unused_store("the addon")
    if not options.exitgate_policy:
        raise UserError("Name a policy, with --set exitgate_policy=FILE.")
    policy = api.load_policy(options.exitgate_policy, within=options.exitgate_within or None)
    if tunnels := [service.name for service in policy.model.services.values() if service.tcp]:
        raise UserError(
            f"The service {tunnels[0]} has `tcp: true`, and raw tunnels cannot be guarded under stock "
            "mitmproxy. Use `exitgate serve`."
        )
    public = None if options.exitgate_trust_network else public_address()
    if public:
        require_clients(policy.model, public, "--set exitgate_trust_network=true")
    server = api.serve(
        policy,
        state=options.exitgate_state or None,
        audit=options.exitgate_audit or None,
        report_only=options.exitgate_report_only,
        via=options.exitgate_via or None,
        direct=options.exitgate_direct,
        approval_timeout=options.exitgate_approval_timeout,
    )
    settings = server.open_settings(needs_clients=public is not None)
    # The gate is the only server that mitmproxy meets.
    options.update(ssl_verify_upstream_trusted_ca=str(settings.state.ca_path))
    return settings


def check_safety() -> None:
    options = ctx.options
    for name, why in _UNSAFE.items():
        if getattr(options, name):
            raise UserError(f"mitmproxy's {name} cannot be used with exitgate: {why}.")
    for name, value in _SAFE.items():
        if name in options and getattr(options, name) != value:
            raise UserError(f"mitmproxy's {name} must stay {str(value).lower()} with exitgate.")
    for mode in _modes():
        if not isinstance(mode, RegularMode):
            raise UserError(
                f"exitgate cannot guard mitmproxy's mode {mode.type_name}, only regular. "
                "For an upstream proxy, use --set exitgate_via=URL."
            )


def needs_whole_requests() -> bool:
    """These act when a request's body has come, which is too late for one that streams."""
    names = ("block_list", "map_local", "map_remote", "modify_body", "intercept")
    return any(name in ctx.options and getattr(ctx.options, name) for name in names)


def _modes() -> list[ProxyMode]:
    return [ProxyMode.parse(spec) for spec in ctx.options.mode]


def public_address() -> str | None:
    for mode in _modes():
        host = mode.listen_host(ctx.options.listen_host)
        if not is_loopback(host):
            return format_address((host or "0.0.0.0", mode.listen_port(ctx.options.listen_port) or 0))
    return None


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
