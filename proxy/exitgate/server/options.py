"""The settings of `serve` and `run` that both the command line and the Python API take, and their checks."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from exitgate.audit.rotated import DEFAULT_BYTES
from exitgate.errors import UserError
from exitgate.limits import LARGE_BODY_BYTES, Limits
from exitgate.network.store_address import StoreAddress, parse_store
from exitgate.network.upstream_proxy import UpstreamProxy, parse_upstream_proxy
from exitgate.policy.model import Policy
from exitgate.policy.quantities import parse_size
from exitgate.policy.secrets import FileSource
from exitgate.terminal import warn

if TYPE_CHECKING:
    from exitgate.network.webhook import Webhook

SHORTEST_TIMEOUT = 0.1
LONGEST_TIMEOUT = 30 * 86400


@dataclass(frozen=True, slots=True)
class ControlOptions:
    address: str
    token_file: Path
    tls: tuple[Path, Path] | None
    """The certificate and its key."""
    trust_network: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class ServeOptions:
    listen: str
    state: Path
    admin: str | None = None
    control: ControlOptions | None = None
    store: StoreAddress | None = None
    notify: "Webhook | None" = None
    trust_network: bool = False
    report_only: bool = False
    audit: Path | None = None
    """None for the state directory's log, and `-` for standard output."""
    rotate_bytes: int = DEFAULT_BYTES
    drain_timeout: float = 0
    via: UpstreamProxy | None = None
    limits: Limits = field(default_factory=Limits)

    def check_tokens(self, team: Policy) -> Policy:
        """Within a ceiling. A gate that took one of its own keys as a token would answer guesses at it."""
        own = [self.state, self.control and self.control.token_file, self.store and self.store.password_file]
        for client in team.clients.values():
            if isinstance(client.token, FileSource):
                file = Path(os.path.realpath(client.token.path))
                if any(file.is_relative_to(os.path.realpath(path)) for path in own if path):
                    raise UserError(
                        f"The token of the client {client.name} is in the state directory, or is the gate's "
                        "control token or store password. Give it a file of its own."
                    )
        return team


def store_address(
    url: str | None, password_file: str | PathLike[str] | None, ca: str | PathLike[str] | None
) -> StoreAddress | None:
    files = (Path(file).expanduser().absolute() if file else None for file in (password_file, ca))
    return parse_store(None if url is None else str(url), *files)


def warn_of_unused_store(who: str) -> None:
    """For gates that take no --store. `jobs` and `approvals` obey the variable, and would not find theirs."""
    if os.environ.get("EXITGATE_STORE"):
        warn(
            f"warning: {who} does not use EXITGATE_STORE. Its jobs, budgets, rates and held requests are "
            "its own: unset the variable for `exitgate jobs` and `exitgate approvals` to find them."
        )


def webhook(
    url: str | None, secret_file: str | PathLike[str] | None, ca: str | PathLike[str] | None
) -> "Webhook | None":
    if not url:
        if secret_file or ca:
            raise UserError("--notify-secret-file and --notify-ca need --notify.")
        return None
    if not secret_file:
        raise UserError("--notify needs --notify-secret-file, a file with the whsec_ secret that signs.")
    from exitgate.network.webhook import load_webhook

    return load_webhook(str(url), Path(secret_file).expanduser(), Path(ca).expanduser() if ca else None)


def rotation_size(text: str) -> int:
    size = parse_size(text)
    if 0 < size < 1000:
        raise ValueError(f"{size} bytes hold hardly a record. Did you mean {size}MB?")
    return size


def memory_size(text: str) -> int:
    size = parse_size(text)
    if size < 2 * LARGE_BODY_BYTES:
        raise ValueError(f"the largest body would not fit: give at least {2 * LARGE_BODY_BYTES >> 20}MiB")
    return size


def seconds(text: str, shortest: float = SHORTEST_TIMEOUT) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not shortest <= number <= LONGEST_TIMEOUT:
        raise ValueError(f"write a number of seconds, from {shortest:g} to {LONGEST_TIMEOUT}")
    return number


def connection_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise ValueError("write a whole number, 1 or more")
    return int(text)


def upstream_proxy(via: str | None, direct: Sequence[str]) -> UpstreamProxy | None:
    if direct and not via:
        raise UserError("--direct names the exceptions to --via, which is missing.")
    return parse_upstream_proxy(via, direct) if via else None


def control_options(
    address: str | None, token_file: Path | None, cert: Path | None, key: Path | None, trust_network: bool
) -> ControlOptions | None:
    if not address:
        if token_file or cert or key:
            raise UserError("--control-token-file, --control-cert and --control-key need --control.")
        return None
    if not token_file:
        raise UserError("--control needs --control-token-file, a file with the token that callers must send.")
    if bool(cert) != bool(key):
        raise UserError("--control-cert and --control-key go together.")
    tls = (cert, key) if cert and key else None
    return ControlOptions(str(address), token_file.absolute(), tls, trust_network)


def invalid(flag: str, problem: str) -> UserError:
    """For a keyword of the Python API, in the words that the command gives for its flag."""
    return UserError(f"Invalid value for '{flag}': {problem}")


def parsed[T](flag: str, value: object, parse: Callable[[str], T]) -> T:
    try:
        return parse(str(value))
    except ValueError as error:
        raise invalid(flag, str(error)) from None


def wait_seconds(text: str) -> float:
    return seconds(text, shortest=0)


def limits(**given: object) -> Limits:
    """From keywords named after the flags. None leaves a default."""
    parsers: dict[str, Callable[[str], Any]] = {
        "max_connections": connection_count,
        "max_memory": memory_size,
    }
    return Limits(
        **{
            name: parsed(f"--{name.replace('_', '-')}", value, parsers.get(name, seconds))
            for name, value in given.items()
            if value is not None
        }
    )


def switch(flag: str, value: object) -> bool:
    """The text "false" must not turn a guard off."""
    if not isinstance(value, bool):
        raise invalid(flag, "write True or False")
    return value
