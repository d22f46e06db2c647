"""Where secrets' values come from. Variables and files are read here, and `fetch` has the slow sources.

A value is one line of UTF-8 text with no control character: masking relies on that, and so does putting
it into a header. No message made here quotes any part of one.
"""

import codecs
import json
import os
import re
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from exitgate.errors import how_to_add_extra
from exitgate.policy.secrets import (
    CommandSource,
    DotenvSource,
    EnvSource,
    FileSource,
    GitHubAppSource,
    JobSource,
    OAuth2Source,
    SecretSource,
    VaultSource,
    field_of,
    kind_of,
    whole,
)

MIN_BYTES = 8
MAX_BYTES = 8192
MAX_DOCUMENT_BYTES = 8 * MAX_BYTES
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_NOUNS = {
    "env": "variable",
    "file": "file",
    "dotenv": "file",
    "from_job": "job",
    "command": "command",
    "vault": "Vault server",
    "oauth2": "token server",
    "github_app": "GitHub API",
}


class Secret:
    """A value that does not show when it is printed, logged or in a traceback."""

    __slots__ = ("_value",)

    def __init__(self, value: bytes) -> None:
        self._value = value

    def reveal(self) -> bytes:
        return self._value

    def __repr__(self) -> str:
        return "Secret(hidden)"


class SourceError(Exception):
    """The message completes a sentence whose subject is the source."""


class SourceAbsent(SourceError):
    """There is no such variable, file or field."""


type SourceGuard = Callable[[SecretSource], None]
"""Is asked before each reading of a source, and raises `SourceError` to forbid it."""


def any_source(source: SecretSource) -> None:
    """The guard of a gate that has no sandbox to fear."""


def noun(source: SecretSource) -> str:
    """For the sandbox, which is told no path and no address."""
    return _NOUNS[kind_of(source)]


def describe(source: SecretSource) -> str:
    match whole(source):
        case EnvSource(variable):
            return f"the variable {variable}"
        case FileSource(path):
            return f"the file {path}"
        case JobSource():
            return "the job"
        case CommandSource(argv):
            return f"the command {argv[0]}"
        case VaultSource(url, mount, path):
            return f"Vault at {url.partition('?')[0]} ({mount}/{path})"
        case OAuth2Source(url) | GitHubAppSource(url):
            return f"the {noun(source)} at {url.partition('?')[0]}"


def need_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise SourceError(f"needs {module}, which is not installed. {how_to_add_extra(extra)}")


def content(source: EnvSource | FileSource) -> bytes:
    if isinstance(source, FileSource):
        return part_of_file(source, read_file(source.path))
    if source.variable not in os.environ:
        raise SourceAbsent("is not set")
    return os.fsencode(os.environ[source.variable])


def is_there(source: SecretSource) -> bool:
    """False only if it is plainly absent. One that is there and damaged must stop the gate, and say why."""
    found, field = whole(source), field_of(source)
    try:
        if isinstance(found, EnvSource | FileSource):
            given = content(found)
            return bool(given and trim(given if field is None else pick(given, field)))
    except SourceError as problem:
        return not isinstance(problem, SourceAbsent)
    return True


def part_of_file(source: FileSource, content: bytes) -> bytes:
    if not isinstance(source, DotenvSource):
        return content
    from exitgate.credentials.sources import dotenv_file

    return dotenv_file.value(content, source.variable)


def value(given: bytes, field: str | None) -> Secret:
    return _clean(given if field is None else pick(given, field))


def fetched_value(given: bytes, field: str | None) -> Secret:
    text = given if field is None else pick(given, field)
    try:
        return _clean(text)
    except SourceError as problem:
        raise SourceError(f"gave a value that {problem}") from None


def pick(document: bytes, field: str) -> bytes:
    """A key with a dot in it wins over the path that it spells."""
    try:
        found = json.loads(document)
    except (ValueError, RecursionError):
        raise SourceError(f"gives no JSON, so it has no field {field}") from None
    for step in [field] if isinstance(found, dict) and field in found else field.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    if not isinstance(found, str):
        raise SourceAbsent(f"has no field {field} that holds a string")
    return found.encode(errors="surrogatepass")


def trim(given: bytes) -> bytes:
    return given.removeprefix(codecs.BOM_UTF8).strip()


def check_line(given: bytes) -> None:
    text = given.decode(errors="replace")
    if text.encode() != given:
        raise SourceError("is not UTF-8 text")
    if "\n" in text or "\r" in text:
        advice = "name one key of this JSON with `field`" if text.startswith("{") else "a secret is one line"
        raise SourceError(f"has a line break inside it: {advice}")
    if _CONTROL.search(text):
        raise SourceError("has a control character inside it")


def maskable(keys: Iterable[bytes]) -> list[Secret]:
    """Minting keys as values that can be masked. A line from the middle of a PEM key stands for it."""
    found = []
    for key in keys:
        lines = key.replace(b"\\n", b"\n").splitlines() if b"-----BEGIN" in key else [key]
        with suppress(SourceError):
            found.append(_clean(lines[len(lines) // 2]))
    return found


def read_file(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
    try:
        # Without O_NONBLOCK, opening a pipe would stop the whole gate.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise SourceError("is not a regular file")
            content = file.read(limit + 1)
    except OSError as error:
        kind = SourceAbsent if isinstance(error, FileNotFoundError | NotADirectoryError) else SourceError
        raise kind(f"cannot be read ({error.strerror})") from None
    if len(content) > limit:
        raise SourceError(f"is longer than {limit} bytes")
    return content


def _clean(given: bytes) -> Secret:
    value = trim(given)
    if not value:
        raise SourceError("is empty")
    if len(value) > MAX_BYTES:
        raise SourceError(f"is longer than {MAX_BYTES} bytes")
    check_line(value)
    if len(value) < MIN_BYTES:
        raise SourceError(f"is shorter than {MIN_BYTES} bytes, so masking it would damage ordinary responses")
    return Secret(value)
