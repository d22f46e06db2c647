"""A held request as a person sees it, and their answer."""

import os
import pwd
from dataclasses import dataclass

MAX_GRANT_SECONDS = 24 * 3600


@dataclass(frozen=True, slots=True)
class Held:
    """Its text is the sandbox's own, less secrets and placeholders. Whoever shows it must keep it inert."""

    id: str
    client: str | None
    method: str
    url: str
    service: str | None
    secrets: list[str]
    operations: list[str]
    """What it does inside git, GraphQL or MCP, and the methods that override its own."""
    why: str
    headers: list[str]
    body: str
    """How the body starts. Bytes that are not UTF-8 are written as escapes."""
    body_bytes: int
    body_whole: bool
    body_sha256: str | None
    since: float
    until: float
    """In Unix seconds, like `since`. Then it is denied."""


@dataclass(frozen=True, slots=True)
class Answer:
    approve: bool
    by: str
    via: str
    seconds: float | None = None
    """For how long requests like this one pass as well."""


def user_name(uid: int | None = None) -> str:
    uid = os.getuid() if uid is None else uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
