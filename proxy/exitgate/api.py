"""The Python API, on which the commands are built. docs/guides/python.md has examples.

Keywords are named after the commands' flags. Bad input raises `UserError`, with the command's words.
"""

import os
import socket
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from exitgate.audit.requests import LoggedRequest, read_requests
from exitgate.audit.rotated import DEFAULT_BYTES
from exitgate.credentials.placeholders import placeholders_for
from exitgate.credentials.sources import is_there
from exitgate.errors import StartError, UserError
from exitgate.explain.facts import as_text, facts
from exitgate.explain.outcome import DryRun
from exitgate.gate.settings import GateSettings, PolicySource, check_client, require_clients
from exitgate.network.listen import GateSockets, bind, describe, is_local
from exitgate.network.trust import ensure_ca
from exitgate.policy import loader
from exitgate.policy.agent import find_profile
from exitgate.policy.loader.files import expand
from exitgate.policy.model import Policy, Verdict
from exitgate.policy.operations import KINDS
from exitgate.policy.params import example_params
from exitgate.policy.request import parse_request
from exitgate.sandbox.environment import gate_variables
from exitgate.server import options
from exitgate.server.background import BackgroundGate
from exitgate.server.options import ServeOptions
from exitgate.state import State, default_directory
from exitgate.streams import open_closed_streams

if TYPE_CHECKING:
    from exitgate.server.control.listener import ControlListener

TOKEN_VARIABLE = "${EXITGATE_TOKEN}"

type StrPath = str | os.PathLike[str]
type AnyPolicy = LoadedPolicy | StrPath | Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Explanation:
    """What the gate would do with a request. `str()` gives what `exitgate explain` prints."""

    verdict: Verdict
    reason: str | None
    service: str | None
    why: str
    secrets: tuple[str, ...]
    details: dict[str, Any]
    """All that `exitgate explain --json` prints."""

    def __str__(self) -> str:
        return as_text(self.details)


class LoadedPolicy:
    """What `load_policy` gives. A gate that serves it follows later changes of its files."""

    def __init__(
        self, origin: Path | loader.PolicyText | None, agent: str | None = None, within: StrPath | None = None
    ) -> None:
        # Absolute, since the working directory may have changed by the time of a reload.
        self.origin = expand(origin).absolute() if isinstance(origin, Path) else origin
        self.agent = agent
        self.within = None if within is None else expand(Path(within)).absolute()
        profile, ceiling = find_profile(agent) if agent else None, loader.ceiling_loader(self.within)
        load = partial(loader.load_policy, profile=profile, role="team" if ceiling else "alone")
        self.source = PolicySource(partial(load, self.origin, is_there=cache(is_there)), load_ceiling=ceiling)
        self.model: Policy = loader.under(load(origin), ceiling)

    @property
    def hash(self) -> str:
        """As in the log's records."""
        return self.model.hash

    def to_serve(self) -> Policy:
        """Unlike `model`, it depends on which sources are there, for secrets with `or` or `optional`."""
        has_choices = any(spec.optional or spec.alternatives for spec in self.model.secrets.values())
        return loader.under(self.source.load(), self.source.load_ceiling) if has_choices else self.model

    def explain(
        self,
        method: str,
        url: str,
        *names: str,
        client: str | None = None,
        params: Mapping[str, str] | None = None,
        state: StrPath | None = None,
    ) -> Explanation:
        """As `exitgate explain`. It reads no secret and sends nothing."""
        if names and method.lower() not in KINDS:
            raise UserError(f"names after the URL go with one of {', '.join(KINDS)} as the method")
        try:
            request = parse_request(method, " ".join([url.strip(), *names]))
        except ValueError as error:
            raise UserError(str(error)) from None
        if client is not None and not self.model.clients:
            raise UserError("this policy has no `clients`: leave out --client")
        request = replace(request, params=example_params(self.model.clients.get(client or ""), params or {}))
        dry_run = DryRun(self.model, _existing_placeholder_key(expand(Path(state or default_directory()))))
        told = facts(self.model, dry_run.outcome(replace(request, client=client, time=time.time())))
        reason = told["reason"] and str(told["reason"])
        return Explanation(
            told["verdict"], reason, told["service"], told["why"], tuple(told["secrets"]), told
        )


def load_policy(
    policy: AnyPolicy | None = None, *, agent: str | None = None, within: StrPath | None = None
) -> LoadedPolicy:
    """From a file, or a mapping with the same keys, and with an agent's profile. Raises `PolicyError`."""
    if isinstance(policy, LoadedPolicy):
        if not agent and within is None:
            return policy
        return LoadedPolicy(policy.origin, agent or policy.agent, policy.within if within is None else within)
    if policy is None:
        if agent is None:
            raise UserError("Name a policy with -p, or an agent's profile with --agent.")
        from exitgate.sandbox.project import existing_project_policy

        return LoadedPolicy(existing_project_policy(), agent, within)
    return LoadedPolicy(
        loader.dump_policy(policy) if isinstance(policy, Mapping) else Path(policy), agent, within
    )


class GateServer:
    """A gate in a thread of this process. It serves inside `with` or `async with`, and only once."""

    def __init__(self, policy: LoadedPolicy, settings: ServeOptions, *, owns_process: bool = False) -> None:
        self._policy = policy
        self._options = settings
        self._owns_process = owns_process
        self._running: tuple[BackgroundGate, GateSettings] | None = None
        self.address = ""
        """Where it listens, once it does: `HOST:PORT` or `unix:PATH`."""
        self.admin_address: str | None = None
        self.control_address: str | None = None

    @property
    def url(self) -> str:
        """For a client's proxy setting."""
        self._started()
        if self.address.startswith("unix:"):
            raise UserError(f"The gate listens on {self.address}, for which there is no proxy URL.")
        return f"http://{self.address}"

    @property
    def ca_file(self) -> Path:
        """The certificate that clients must trust."""
        return self._started()[1].state.ca_path

    @property
    def audit_file(self) -> Path:
        return Path(self._started()[1].audit.destination)

    def env(self, client: str | None = None, *, token: str | None = None) -> dict[str, str]:
        """What `exitgate env` prints. With no `token`, `${EXITGATE_TOKEN}` stands for a client's."""
        gate, settings = self._started()
        policy = settings.policy
        with suppress(CancelledError):  # It has stopped.
            policy = gate.call(lambda running: running.gate.snapshot.policy).result()
        return client_variables(policy, settings.placeholder_key, self.url, str(self.ca_file), client, token)

    def start(self) -> None:
        """Returns once it serves."""
        if self._running:
            raise UserError("This gate has been started before. Call exitgate.serve() for another.")
        open_closed_streams()
        listen, admin, control = self._options.listen, self._options.admin, self._options.control
        ensure_ca(State.open(self._options.state))  # A client that waits for the port looks for this next.
        with ExitStack() as on_failure:
            sock = on_failure.enter_context(bind(listen))
            admin_sock = on_failure.enter_context(bind(admin)) if admin else None
            control_sock = on_failure.enter_context(bind(control.address, private=True)) if control else None
            needs_clients = not (is_local(sock) or self._options.trust_network)
            if needs_clients:
                require_clients(self._policy.model, describe(sock), "--trust-network")
            settings = self.open_settings(needs_clients=needs_clients)
            on_failure.callback(settings.audit.close)
            own = [
                each.getsockname()[:2]
                for each in (sock, admin_sock, control_sock)
                if each and each.family != socket.AF_UNIX
            ]
            self.address, self.admin_address = describe(sock), describe(admin_sock) if admin_sock else None
            self.control_address = describe(control_sock) if control_sock else None
            sockets = GateSockets([sock], admin=admin_sock, control=control_sock, own=own)
            listener = self._control_listener(control_sock, settings) if control_sock else None
            gate = BackgroundGate(settings, sockets, control=listener, owns_process=self._owns_process)
            on_failure.callback(gate.stop)
            gate.start(wait=True)
            on_failure.pop_all()
        self._running = gate, settings

    def _control_listener(self, sock: socket.socket, settings: GateSettings) -> "ControlListener":
        from exitgate.job_api import started
        from exitgate.server.control.listener import ControlListener

        assert self._options.control
        proxy = None if self.address.startswith("unix:") else f"http://{self.address}"
        return ControlListener(sock, self._options.control, settings, started, proxy)

    def open_settings(self, *, needs_clients: bool) -> GateSettings:
        """Reads every secret, and opens the log. The addon uses this too."""
        open_closed_streams()
        given, state = self._options, State.open(self._options.state)
        ensure_ca(state)
        source = replace(self._policy.source, needs_clients=needs_clients)
        if self._policy.within:
            given.check_tokens(self._policy.model)
            source = replace(source, load=lambda: given.check_tokens(self._policy.source.load()))
        settings = GateSettings.open(
            source,
            self._policy.to_serve(),
            state,
            None if given.audit == Path("-") else given.audit or state.audit_path,
            report_only=given.report_only,
            via=given.via,
            limits=given.limits,
            rotate_bytes=given.rotate_bytes,
        )
        return replace(settings, store=given.store, notify=given.notify)

    def reload(self) -> None:
        """Has the policy read again, as SIGHUP does. A change of its files is noticed without this."""
        self._started()[0].call(lambda running: running.reloader.ask())

    def ask_to_stop(self) -> None:
        """Requests under way get `drain_timeout` seconds. Asking again ends that wait."""
        self._started()[0].ask_to_stop(self._options.drain_timeout)

    def wait(self) -> None:
        """Until it has stopped, and has sealed the log. Raises StartError if a fault stopped it."""
        gate = self._started()[0]
        gate.join()
        if gate.failure:
            raise StartError(str(gate.failure))

    def _started(self) -> tuple[BackgroundGate, GateSettings]:
        if not self._running:
            raise UserError("The gate has not been started. Use it in a `with` block.")
        return self._running

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.ask_to_stop()
        self.wait()

    async def __aenter__(self) -> Self:
        import asyncio

        starting = asyncio.ensure_future(asyncio.to_thread(self.start))
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:  # The thread goes on, and must not leave a gate behind.
            with suppress(UserError):
                await starting
                await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        self.ask_to_stop()
        await asyncio.to_thread(self.wait)


def serve(
    policy: AnyPolicy,
    *,
    within: StrPath | None = None,
    state: StrPath | None = None,
    audit: StrPath | None = None,
    listen: str = "127.0.0.1:0",
    admin: str | None = None,
    control: str | None = None,
    control_token_file: StrPath | None = None,
    control_cert: StrPath | None = None,
    control_key: StrPath | None = None,
    store: str | None = None,
    store_password_file: StrPath | None = None,
    store_ca: StrPath | None = None,
    notify: str | None = None,
    notify_secret_file: StrPath | None = None,
    notify_ca: StrPath | None = None,
    trust_network: bool = False,
    report_only: bool = False,
    audit_rotate_size: int | str = DEFAULT_BYTES,
    drain_timeout: float = 0,
    via: str | None = None,
    direct: Sequence[str] = (),
    connect_timeout: float | None = None,
    head_timeout: float | None = None,
    idle_timeout: float | None = None,
    approval_timeout: float | None = None,
    max_connections: int | None = None,
    max_memory: int | str | None = None,
) -> GateServer:
    """As `exitgate serve`, on a free loopback port. Use the result in `with` or `async with`."""
    token_file, cert, key = (
        expand(Path(file)) if file else None for file in (control_token_file, control_cert, control_key)
    )
    settings = ServeOptions(
        listen=str(listen),
        admin=admin,
        control=options.control_options(control, token_file, cert, key, trust_network),
        store=options.store_address(store, store_password_file, store_ca),
        notify=options.webhook(notify, notify_secret_file, notify_ca),
        trust_network=options.switch("--trust-network", trust_network),
        report_only=options.switch("--report-only", report_only),
        state=expand(Path(state or default_directory())).absolute(),
        audit=None if audit is None else expand(Path(audit)),
        rotate_bytes=options.parsed("--audit-rotate-size", audit_rotate_size, options.rotation_size),
        drain_timeout=options.parsed("--drain-timeout", drain_timeout, options.wait_seconds),
        via=options.upstream_proxy(via, [direct] if isinstance(direct, str) else direct),
        limits=options.limits(
            connect_timeout=connect_timeout,
            head_timeout=head_timeout,
            idle_timeout=idle_timeout,
            approval_timeout=approval_timeout,
            max_connections=max_connections,
            max_memory=max_memory,
        ),
    )
    return GateServer(load_policy(policy, within=within), settings)


def read_log(path: StrPath) -> list[LoggedRequest]:
    """The requests in a log and its rotated files, oldest first, as `exitgate audit show --json` has them."""
    return read_requests(expand(Path(path)))


def client_variables(
    policy: Policy, placeholder_key: bytes, proxy: str, ca: str, client: str | None, token: str | None = None
) -> dict[str, str]:
    """The proxy variables, the CA variables and the placeholders, for a program that uses `serve`."""
    check_plain_client(policy, client)
    if client and "@" not in proxy:
        proxy = proxy.replace("://", f"://{client}:{quote(token, safe='') if token else TOKEN_VARIABLE}@", 1)
    return gate_variables(proxy, ca, placeholders_for(policy, placeholder_key, client))


def check_plain_client(policy: Policy, client: str | None) -> None:
    check_client(policy, client)
    if client and policy.clients[client].jobs:
        raise UserError(
            f"The client {client} has `jobs`, and each job has its own token and placeholders. "
            f"Get them from `exitgate jobs start --client {client}`, or from exitgate.Jobs."
        )


def _existing_placeholder_key(directory: Path) -> bytes | None:
    """So that a URL with a real placeholder in it is judged rightly. Nothing is made."""
    state = State(directory)
    with suppress(StartError):
        return state.read(state.placeholder_key_path)
    return None
