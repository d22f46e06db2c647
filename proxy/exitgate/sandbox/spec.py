"""What the user asks for. `exitgate run` fills these in from its flags, and `exitgate.run` from keywords."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import TYPE_CHECKING, Self

from exitgate.errors import NEEDS_LINUX, StartError, UserError
from exitgate.limits import Limits
from exitgate.network.upstream_proxy import UpstreamProxy
from exitgate.policy.sandbox import PublishedPort, SandboxSettings, is_pattern

if TYPE_CHECKING:  # `exitgate --help` imports this module, and has no use for the loader.
    from exitgate.policy.loader import PolicyText

GRACE_SECONDS = 10


@dataclass(frozen=True, slots=True)
class SandboxSpec:
    """The command, and what it may see."""

    command: Sequence[str]
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    hide: Sequence[Path] = ()
    """Paths, or patterns."""
    home: Path | None = None
    image: str | None = None
    """With one, the sandbox is a container of that image."""
    relay_image: str | None = None
    env: Sequence[str] = field(default=(), repr=False)
    """Each is NAME or NAME=VALUE."""
    grace: float = GRACE_SECONDS
    redact: Sequence[Path] = ()
    may_hold_secrets: Sequence[Path] = ()
    """To be redacted too, if they hold a value of the policy's secrets."""
    shadow: Sequence[str] = ()
    read_only: Sequence[Path] = ()
    """Directories below a shadow, which need not exist. Writing there fails, where it would be lost."""
    programs: Sequence[str] = ()
    """To be found inside, beside the command."""
    repo: bool = False
    publish: Sequence[PublishedPort] = ()

    def __post_init__(self) -> None:
        if sys.platform != "linux" and self.image is None:
            raise StartError(NEEDS_LINUX)
        if self.relay_image and self.image is None:
            raise UserError("--relay-image goes with --image, which is missing.")

    def added_to(self, settings: SandboxSettings) -> Self:
        """What the flags and a policy's `sandbox` section ask for together."""
        plain = [path for path in settings.hide if not is_pattern(path)]
        needed = {"ro": settings.read, "rw": settings.write, "hide": plain, "redact": settings.redact}
        for key, paths in needed.items():
            for path in paths:
                if not os.access(path, os.F_OK):
                    raise UserError(
                        f"the policy's `sandbox` has {path} in `{key}`, and {path.absolute()} does not exist."
                    )
        return replace(
            self,
            env=[*(item for item in settings.env if "=" in item or item in os.environ), *self.env],
            read=[*settings.read, *self.read],
            write=[*settings.write, *self.write],
            hide=[*settings.hide, *self.hide],
            redact=[*settings.redact, *self.redact],
            shadow=[*settings.shadow, *self.shadow],
            home=self.home or settings.home,
            repo=self.repo or settings.repo,
            publish=list(dict.fromkeys([*settings.publish, *self.publish])),
        )


@dataclass(frozen=True, slots=True)
class JobSpec:
    """All but `labels` are for a client with `jobs`."""

    params: Mapping[str, str]
    ttl: str | float | None
    labels: Mapping[str, str]
    secrets: Mapping[str, str] = field(repr=False)

    @classmethod
    def of(cls, params: object, ttl: str | float | None, labels: object, secrets: object) -> Self:
        """From the keywords of the Python API."""
        return cls(_mapping("params", params), ttl, _mapping("labels", labels), _mapping("secrets", secrets))


def _mapping(keyword: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping | None):
        raise UserError(f"`{keyword}` must be a mapping of names to values.")
    return dict(value or {})


@dataclass(frozen=True, slots=True, kw_only=True)
class RunSpec:
    """A sandbox, and the gate in front of it."""

    sandbox: SandboxSpec
    policy: "Path | PolicyText | None"
    allow: Sequence[str]
    private: Sequence[IPv4Network | IPv6Network]
    agent: str | None
    client: str | None
    job: JobSpec
    report_only: bool
    state: Path
    audit: Path | None
    rotate_bytes: int
    via: UpstreamProxy | None
    limits: Limits
    within: Path | None = None
    max_cost: int | None = None
    """Billionths of a US dollar."""

    def __post_init__(self) -> None:
        if not self.sandbox.command and not self.agent:
            raise UserError("Missing argument 'COMMAND...'. Name a command, or an agent with --agent.")
        if self.private and not self.allow:
            raise UserError(
                "--private is for the hosts of --allow. In a policy file, write `private:` in the service."
            )
        if self.client and self.allow:
            raise UserError("--allow cannot add to a client's services. Add the host to the policy file.")
        if self.audit == Path("-"):
            raise UserError("--audit - is for `serve`: here, standard output is the command's. Name a file.")
