"""What a policy says about a secret. Values are never here: see `exitgate.credentials`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from exitgate.policy.jobs import names_in

VARIABLE = r"[A-Za-z_][A-Za-z0-9_]{0,127}"
NAMED = rf"\{{({VARIABLE})\}}"
MIN_RANDOM = 16
"""The fewest random characters that make a placeholder unguessable."""


@dataclass(frozen=True, slots=True)
class EnvSource:
    variable: str


@dataclass(frozen=True, slots=True)
class FileSource:
    path: Path


@dataclass(frozen=True, slots=True)
class DotenvSource(FileSource):
    variable: str


@dataclass(frozen=True, slots=True)
class JobSource:
    """Each job is given a value of its own when it starts."""


class CommandSource(NamedTuple):
    argv: tuple[str, ...]
    """Paths in it are absolute. The program may be a bare name."""
    beside: Path
    """The directory of the policy file."""
    ttl: int | None = None


class VaultSource(NamedTuple):
    url: str
    mount: str
    path: str
    token: "SecretSource"
    namespace: str = ""
    ca_file: Path | None = None
    ttl: int | None = None


class OAuth2Source(NamedTuple):
    token_url: str
    client_id: str
    client_secret: "SecretSource"
    scopes: tuple[str, ...] = ()
    audience: str = ""
    secret_in_body: bool = False
    ca_file: Path | None = None
    ttl: int | None = None


class GitHubAppSource(NamedTuple):
    api_url: str
    app_id: str
    installation_id: str
    private_key: "SecretSource"
    repositories: tuple[str, ...]
    """A name may hold `${NAME}`, for a param of the job."""
    permissions: tuple[tuple[str, str], ...]
    ca_file: Path | None = None
    ttl: int | None = None


class FieldSource(NamedTuple):
    """One string of the JSON object that another source gives."""

    whole: "SecretSource"
    field: str


type SlowSource = CommandSource | VaultSource | OAuth2Source | GitHubAppSource
type SecretSource = EnvSource | FileSource | JobSource | SlowSource | FieldSource


def whole(source: SecretSource) -> EnvSource | FileSource | JobSource | SlowSource:
    return whole(source.whole) if isinstance(source, FieldSource) else source


def field_of(source: SecretSource) -> str | None:
    return source.field if isinstance(source, FieldSource) else None


def key_of(source: SecretSource) -> SecretSource | None:
    """The source of the key that this one needs."""
    match whole(source):
        case VaultSource(token=key) | OAuth2Source(client_secret=key) | GitHubAppSource(private_key=key):
            return key
    return None


def chain(source: SecretSource) -> Iterator[EnvSource | FileSource | JobSource | SlowSource]:
    """The source, the source of its key, and so on."""
    yield whole(source)
    key = key_of(source)
    if key:
        yield from chain(key)


def is_per_job(source: SecretSource) -> bool:
    """Whether each job has a value of its own, and the gate has none."""
    if isinstance(source, GitHubAppSource):
        return any(map(names_in, source.repositories))
    return isinstance(source, JobSource)


def kind_of(source: SecretSource) -> str:
    """Its key in a policy."""
    return {
        EnvSource: "env",
        FileSource: "file",
        DotenvSource: "dotenv",
        JobSource: "from_job",
        CommandSource: "command",
        VaultSource: "vault",
        OAuth2Source: "oauth2",
        GitHubAppSource: "github_app",
    }[type(whole(source))]


class SigningKeys(NamedTuple):
    """The names of the secrets that make an AWS signature."""

    key_id: str
    secret_key: str
    session_token: str | None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(filter(None, self))


class Injection(NamedTuple):
    """A header that the gate sets. The template has `{NAME}` for each secret."""

    header: str
    template: str

    @property
    def secrets(self) -> list[str]:
        return re.findall(NAMED, self.template)


@dataclass(frozen=True, slots=True)
class SecretLocation:
    """A part of a request in which a placeholder is replaced. Header names are in lower case."""

    kind: Literal["header", "query", "path", "body", "message"]
    name: str = ""

    def __str__(self) -> str:
        """As `in` spells it."""
        return f"{self.kind}:{self.name}" if self.name else self.kind


CREDENTIAL_HEADERS = (
    "authorization",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "private-token",
    "x-auth-token",
)
REDIRECTING_HEADERS = frozenset(
    [
        "forwarded",
        "x-forwarded-host",
        "x-forwarded-server",
        "x-host",
        "x-http-host-override",
        "x-original-host",
        "x-original-url",
        "x-original-uri",
        "x-rewrite-url",
    ]
)
"""Some origins let these replace the host or the path that was judged, so the gate removes them."""
DEFAULT_PLACES = frozenset(SecretLocation("header", name) for name in CREDENTIAL_HEADERS)


@dataclass(frozen=True)
class SecretSpec:
    name: str
    source: SecretSource
    places: frozenset[SecretLocation] = DEFAULT_PLACES
    prefix: str | None = None
    length: int | None = None
    """Of the whole placeholder, prefix included."""
    placeholder: str | None = None
    signing: SigningKeys | None = None
    """The AWS keys that this is one of."""
    alternatives: tuple[SecretSource, ...] = ()
    """Where else to look, if `source` is not there when the gate starts."""
    optional: bool = False
    expires_field: str | None = None
    """Like `refreshed_field`, a time in the same file, which `capture` keeps up to date."""
    refreshed_field: str | None = None
    is_refresh_token: bool = False
    """It goes only on requests whose replies are captured."""

    @cached_property
    def in_head_only(self) -> "SecretSpec":
        """Without its places in bodies and messages."""
        return replace(self, places=frozenset(p for p in self.places if p.kind not in ("body", "message")))
