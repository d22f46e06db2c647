"""`exitgate doctor`: each check does the real thing, and a failure says how to fix it."""

import platform
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module, metadata
from pathlib import Path

import click

from exitgate.audit.seals import Signer
from exitgate.audit.writer import AuditLog
from exitgate.cli import options
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.sources import describe, is_there
from exitgate.errors import NEEDS_LINUX, StartError, UserError
from exitgate.policy.loader import load_policy
from exitgate.policy.secrets import SecretSpec
from exitgate.state import State
from exitgate.terminal import escape_terminal


@dataclass(slots=True)
class DoctorReport:
    failed: bool = False

    def check(self, name: str, check: Callable[[], str], *, needs: bool = True) -> bool:
        if not needs:
            self._print("skip", name, "needs a check above to pass")
            return False
        try:
            self._print("ok", name, check())
        except UserError as error:
            self._print("FAIL", name, str(error))
            self.failed = True
            return False
        return True

    def _print(self, result: str, name: str, text: str) -> None:
        click.echo(f"{result:<5}{name}: " + "\n     ".join(map(escape_terminal, text.splitlines())))


@click.command(epilog="Exits 1 if a check fails.")
@options.policy(required=False)
@options.state
@options.audit
@options.option(
    "--inside", is_flag=True, help="Check instead, from within a sandbox or pod, that it is confined."
)
@options.option(
    "--probe",
    "probes",
    multiple=True,
    metavar="IP:PORT",
    help="With --inside: your TCP listener, which must be unreachable.",
)
def doctor(
    *, policy_file: Path | None, state_dir: Path, audit_file: Path | None, inside: bool, probes: Sequence[str]
) -> None:
    """Check that this system can run a sandbox.

    With -p, also check the policy and read its secrets.
    """
    if probes and not inside:
        raise click.UsageError("--probe goes with --inside.")
    report = DoctorReport()
    if inside:
        _check_inside(report, probes)
    else:
        _check_host(report, policy_file, state_dir.absolute(), audit_file)
    sys.exit(1 if report.failed else 0)


def _check_inside(report: DoctorReport, probes: Sequence[str]) -> None:
    from exitgate.sandbox import inside

    addresses = [inside.parse_probe(probe) for probe in probes]
    has_gate = report.check("gate", inside.gate)
    report.check("CA", inside.trust, needs=has_gate)
    report.check("routes", partial(inside.routes, addresses))
    report.check("DNS", partial(inside.resolvers, addresses))
    report.check("privileges", inside.privileges)


def _check_host(
    report: DoctorReport, policy_file: Path | None, state_dir: Path, audit_file: Path | None
) -> None:
    report.check("python", _python)
    has_state = report.check("state", partial(_state, state_dir))
    has_ca = report.check("CA", partial(_ca, state_dir), needs=has_state)
    report.check("audit log", partial(_audit, state_dir, audit_file), needs=has_state)
    has_bubblewrap = report.check("bubblewrap", _bubblewrap)
    report.check("sandbox", partial(_sandbox, state_dir), needs=has_bubblewrap and has_ca)
    if policy_file and report.check("policy", partial(_policy, policy_file)):
        for name, spec in load_policy(policy_file, is_there=is_there).secrets.items():
            report.check(f"secret {name}", partial(_secret, spec, state_dir), needs=has_state)


def _python() -> str:
    try:
        import_module("exitgate.engine.proxy")
    except ImportError as error:
        raise StartError(f"{error}. Install exitgate again, with its dependencies.") from None
    return f"{platform.python_version()} at {sys.executable}, with mitmproxy {metadata.version('mitmproxy')}"


def _state(directory: Path) -> str:
    state = State.open(directory)
    state.placeholder_key()
    if state.writable:
        Signer(state.seal_key()).publish(state)
    return str(state.directory)


def _ca(directory: Path) -> str:

    state = State.open(directory)
    from exitgate.network.authority import CertificateAuthority

    certificate = CertificateAuthority.open(state).certificate
    return f"{state.ca_path}, valid until {certificate.not_valid_after_utc:%Y-%m-%d}"


def _audit(directory: Path, file: Path | None) -> str:
    if file == Path("-"):
        return "standard output, which only `serve` accepts"
    path = file or State.open(directory).audit_path
    AuditLog.open(path).close()
    return f"{path} can be written"


def _bubblewrap() -> str:
    if sys.platform != "linux":
        raise StartError(NEEDS_LINUX)
    from exitgate.sandbox.bwrap.bubblewrap import find
    from exitgate.sandbox.mounts.paths import holds_home, working_directory

    here = working_directory()
    found = find(lambda path: path.is_relative_to(here) and not holds_home(here))
    older = "" if found.forbids_nesting else " (0.8 and newer also forbid nested user namespaces)"
    return f"{'.'.join(map(str, found.version))} at {found.program}{older}"


def _sandbox(directory: Path) -> str:
    from exitgate.network.trust import ensure_ca
    from exitgate.sandbox.bwrap.trial import trial

    return trial(ensure_ca(State.open(directory)), directory)


def _policy(file: Path) -> str:
    load_policy(file, ())
    return f"{file} is valid"


def _secret(spec: SecretSpec, directory: Path) -> str:
    keyring = Keyring.open({spec.name: spec}, State.open(directory).placeholder_key())
    if keyring.per_job:
        return "not tried, since each job has its own"
    return f"read from {describe(spec.source)}"
