"""What a policy's sources depend on, and so what a sandbox must neither read nor change."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from exitgate.credentials.sources import MAX_DOCUMENT_BYTES
from exitgate.errors import UserError
from exitgate.policy.model import Policy
from exitgate.policy.secrets import CommandSource, FileSource, SecretSource, chain, whole

_LIBRARY_PATHS = ("PYTHONPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB", "CLASSPATH", "LD_LIBRARY_PATH")


def secret_files(policy: Policy) -> list[Path]:
    """The `file` sources, those of minting keys and of clients' tokens too."""
    return [source.path for source in all_sources(policy) if type(source) is FileSource]


def login_files(policy: Policy) -> list[Path]:
    """Those of `secret_files` that `capture` writes to."""
    sources = [whole(spec.source) for spec in policy.secrets.values() if spec.is_refresh_token]
    return [source.path for source in sources if isinstance(source, FileSource)]


def unused_files(policy: Policy) -> list[Path]:
    """The files that `or` or `optional` passed over. They may not exist."""
    sources = [whole(spec.source) for spec in policy.unused_sources]
    return [source.path for source in sources if isinstance(source, FileSource)]


def key_files(policy: Policy) -> list[Path]:
    """Those of `secret_files` that hold a minting key or a client's token, which have no placeholder."""
    sources = [key for spec in policy.secrets.values() for key in list(chain(spec.source))[1:]]
    sources += [whole(client.token) for client in policy.clients.values() if client.token]
    return [source.path for source in sources if type(source) is FileSource]


def commands(policy: Policy) -> list[CommandSource]:
    return list(dict.fromkeys(source for source in all_sources(policy) if isinstance(source, CommandSource)))


def program_files(policy: Policy) -> list[Path]:
    return list(dict.fromkeys(file for source in commands(policy) for file in code_files(source)))


def code_files(source: CommandSource) -> list[Path]:
    """What a command names, with a script's interpreter and a program's virtual environment."""
    files = command_files(source)
    files += filter(None, map(_interpreter, list(files)))
    homes = [file.parent.parent for file in files if _is_file(file.parent.parent / "pyvenv.cfg")]
    return [*files, *homes]


def may_hold_secrets(policy: Policy) -> set[Path]:
    """As far as can be told before any value is known."""
    return {*secret_files(policy), *(file for source in commands(policy) for file in _files(source.argv[1:]))}


def check_search_path(writable: Callable[[Path], bool]) -> None:
    for name, directories in _search_paths().items():
        for directory in directories:
            if any(writable(Path(os.path.realpath(step))) for step in (directory, *directory.parents)):
                raise UserError(
                    f"{directory} is on {name} and the sandbox may write to it, so it could replace code "
                    f"that a `command` source runs. Take it off {name}, or do not mount it writable."
                )


def files_holding_secrets(policy: Policy, secret_in: Callable[[str], object]) -> list[Path]:
    """Those that a command names, as `[cat, ./token]` does."""
    return holding_secrets((file for source in commands(policy) for file in command_files(source)), secret_in)


def holding_secrets(paths: Iterable[Path], secret_in: Callable[[str], object]) -> list[Path]:
    files = filter(_is_file, paths)
    return [file for file in files if secret_in(_start(file, MAX_DOCUMENT_BYTES).decode(errors="replace"))]


def command_files(source: CommandSource) -> list[Path]:
    return _files([str(program(source) or ""), *source.argv[1:]])


def program(source: CommandSource) -> Path | None:
    name = source.argv[0]
    found = name if "/" in name else shutil.which(name, path=os.pathsep.join(map(str, search_path())))
    return Path(found) if found else None


def search_path() -> list[Path]:
    return _trusted(os.get_exec_path()) or [Path("/usr/bin")]


def environment() -> dict[str, str]:
    """The gate's, for a source's program."""
    paths = {name: os.pathsep.join(map(str, entries)) for name, entries in _search_paths().items()}
    return {name: value for name, value in (os.environ | paths).items() if value or name not in paths}


def _search_paths() -> dict[str, list[Path]]:
    libraries = {name: _trusted(os.environ.get(name, "").split(os.pathsep)) for name in _LIBRARY_PATHS}
    return {"PATH": search_path(), **libraries}


def _trusted(search: Iterable[str]) -> list[Path]:
    """Without the entries where a sandbox, now or earlier, could have put code."""
    entries = [Path(entry) for entry in dict.fromkeys(search) if entry.startswith("/")]
    return [entry for entry in entries if not in_working_directory(entry)]


def in_working_directory(path: Path) -> bool:
    here = _project(os.path.realpath("."))
    ways = (Path(os.path.realpath(step)) for step in (path, *path.parents))
    return here is not None and any(way.is_relative_to(here) for way in ways)


@cache
def _project(directory: str) -> Path | None:
    """No sandbox is ever given the home, or what is above it."""
    home = Path(os.path.realpath(os.environ.get("HOME") or "/"))
    return None if home.is_relative_to(directory) else Path(directory)


def all_sources(policy: Policy) -> Iterator[SecretSource]:
    for spec in (*policy.secrets.values(), *policy.unused_sources):
        yield from chain(spec.source)
    yield from (client.token for client in policy.clients.values() if client.token)


def _files(words: Iterable[str]) -> list[Path]:
    return [Path(word) for word in words if word.startswith("/") and _is_file(Path(word))]


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path's raises for a long name, and where we may not look)


def _interpreter(script: Path) -> Path | None:
    line = _start(script, 256).partition(b"\n")[0]
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    return next(iter(_files(words[:1])), None)


def _start(file: Path, size: int) -> bytes:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(size)
    return b""
