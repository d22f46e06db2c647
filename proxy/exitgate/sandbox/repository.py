"""The parts of a git repository that tell the host's git what to run.

Only what exists can be made read-only, so a part that is missing gets a stand-in that changes nothing,
for as long as any sandbox needs it.
"""

import fcntl
import os
import subprocess
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from exitgate.errors import StartError
from exitgate.sandbox.layout import Access, Layout
from exitgate.sandbox.paths import exists, trace

# A `commondir` file makes git take its hooks and configuration from the directory that it names.
_SAME_DIRECTORY = b"./\n"
# Marks a stand-in as ours, so that whichever sandbox ends last removes it, also after one was killed.
_STAND_IN_MTIME = 1


class Setting(NamedTuple):
    file: Path
    key: str
    value: str


class Part(NamedTuple):
    path: Path
    stand_in: bytes | None = b""
    """The content of a harmless file, or None for an empty directory."""


@dataclass(frozen=True, slots=True)
class Git:
    program: Path | None

    def settings(self, git_dir: Path | None = None) -> list[Setting]:
        """The configuration in force, includes followed. Reading it runs nothing that it names."""
        if self.program is None:
            return []
        where = [f"--git-dir={git_dir}"] if git_dir else []
        command = [str(self.program), *where, "config", "--list", "--show-origin", "-z"]
        try:
            output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5).stdout
        except subprocess.TimeoutExpired:
            raise StartError("`git config --list` hangs here. See what the repository includes.") from None
        fields = os.fsdecode(output).split("\0")
        return [
            Setting(Path(origin.removeprefix("file:")), *entry.partition("\n")[::2])
            for origin, entry in zip(fields[::2], fields[1::2], strict=False)
        ]


def protect_repositories(
    layout: Layout, git: Git, exempt: Collection[Path], cleanup: ExitStack
) -> list[Path]:
    """Gives the paths to freeze, for the repository of each writable directory."""
    seen: set[Path] = set()
    parts = [part for root in layout.roots(Access.WRITE) for part in _around(root, git, seen)]
    paths = []
    for part in dict.fromkeys(parts):
        real = trace(part.path).real
        if real not in exempt:
            if layout.writable(real):
                _hold(Part(real, part.stand_in), cleanup)
            paths.append(part.path)
    return paths


def _around(root: Path, git: Git, seen: set[Path]) -> Iterator[Part]:
    if exists(root / "HEAD") and exists(root / "objects"):
        yield from _of_git_dir(root, root.parent if root.name == ".git" else root, git, seen)
    if tree := next((place for place in (root, *root.parents) if exists(place / ".git")), None):
        yield from _of_work_tree(tree, git, seen)


def _of_work_tree(tree: Path, git: Git, seen: set[Path]) -> Iterator[Part]:
    git_dir = tree / ".git"
    if exists(git_dir) and git_dir.is_file():
        yield Part(git_dir)
        git_dir = tree / _line(git_dir).removeprefix("gitdir: ")
    yield from _of_git_dir(git_dir, tree, git, seen)


def _of_git_dir(git_dir: Path, tree: Path | None, git: Git, seen: set[Path]) -> Iterator[Part]:
    if not exists(git_dir / "HEAD"):
        return
    yield Part(git_dir / "commondir", _SAME_DIRECTORY)
    if git_dir.resolve() in seen:
        return
    seen.add(git_dir.resolve())
    common = git_dir / _line(git_dir / "commondir")
    settings = git.settings(git_dir)
    values = {setting.key: setting.value for setting in settings}
    if "core.worktree" in values:
        tree = git_dir / values["core.worktree"]
    elif back := _line(git_dir / "gitdir"):
        tree = (git_dir / back).parent
    yield Part(common / "config")
    yield from _hooks(common / "hooks")
    yield from _includes(settings)
    if "extensions.worktreeconfig" in values:
        yield Part(git_dir / "config.worktree")
    if hooks := values.get("core.hookspath"):
        yield from _hooks((tree or git_dir) / _expand(hooks))
    if tree:
        yield from _of_work_tree(tree, git, seen)
        yield from _of_submodules(tree, git, seen)
    for other in (common, *common.glob("worktrees/*"), *_module_dirs(git_dir / "modules")):
        yield from _of_git_dir(other, None, git, seen)


def _of_submodules(tree: Path, git: Git, seen: set[Path]) -> Iterator[Part]:
    """Those that keep their git directory in their own work tree are not under `modules`."""
    for line in _text(tree / ".gitmodules").splitlines():
        key, _, value = line.partition("=")
        if key.strip() == "path":
            yield from _of_work_tree(tree / value.strip().strip('"'), git, seen)


def _module_dirs(modules: Path) -> Iterator[Path]:
    for directory, children, files in modules.walk():
        if "HEAD" in files:
            children.clear()
            yield directory


def _hooks(directory: Path) -> Iterator[Part]:
    yield Part(directory, None)
    # Any of them may be a link into the work tree.
    yield from (Part(hook) for hook in directory.glob("*") if exists(hook) and hook.suffix != ".sample")


def _includes(settings: list[Setting]) -> Iterator[Part]:
    for file, key, value in settings:
        if value and key.startswith(("include.", "includeif.")) and key.endswith(".path"):
            yield Part(file.parent / _expand(value))


def _expand(value: str) -> str:
    return os.path.expanduser(value)  # noqa: PTH111 (Path's raises for an unknown user)


def _text(path: Path) -> str:
    if not (os.access(path, os.R_OK) and path.is_file()):
        return ""
    with path.open("rb") as file:
        return os.fsdecode(file.read(1 << 20)).replace("\0", "")


def _line(path: Path) -> str:
    return _text(path).rstrip("\r\n")


def _hold(part: Part, cleanup: ExitStack) -> None:
    """See that the part exists until `cleanup`: removing it would lift the protection in every sandbox."""
    try:
        while not _try_to_hold(part, cleanup):
            pass
    except OSError as error:
        # What the user cannot create, the sandbox cannot, unless it may change the directory's mode.
        nearest = next(filter(exists, part.path.parents))
        if nearest.stat().st_uid == os.getuid() and not os.statvfs(nearest).f_flag & os.ST_RDONLY:
            raise StartError(f"cannot protect {part.path} from the sandbox: {error.strerror}.") from None


def _try_to_hold(part: Part, cleanup: ExitStack) -> bool:
    if not exists(part.path):
        _make(part)
    with suppress(FileNotFoundError):
        if part.path.stat().st_mtime != _STAND_IN_MTIME:
            return True
        lock = os.open(part.path, os.O_RDONLY | os.O_NONBLOCK)
        cleanup.callback(_release, part, lock)
        fcntl.flock(lock, fcntl.LOCK_SH)
        return os.fstat(lock).st_nlink > 0
    return False


def _make(part: Part) -> None:
    part.path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        if part.stand_in is None:
            part.path.mkdir()
        else:
            with part.path.open("xb") as file:
                file.write(part.stand_in)
        os.utime(part.path, (_STAND_IN_MTIME, _STAND_IN_MTIME))


def _release(part: Part, lock: int) -> None:
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(now := part.path.lstat(), os.fstat(lock)) and now.st_mtime == _STAND_IN_MTIME:
            if part.stand_in is None:
                part.path.rmdir()
            elif now.st_size == len(part.stand_in):
                part.path.unlink()
    os.close(lock)
