"""One run from start to end: build the sandbox, give its sockets to the gate, and run the command."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from exitgate.audit.records import Record
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.sources import dependencies, is_there
from exitgate.errors import StartError
from exitgate.gate.settings import GateSettings, PolicySource, check_client
from exitgate.network.trust import ensure_ca, pin_ca
from exitgate.policy.agent import find_profile
from exitgate.policy.loader import ceiling_loader, load_policy, under
from exitgate.policy.model import Policy, Route
from exitgate.sandbox import environment
from exitgate.sandbox.allow_command import allow_command
from exitgate.sandbox.bwrap import bubblewrap
from exitgate.sandbox.job import SandboxJob, check_job, running_job
from exitgate.sandbox.mounts import system
from exitgate.sandbox.mounts.env_files import warn_of_open_env_files
from exitgate.sandbox.mounts.git.remotes import GitRemotes
from exitgate.sandbox.mounts.layout import MountLayout
from exitgate.sandbox.mounts.paths import exists
from exitgate.sandbox.mounts.plan import plan
from exitgate.sandbox.mounts.protect import GateResources
from exitgate.sandbox.mounts.watch import MountWatcher
from exitgate.sandbox.network import ListenerPlan
from exitgate.sandbox.redaction import Redactor
from exitgate.sandbox.reloading import ReloadGuard
from exitgate.sandbox.scratch import Scratch
from exitgate.sandbox.spec import RunSpec, SandboxSpec
from exitgate.sandbox.supervise import Supervisor, catch_signals
from exitgate.sandbox.tty.prompt import ApprovalPrompt
from exitgate.sandbox.tty.terminal import TerminalRelay, check_streams
from exitgate.sandbox.wiring import Backend, SandboxNetwork
from exitgate.state import State
from exitgate.terminal import escape_terminal, warn


@dataclass(frozen=True, slots=True)
class RunResult:
    status: int
    """The command's exit status, or 125 if the gate failed or a protected file was replaced."""
    gate_error: str | None
    audit: Path
    chain: str
    """Marks this run's records in a log that other gates may share."""
    job: str


def launch(
    spec: RunSpec, *, observers: Sequence[Callable[[Record], None]] = (), cancel: int | None = None
) -> RunResult:
    """Runs the command behind a gate, on this process's standard streams.

    It takes over the process's signals for good, so call it once, from the main thread, and then exit.
    `observers` are given each audit record. If the descriptor `cancel` becomes readable, the run is killed.
    """
    check_streams()
    profile = find_profile(spec.agent) if spec.agent else None
    load = partial(
        load_policy, profile=profile, is_there=cache(is_there), role="team" if spec.within else "alone"
    )
    source = PolicySource(
        partial(load, spec.policy, spec.allow, Route(private=tuple(spec.private))),
        load_ceiling=ceiling_loader(spec.within),
    )
    policy = under(source.load(), source.load_ceiling)
    check_client(policy, spec.client)
    check_job(policy, spec.client, spec.job)
    sandbox = spec.sandbox.added_to(policy.sandbox)
    if policy.agent:
        from exitgate.sandbox.agent.spec import for_agent

        sandbox = for_agent(sandbox, policy.agent, policy)
    state = State.open(spec.state)
    audit = (spec.audit or state.audit_path).absolute()
    settings = GateSettings.open(
        source,
        policy,
        state,
        audit,
        report_only=spec.report_only,
        via=spec.via,
        limits=spec.limits,
        client=spec.client,
        rotate_bytes=spec.rotate_bytes,
    )
    settings = replace(settings, allow_command=allow_command(spec, for_sandbox=True))
    settings = replace(settings, pinned_ca=pin_ca(state))
    settings.audit.observers.extend(observers)
    signals = catch_signals()  # Before the job starts, so that none keeps it from being revoked.
    with running_job(settings, spec.job) as job:
        settings = replace(settings, job=job.for_gate)
        return Launcher(policy, state, spec.state.absolute(), audit, settings, job).run(
            sandbox, signals, cancel
        )


@dataclass(frozen=True, slots=True)
class Launcher:
    policy: Policy
    state: State
    state_path: Path
    """The state directory as the user named it, with symbolic links unresolved."""
    audit: Path
    settings: GateSettings
    job: SandboxJob

    def run(self, spec: SandboxSpec, signals: int, cancel: int | None) -> RunResult:
        """Nothing of the sandbox is left, whether it returns or raises."""
        secret_in = _secret_detector(self.settings.keyring, self.job.placeholders)
        environment.check_command(spec.command, secret_in)
        requested = environment.requested(spec.env, self.policy.secrets, secret_in)
        with ExitStack() as cleanup:
            network = SandboxNetwork(self.policy, spec.publish, cleanup)
            capture = network.plan
            scratch = Scratch(self.state, cleanup)
            resources = self._resources(spec, secret_in, scratch)
            layout, variables = plan(spec, requested.get("PATH"), resources, cleanup)
            if dependencies.commands(self.policy):
                dependencies.check_search_path(layout.writable)
            _check_login_files(layout, dependencies.login_files(self.policy))
            _warn_of_rotation(layout, resources.secret_files)
            warn_of_open_env_files(layout, [*spec.read, *spec.write])
            variables |= environment.basics(secret_in) | self._gate_variables(capture) | requested
            watch = MountWatcher(layout, cleanup)
            cleanup.callback(_warn_of_replaced_files, watch)
            terminal = TerminalRelay.open()
            if terminal:
                cleanup.callback(terminal.close)
            stdio = terminal.stdio if terminal else range(3)
            sandbox: Backend
            if spec.image is None:
                sandbox = bubblewrap.build(layout, capture, spec.command, variables, stdio)
            else:
                from exitgate.sandbox.container.docker import DockerSandbox

                sandbox = container = DockerSandbox(layout, self.state, scratch, watch.breached, cleanup)
                container.build(spec, capture, variables, stdio)
            cleanup.callback(sandbox.end)
            if watch.breached():
                raise StartError("a protected file was replaced while the sandbox was built. Try again.")
            guarded = self._settings_with_reload_guard(watch, layout)
            gate = network.gate_for(sandbox, guarded)
            gate.start(wait=bool(self.job.for_gate.token))  # Only a gate that is up logs a stored job.
            cleanup.callback(gate.stop)
            prompt = ApprovalPrompt(terminal, self.settings.approvals) if terminal else None
            Supervisor(sandbox, terminal, prompt, signals, spec.grace, cancel).run()
            status = sandbox.end()
            breached = watch.breached()
        gate_error = str(gate.failure) if gate.failure else None
        status = 125 if gate_error or breached else status
        return RunResult(status, gate_error, self.audit, self.settings.audit.chain, self.job.for_gate.id)

    def _settings_with_reload_guard(self, watch: MountWatcher, layout: MountLayout) -> GateSettings:
        guard = ReloadGuard(self.policy, layout, watch)
        source = replace(self.settings.source, check_policy=guard.check_policy, guard=guard.check_source)
        return replace(self.settings, source=replace(source, may_replace=partial(_may_replace, layout)))

    def _gate_variables(self, capture: ListenerPlan) -> dict[str, str]:
        variables = environment.gate_variables(capture.proxy_url, str(system.BUNDLE), self.job.placeholders)
        return {**self.job.variables, **variables}

    def _resources(
        self, spec: SandboxSpec, secret_in: environment.SecretDetector, scratch: Scratch
    ) -> GateResources:
        # Whoever can change the gate's trusted roots can pose as an origin, so protect them like the policy.
        roots = [Path(name) for name in [os.environ.get("SSL_CERT_FILE")] if name]
        redactor = Redactor(self.policy, self.settings.keyring, self.job.placeholders)
        redacted = {path.resolve() for path in spec.redact}
        secret_files = dependencies.secret_files(self.policy)
        secret_files += dependencies.files_holding_secrets(self.policy, secret_in)
        hidden = [file for file in secret_files if file.resolve() not in redacted]
        found = dependencies.holding_secrets(spec.may_hold_secrets, secret_in)
        resources = GateResources(
            ca=ensure_ca(self.state),
            state=self.state_path,
            audit=self.audit,
            scratch=scratch,
            secret_files=list(dict.fromkeys([*hidden, *dependencies.key_files(self.policy)])),
            redacted_files=[*redactor.dotenv_files, *spec.redact, *found],
            unused_files=dependencies.unused_files(self.policy),
            redact=redactor.copy_of,
            policy_files=[*self.policy.files, *dependencies.program_files(self.policy), *roots],
            secret_in=secret_in,
            git_remotes=GitRemotes.of(self.policy, self.settings.client, self.job.placeholders),
        )
        if self.policy.agent is None:
            return resources
        from exitgate.sandbox.agent.home import AgentHome

        home = AgentHome(self.policy.agent, self.job.placeholders, redactor.redact, self.state, scratch)
        return replace(resources, furnish_home=home.build)


def _may_replace(layout: MountLayout, file: Path) -> bool:
    """A mount hides one file, and not the next that takes its name."""
    return not layout.visible(file.resolve().parent)


def _check_login_files(layout: MountLayout, files: Sequence[Path]) -> None:
    for file in files:
        if not _may_replace(layout, file):
            real = file.resolve()
            raise StartError(
                escape_terminal(
                    f"`capture` writes new tokens to {real}, where the sandbox could read them. "
                    f"Keep that file outside every mount, or pass --hide {real.parent}."
                )
            )


def _warn_of_rotation(layout: MountLayout, secret_files: Sequence[Path]) -> None:
    """Replacing a hidden file ends the sandbox, but the command might read the new file first."""
    for file in secret_files:
        real = file.resolve()
        if layout.visible(real.parent) and exists(real):
            warn(
                f"{escape_terminal(str(real))} is hidden, but a file that replaced it would not be. "
                "Before you rotate it, move it out of the sandbox's directories, or --hide its own."
            )


def _warn_of_replaced_files(watch: MountWatcher) -> None:
    lines = [
        f"{escape_terminal(str(path))} was replaced from outside or removed while the command ran. "
        "From then on, the command could read or change it: check it."
        for path in watch.replaced()
    ]
    if watch.breached():
        lines.append(
            "the sandbox was ended because of that. To replace such a file during a run, keep it outside "
            "every mount, or name its directory with --ro (a policy) or --hide (a secret or a log)."
        )
    for line in lines:
        warn(line)


def _secret_detector(keyring: Keyring, placeholders: Mapping[str, str]) -> environment.SecretDetector:
    def secret_in(text: str) -> str | None:
        # Placeholders are marked as well, and those may go in.
        for placeholder in placeholders.values():
            text = text.replace(placeholder, " ")
        redacted = keyring.replace_secrets(text, "{{{}}}".format)
        marks = {name: f"{{{name}}}" for name in keyring.specs}
        return next((name for name, mark in marks.items() if redacted.count(mark) > text.count(mark)), None)

    return secret_in
