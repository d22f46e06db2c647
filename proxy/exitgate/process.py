"""`exitgate.run`: like `subprocess.run`, with the command in a sandbox behind a gate of its own.

The launcher takes over a process's signals, standard streams and `sys.path`, and it forks. So it runs in a
child interpreter, and the caller's process stays as it is. The two share one socket, which the sandbox does
not inherit: the caller sends a RunSpec, and the child answers with the outcome or an error. If the caller
hangs up first, for a timeout or because it has died, the child ends the sandbox and seals the log.
"""

import fcntl
import glob
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn, Protocol, runtime_checkable

import exitgate
from exitgate.audit.requests import LoggedRequest, read_requests
from exitgate.audit.rotated import DEFAULT_BYTES
from exitgate.errors import StartError, UserError
from exitgate.limits import REFRESH_SECONDS, Limits
from exitgate.policy.loader import PolicyText, dump_policy
from exitgate.policy.loader.files import expand
from exitgate.policy.money import parse_cost
from exitgate.policy.sandbox import PublishedPort, is_pattern
from exitgate.review.wording import total_cost
from exitgate.sandbox.mounts.paths import working_directory
from exitgate.sandbox.mounts.programs import drop_workdir_from_sys_path
from exitgate.sandbox.spec import GRACE_SECONDS, JobSpec, RunSpec, SandboxSpec
from exitgate.server import options
from exitgate.state import default_directory
from exitgate.streams import open_closed_streams
from exitgate.terminal import escape_terminal

type _PathArgument = str | os.PathLike[str]
type _PolicyArgument = _HasOrigin | _PathArgument | Mapping[str, Any] | PolicyText
type _StreamArgument = int | IO[Any] | None
type _OneOrMany[T] = T | Iterable[T]

_LIMITS = Limits()
_STOP_SECONDS = 30 + REFRESH_SECONDS
"""How long the child may take to clean up before it is killed. Containers and a refresh can be slow."""
# The first argument is the directory that the caller imported exitgate from.
_CHILD_PROGRAM = """
import sys
if sys.argv[1] not in sys.path:
    sys.path.insert(0, sys.argv[1])
from exitgate.process import _child_main
_child_main(*map(int, sys.argv[2:]))
"""


@runtime_checkable
class _HasOrigin(Protocol):
    """What `exitgate.load_policy` returns."""

    origin: Path | PolicyText | None
    agent: str | None
    within: Path | None


class CompletedRun[T](subprocess.CompletedProcess[T]):
    """What `run` returns. `requests` has this run's requests from the audit log, oldest first."""

    def __init__(
        self,
        args: Any,
        returncode: int,
        stdout: T | None,
        stderr: T | None,
        requests: list[LoggedRequest],
        job: str,
    ) -> None:
        super().__init__(args, returncode, stdout, stderr)
        self.requests = requests
        self.job = job
        """The id that the run has in the log."""

    @property
    def cost(self) -> float | None:
        """What its model calls cost, in US dollars. None if one has no price, or no end in the log."""
        calls = [request for request in self.requests if request.model_call or request.usage]
        costs = [call.cost for call in calls if call.cost is not None]
        return float(total_cost(costs)) if len(costs) == len(calls) else None


def run(
    args: _OneOrMany[_PathArgument] | None = None,
    *,
    policy: _PolicyArgument | None = None,
    agent: str | None = None,
    within: _PathArgument | None = None,
    allow: _OneOrMany[str] = (),
    private: _OneOrMany[str | IPv4Network | IPv6Network] = (),
    state: _PathArgument | None = None,
    audit: _PathArgument | None = None,
    audit_rotate_size: int | str = DEFAULT_BYTES,
    client: str | None = None,
    params: Mapping[str, str] | None = None,
    ttl: str | float | None = None,
    labels: Mapping[str, str] | None = None,
    secrets: Mapping[str, str] | None = None,
    max_cost: float | str | None = None,
    report_only: bool = False,
    env: Mapping[str, str] | _OneOrMany[str] | None = None,
    ro: _OneOrMany[_PathArgument] = (),
    rw: _OneOrMany[_PathArgument] = (),
    hide: _OneOrMany[_PathArgument] = (),
    redact: _OneOrMany[_PathArgument] = (),
    shadow: _OneOrMany[_PathArgument] = (),
    repo: bool = False,
    publish: _OneOrMany[int | str] = (),
    home: _PathArgument | None = None,
    image: str | None = None,
    relay_image: str | None = None,
    grace: float = GRACE_SECONDS,
    via: str | None = None,
    direct: _OneOrMany[str] = (),
    connect_timeout: float = _LIMITS.connect_timeout,
    head_timeout: float = _LIMITS.head_timeout,
    idle_timeout: float = _LIMITS.idle_timeout,
    approval_timeout: float = _LIMITS.approval_timeout,
    max_connections: int = _LIMITS.max_connections,
    max_memory: int | str = _LIMITS.max_memory,
    capture_output: bool = False,
    text: bool = False,
    input: str | bytes | None = None,
    stdin: _StreamArgument = None,
    stdout: _StreamArgument = None,
    stderr: _StreamArgument = None,
    cwd: _PathArgument | None = None,
    timeout: float | None = None,
    check: bool = False,
) -> CompletedRun[Any]:
    """Run a command in a sandbox whose only way out is the gate, and wait for it.

    The keywords up to `max_memory` are the flags of `exitgate run`, and the rest are `subprocess.run`'s.
    `env` adds to the sandbox's few variables: a mapping, or names to pass in. `cwd` is the directory that the
    command may change; other relative paths start at the caller's own. EXITGATE_* variables do not apply.

    Raises UserError for bad input, or its subclasses PolicyError and StartError. As `subprocess.run` does, it
    raises TimeoutExpired after `timeout` seconds, and with `check` CalledProcessError. The sandbox is gone
    and the log is sealed whether it returns or raises.
    """
    # With another working directory, the child would take relative paths to start there.
    base = Path() if cwd is None else working_directory()
    agent = agent or (policy.agent if isinstance(policy, _HasOrigin) else None)
    if within is None and isinstance(policy, _HasOrigin):
        within = policy.within
    spec = RunSpec(
        sandbox=SandboxSpec(
            [] if args is None else _command(args),
            read=_existing_paths("--ro", ro, base),
            write=_existing_paths("--rw", rw, base),
            hide=[_path_or_pattern(name, base) for name in _strings("--hide", hide)],
            redact=_existing_paths("--redact", redact, base),
            shadow=[os.path.join(base, name) for name in _strings("--shadow", shadow)],  # noqa: PTH118 (keeps a last /)
            repo=options.switch("--repo", repo),
            publish=[_parsed("--publish", PublishedPort.parse, str(port)) for port in _listed(publish)],
            home=None if home is None else _directory("--home", home, base),
            image=image,
            relay_image=relay_image,
            env=_variables(env),
            grace=options.parsed("--grace", grace, options.wait_seconds),
        ),
        policy=_policy(policy, base),
        agent=str(base.absolute() / agent) if agent and "/" in agent else agent,
        within=None if within is None else base / _path("--within", within),
        allow=_strings("--allow", allow),
        private=[_parsed("--private", ip_network, network) for network in _listed(private)],
        client=client,
        job=JobSpec.of(params, ttl, labels, secrets),
        max_cost=None if max_cost is None else _cost(max_cost),
        report_only=options.switch("--report-only", report_only),
        state=_directory("--state", default_directory() if state is None else state, base),
        audit=None if audit is None else _log_file(audit, base),
        rotate_bytes=options.parsed("--audit-rotate-size", audit_rotate_size, options.rotation_size),
        via=options.upstream_proxy(via, _strings("--direct", direct)),
        limits=options.limits(
            connect_timeout=connect_timeout,
            head_timeout=head_timeout,
            idle_timeout=idle_timeout,
            approval_timeout=approval_timeout,
            max_connections=max_connections,
            max_memory=max_memory,
        ),
    )
    streams = _streams(stdin, stdout, stderr, input=input, capture_output=capture_output)
    with ExitStack() as cleanup:
        child = _LauncherProcess(spec, cwd, streams, text, cleanup)
        try:
            output, errors = child.process.communicate(input, timeout)
        except subprocess.TimeoutExpired as error:
            # It names the child's command line, and may give only the time that was left.
            assert timeout is not None
            raise subprocess.TimeoutExpired(
                spec.sandbox.command, timeout, error.output, error.stderr
            ) from None
    result = child.result()
    readable = result.has_requests and result.audit.is_file()
    requests = read_requests(result.audit, chain=result.chain) if readable else []
    done = CompletedRun(spec.sandbox.command, result.status, output, errors, requests, result.job)
    if check:
        done.check_returncode()
    return done


class _RunFinished(NamedTuple):
    status: int
    audit: Path
    chain: str
    job: str
    has_requests: bool
    """Without any, there is no need to search a log that may be long."""


class _RunFailed(NamedTuple):
    """A UserError in parts. Pickle would rebuild it by calling its class, which a PolicyError cannot take."""

    kind: type[UserError]
    arguments: tuple[Any, ...]
    attributes: dict[str, Any]

    def rebuild(self) -> UserError:
        error = self.kind.__new__(self.kind, *self.arguments)
        vars(error).update(self.attributes)
        return error


# The caller's side.


class _StandardStreams(NamedTuple):
    stdin: _StreamArgument
    stdout: _StreamArgument
    stderr: _StreamArgument


def _streams(
    stdin: _StreamArgument,
    stdout: _StreamArgument,
    stderr: _StreamArgument,
    *,
    input: str | bytes | None,
    capture_output: bool,
) -> _StandardStreams:
    if input is not None:
        if stdin is not None:
            raise UserError("`stdin` and `input` may not both be used.")
        stdin = subprocess.PIPE
    if capture_output:
        if stdout is not None or stderr is not None:
            raise UserError("`stdout` and `stderr` may not be used with `capture_output`.")
        stdout = stderr = subprocess.PIPE
    # Relaying the keyboard puts the terminal in raw mode. That takes Ctrl-C away from the caller, and two
    # runs at once would restore each other's mode. So only an interactive run gets it without asking.
    interactive = stdout is None and threading.current_thread() is threading.main_thread()
    if stdin is None and os.isatty(0) and not interactive:
        stdin = subprocess.DEVNULL
    return _StandardStreams(stdin, stdout, stderr)


class _LauncherProcess:
    """The child interpreter. Once `cleanup` is closed, it has ended, and so has its sandbox."""

    def __init__(
        self,
        spec: RunSpec,
        cwd: _PathArgument | None,
        streams: _StandardStreams,
        text: bool,
        cleanup: ExitStack,
    ) -> None:
        open_closed_streams()
        workdir = working_directory() if cwd is None else _path("cwd", cwd).absolute()
        if not os.path.isdir(workdir):  # noqa: PTH112 (Path's raises where the user may not look)
            raise options.invalid("cwd", f"{str(cwd)!r} is not a directory.")
        environment = dict(os.environ) if cwd is None else os.environ | {"PWD": str(workdir)}
        request = pickle.dumps((spec, environment.get("PYTHONPATH")))
        environment["PYTHONPATH"] = _outside(workdir, environment.get("PYTHONPATH", ""))
        with ExitStack() as inherited:
            try:
                warnings = _copy_of_stderr()
                inherited.callback(os.close, warnings)
                self._socket, far_end = socket.socketpair()
                cleanup.enter_context(self._socket)
                with far_end:
                    channel = _copy(far_end.fileno())
                inherited.callback(os.close, channel)
                source = Path(exitgate.__file__).parent.parent
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _CHILD_PROGRAM, source, str(channel), str(warnings)],
                    stdin=streams.stdin,
                    stdout=streams.stdout,
                    stderr=streams.stderr,
                    text=text,
                    cwd=workdir,
                    env=environment,
                    pass_fds=(channel, warnings),
                )
            except OSError as error:
                raise StartError(f"cannot start the launcher: {escape_terminal(str(error))}") from None
        cleanup.enter_context(self.process)
        self._reply: _RunFinished | _RunFailed | None = None
        # In a thread, since either message may be larger than the socket's buffer.
        self._messenger = threading.Thread(target=self._exchange, args=(request,), daemon=True)
        cleanup.callback(self._stop)
        self._messenger.start()

    def result(self) -> _RunFinished:
        if self._reply is None:
            raise StartError(f"the launcher ended unexpectedly, with status {self.process.returncode}.")
        if isinstance(self._reply, _RunFailed):
            raise self._reply.rebuild()
        return self._reply

    def _exchange(self, request: bytes) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError), self._socket.makefile("rb") as replies:
            self._socket.sendall(request, getattr(socket, "MSG_NOSIGNAL", 0))
            self._reply = pickle.load(replies)

    def _stop(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        # The child watches the socket only while the command runs. Before that, a signal interrupts it.
        self.process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_STOP_SECONDS)
        finally:
            self.process.kill()
            self.process.wait()
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RD)
            if self._messenger.is_alive():
                self._messenger.join()


def _outside(workdir: Path, search_path: str) -> str:
    """The entries of a PYTHONPATH in which no sandbox in `workdir` can have planted a module."""
    real = Path(os.path.realpath(workdir))
    kept = []
    for entry in filter(os.path.isabs, search_path.split(os.pathsep)):
        place = Path(os.path.realpath(entry))
        below = place.is_relative_to(real) or Path(entry).is_relative_to(workdir)
        if not below and not real.is_relative_to(place):
            kept.append(entry)
    return os.pathsep.join(kept)


def _copy(descriptor: int) -> int:
    """The lowest free descriptor that is not a standard stream's, even if one of those is closed."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)


def _copy_of_stderr() -> int:
    with suppress(OSError):
        return _copy(2)
    with Path(os.devnull).open("wb") as nowhere:
        return _copy(nowhere.fileno())


# The child's side.


def _child_main(inherited_channel: int, warnings: int) -> NoReturn:
    # Descriptor 2 is the command's, and may be captured. The launcher's own warnings are for the caller's.
    os.set_inheritable(warnings, False)
    sys.stderr = os.fdopen(warnings, "w", buffering=1, errors="backslashreplace")
    # The launcher looks for exitgate's commands beside argv[0], and "-c" would mean the working directory.
    sys.argv = [sys.executable]
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it came ignored, every child's status would read 0.
    channel = socket.socket(fileno=_copy(inherited_channel))  # `select` takes only low numbers.
    os.close(inherited_channel)
    with suppress(KeyboardInterrupt, EOFError, ConnectionError, pickle.UnpicklingError):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with channel.makefile("rb") as requests:
            spec, python_path = pickle.load(requests)
        # As the caller has it, for `env=["PYTHONPATH"]` and for commands that fetch secrets.
        os.environ.pop("PYTHONPATH", None)
        os.environ.update({} if python_path is None else {"PYTHONPATH": python_path})
        channel.sendall(pickle.dumps(_launch(spec, channel)))
        # The gate's thread may still be importing mitmproxy, which an orderly exit would wait for.
        os._exit(0)
    os._exit(1)


def _launch(spec: RunSpec, caller: socket.socket) -> _RunFinished | _RunFailed:
    events: set[object] = set()
    try:
        drop_workdir_from_sys_path()
        from exitgate.sandbox.launch import launch
        from exitgate.starter.project import with_project_policy

        spec = with_project_policy(spec)
        result = launch(spec, observers=[lambda record: events.add(record["event"])], cancel=caller.fileno())
        if result.gate_error is not None:
            raise StartError(result.gate_error)
    except UserError as error:
        return _RunFailed(type(error), error.args, vars(error))
    except OSError as error:
        return _RunFailed(StartError, (escape_terminal(str(error)),), {})
    return _RunFinished(result.status, result.audit, result.chain, result.job, "request" in events)


# Keywords, checked as the command checks its flags.


def _parsed[T](flag: str, parse: Callable[[Any], T], value: object) -> T:
    try:
        return parse(value)
    except (TypeError, ValueError) as error:
        raise options.invalid(flag, str(error)) from None


def _cost(dollars: object) -> int:
    """A float such as 0.1 + 0.2 has more decimals than a cap may."""
    return options.parsed(
        "--max-cost", f"{dollars:.9f}" if isinstance(dollars, float) else dollars, parse_cost
    )


def _listed(value: object) -> list[Any]:
    """One value stands for a list of one. Strings and networks are iterable, but are single values."""
    if isinstance(value, str | bytes | IPv4Network | IPv6Network) or not isinstance(value, Iterable):
        return [value]
    return list(value)


def _text(value: _PathArgument) -> str:
    text = os.fsdecode(value)
    if "\0" in text:
        raise ValueError("it holds a null character.")
    return text


def _strings(flag: str, values: object) -> list[str]:
    return [_parsed(flag, _text, value) for value in _listed(values)]


def _command(args: object) -> list[str]:
    command = _strings("COMMAND...", args)
    if not command:
        raise UserError("Missing argument 'COMMAND...'.")
    return command


def _variables(env: Mapping[str, str] | _OneOrMany[str] | None) -> Sequence[str]:
    if not isinstance(env, Mapping):
        return () if env is None else _strings("--env", env)
    names, values = _strings("--env", env.keys()), _strings("--env", env.values())
    if any("=" in name for name in names):
        raise options.invalid("--env", "a variable's name cannot hold '='.")
    return [f"{name}={value}" for name, value in zip(names, values, strict=True)]


def _path(flag: str, value: _PathArgument) -> Path:
    return expand(Path(_parsed(flag, _text, value)))


def _existing_paths(flag: str, values: object, base: Path) -> list[Path]:
    names = _strings(flag, values)
    for name in names:
        if not os.access(name, os.F_OK):
            raise options.invalid(flag, f"Path {name!r} does not exist.")
    return [base / name for name in names]


def _path_or_pattern(name: str, base: Path) -> Path:
    if is_pattern(name) and not os.access(name, os.F_OK):
        return Path(glob.escape(str(base)), name)
    return _existing_paths("--hide", name, base)[0]


def _directory(flag: str, value: _PathArgument, base: Path) -> Path:
    path = _path(flag, value)
    if os.access(path, os.F_OK) and path.is_file():
        raise options.invalid(flag, f"Directory {str(path)!r} is a file.")
    return base / path


def _log_file(value: _PathArgument, base: Path) -> Path:
    path = _path("--audit", value)
    if os.access(path, os.F_OK) and path.is_dir():
        raise options.invalid("--audit", f"File {str(path)!r} is a directory.")
    return path if path == Path("-") else base / path


def _policy(value: _PolicyArgument | None, base: Path) -> Path | PolicyText | None:
    if isinstance(value, _HasOrigin):
        return value.origin
    if value is None or isinstance(value, PolicyText):
        return value
    if isinstance(value, Mapping):
        return dump_policy(value)
    return base / _path("--policy", value)
