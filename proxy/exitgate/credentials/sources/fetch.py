"""The sources that take time. Each is a module, named as in a policy, that is a `Fetcher`.

They block, and are imported only by a policy that uses them. Nothing that a program printed or a server
answered goes into an error.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

from exitgate.credentials import sources
from exitgate.credentials.sources import SourceError
from exitgate.policy.secrets import (
    EnvSource,
    FieldSource,
    FileSource,
    JobSource,
    SecretSource,
    SlowSource,
    key_of,
    kind_of,
)


@dataclass(frozen=True, slots=True, repr=False)
class Fetched:
    content: bytes
    lifetime: float | None = None
    """In seconds, if the issuer says."""


class Fetcher(Protocol):
    def fetch(self, source: SlowSource, key: bytes) -> Fetched:
        """`key` is what the source's own source gave, if it has one. Raises `SourceError`."""


def fetch(source: SlowSource, keys: list[bytes]) -> Fetched:
    """Every key that is read on the way is added to `keys`."""
    key = b""
    if needed := key_of(source):
        try:
            if not (key := sources.trim(_content(needed, keys))):
                raise SourceError("is empty")
        except SourceError as problem:
            raise SourceError(f"needs a key, whose {sources.noun(needed)} {problem}") from None
        keys.append(key)
    fetcher: Fetcher = import_module(f"{__package__}.{kind_of(source)}")
    return fetcher.fetch(source, key)


def _content(source: SecretSource, keys: list[bytes]) -> bytes:
    match source:
        case FieldSource(whole, field):
            return sources.pick(_content(whole, keys), field)
        case EnvSource() | FileSource():
            return sources.content(source)
        case JobSource():
            raise SourceError("cannot give a key")
    return fetch(source, keys).content
