"""What a policy says about a secret. Values are never here: see `exitgate.credentials`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, slots=True)
class EnvSource:
    variable: str


@dataclass(frozen=True, slots=True)
class FileSource:
    path: Path


type Source = EnvSource | FileSource


@dataclass(frozen=True, slots=True)
class Place:
    """A part of a request in which a placeholder is replaced. Header names are in lower case."""

    kind: Literal["header", "query", "path", "body"]
    name: str = ""


CREDENTIAL_HEADERS = (
    "authorization",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "private-token",
    "x-auth-token",
)
DEFAULT_PLACES = frozenset(Place("header", name) for name in CREDENTIAL_HEADERS)


@dataclass(frozen=True, slots=True)
class SecretSpec:
    name: str
    source: Source
    places: frozenset[Place] = DEFAULT_PLACES
    prefix: str | None = None
    length: int | None = None
    """Of the whole placeholder, prefix included."""
    placeholder: str | None = None
