"""What a request does inside its protocol, and the names in a rule that cover it.

One request may hold several operations: the refs of a push, the root fields of a mutation, a batch of calls.
Each must be allowed, and any one can be denied.
"""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from exitgate.policy.jobs import TEMPLATE, Params, fill, fill_or_star
from exitgate.policy.patterns import fits_pieces
from exitgate.policy.wording import quote

type ProtocolName = Literal["git", "graphql", "mcp", "model"]

KINDS: dict[str, ProtocolName] = {
    "git-fetch": "git",
    "git-push": "git",
    "graphql-query": "graphql",
    "graphql-mutation": "graphql",
    "graphql-subscription": "graphql",
    "mcp": "mcp",
    "model": "model",
}
METHODS: dict[ProtocolName, frozenset[str]] = {
    "git": frozenset(("GET", "HEAD", "POST")),
    "graphql": frozenset(("GET", "HEAD", "POST")),
    "mcp": frozenset(("GET", "HEAD", "POST", "DELETE")),
    "model": frozenset(("POST",)),
}
"""Those that an `allow` rule covers. A `deny` or an `ask` holds for every method."""

DELETE = "delete:"
RPC_METHOD = "method:"
GIT_ENDPOINTS = (("info", "refs"), ("git-upload-pack",), ("git-receive-pack",))
_NAME = re.compile(r"[^\s,]+")
_GRAPHQL_NAME = re.compile(r"[A-Za-z0-9_*]+")


type ApiFormat = Literal["anthropic", "responses", "chat", "gemini"]


class ModelTerms(NamedTuple):
    """What a request to a model says of its cost. None is for what it does not say clearly."""

    format: ApiFormat | None
    model: str | None
    billed: bool
    input_tokens: int
    """An estimate."""
    max_output: int | None
    """For each of its `choices`."""
    choices: int
    background: bool
    speed: str | None
    service_tier: str | None


@dataclass(frozen=True, slots=True)
class Operation:
    kind: str
    name: str = ""
    """Empty for the protocol's own housekeeping, which any rule of the kind allows."""
    terms: ModelTerms | None = field(default=None, compare=False, repr=False)
    """With a model request's first operation. No rule looks at them."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".rstrip()

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, _, name = text.partition(" ")
        return cls(kind, name)

    @property
    def word(self) -> str | None:
        """How a rule would name this operation and no other. None if no rule can."""
        if (
            "*" in self.name
            or "${" in self.name
            or not (_NAME.fullmatch(self.name) and self.name.isprintable())
        ):
            return None
        return (
            re.sub(r"^(delete:|)refs/heads/(?!refs/)", r"\1", self.name)
            if self.kind == "git-push"
            else self.name
        )


@dataclass(frozen=True, slots=True)
class OperationPattern:
    """The operations that a rule covers."""

    kind: str
    names: tuple[str, ...]
    """Patterns, in which `*` is any text."""

    @classmethod
    def parse(cls, kind: str, text: str) -> Self:
        """Raises ValueError with the cause and the fix."""
        names = _NAME.findall(text)
        if names and kind == "git-fetch":
            raise ValueError("git-fetch takes only a repository: a fetch cannot be limited to some branches")
        for name in names:
            if not name.isprintable() or name[0] in "/#":
                raise ValueError(f"{quote(name)} is not a name: one rule has one path, and then names")
            if KINDS[kind] == "graphql" and not _GRAPHQL_NAME.fullmatch(TEMPLATE.sub("x", name)):
                raise ValueError(
                    f"{quote(name)} is not a root field: write its name alone, such as addComment"
                )
        return cls(kind, tuple(map(full_ref, names) if kind == "git-push" else names))

    @property
    def protocol(self) -> ProtocolName:
        return KINDS[self.kind]

    def filled(self, params: Params, *, restrictive: bool) -> "OperationPattern | None":
        """Refs are already in full, so a value such as `refs` cannot move a branch's pattern elsewhere."""
        if restrictive:
            return OperationPattern(self.kind, tuple(fill_or_star(name, params) for name in self.names))
        names = []
        for written in self.names:
            name = fill(written, params)
            if name is None or _prefix(name) != _prefix(written):
                return None
            names.append(name)
        return OperationPattern(self.kind, tuple(names))

    def allows(self, operation: Operation) -> bool:
        if operation.kind != self.kind or not operation.name:
            return operation.kind == self.kind
        patterns = self.names or _UNNAMED[self.kind]
        return any(
            _prefix(pattern) == _prefix(operation.name) and _fits(pattern, operation.name)
            for pattern in patterns
        )

    def restricts(self, operation: Operation) -> bool:
        """For `deny` and `ask`, which ignore letter case. To guard a ref is to guard it from deletion."""
        if operation.kind != self.kind or not self.names:
            return operation.kind == self.kind
        name = operation.name.strip().casefold()
        return bool(name) and any(
            _prefix(pattern) == _prefix(read) and _fits(pattern.casefold(), read)
            for pattern in self.names
            for read in {name, name.removeprefix(DELETE)}
        )


_UNNAMED: dict[str, tuple[str, ...]] = dict.fromkeys(KINDS, ("*",)) | {
    "git-push": ("refs/heads/*",),
    "mcp": ("*", f"{RPC_METHOD}*"),
    "model": (),
}
"""What an `allow` rule with no names covers."""


def full_ref(word: str) -> str:
    """`main` is `refs/heads/main`. git's own `:main` is `delete:main`."""
    mark, colon, ref = word.rpartition(":")
    if mark not in ("", "delete") or not ref:
        raise ValueError(f"{quote(word)} is not a ref: write BRANCH, refs/tags/TAG, or delete: before either")
    return (DELETE if colon else "") + (ref if ref.startswith("refs/") else f"refs/heads/{ref}")


def repository_of(segments: list[str]) -> list[str]:
    """The path before one of git's endpoints, without `.git`. Empty if it ends in none."""
    segments = segments if segments[-1] else segments[:-1]
    for endpoint in GIT_ENDPOINTS:
        if len(segments) > len(endpoint) and tuple(segments[-len(endpoint) :]) == endpoint:
            *parents, name = segments[: -len(endpoint)]
            if name == ".git" and parents:
                name = parents.pop()
            return [*parents, name.removesuffix(".git")] if name != ".git" else []
    return []


def _prefix(name: str) -> str:
    """A `*` never matches `delete:` or `method:`, so a rule has to spell those out."""
    return next((prefix for prefix in (DELETE, RPC_METHOD) if name.startswith(prefix)), "")


def _fits(pattern: str, name: str) -> bool:
    return fits_pieces(tuple(pattern.split("*")), name) if "*" in pattern else pattern == name
