"""From what the user asks for, and what the gate must keep from the command, to the sandbox's files."""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from exitgate.audit.rotated import held_in_place, rotated_files
from exitgate.errors import StartError, UserError
from exitgate.sandbox import programs, system
from exitgate.sandbox.environment import SecretIn
from exitgate.sandbox.layout import Access, Layout
from exitgate.sandbox.paths import (
    exists,
    holds_home,
    host_program,
    other_names,
    search_path,
    trace,
    walk,
    working_directory,
)
from exitgate.sandbox.repository import Git, protect_repositories
from exitgate.sandbox.settings import NPMRC, settings_files, settings_for_image
from exitgate.sandbox.trust import trust_files

_NEVER_MOUNTED = ("/", "/proc", "/dev", "/run", "/etc")
_OTHER_HOME = Path("/home/sandbox")


@dataclass(frozen=True, slots=True)
class Wishes:
    command: Sequence[str]
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    hide: Sequence[Path] = ()
    home: Path | None = None
    image: str | None = None
    """With one, the sandbox is a container of that image."""
    relay_image: str | None = None


@dataclass(frozen=True, slots=True)
class Guarded:
    """What belongs to the gate."""

    ca: bytes
    state: Path
    audit: Path
    secret_files: Sequence[Path] = ()
    policy_files: Sequence[Path] = ()
    secret_in: SecretIn = lambda _: None
    git_logins: str = ""


def plan(
    wishes: Wishes, path: str | None, guarded: Guarded, cleanup: ExitStack
) -> tuple[Layout, dict[str, str]]:
    """The layout, and the variables that go with it.

    `path` is the command's PATH, if not the user's. `cleanup` must outlast the sandbox.
    """
    if wishes.image is not None:
        return _plan_container(wishes, guarded, cleanup)
    layout = Layout(_workdir())
    system.show_system(layout)
    home = _mount_wishes(layout, wishes, _users_home())
    _follow_shells_spelling(layout)
    path = path or os.pathsep.join(map(str, [programs.OWN_BIN, *search_path()]))
    installed = programs.Programs(layout)
    installed.show_toolchains()
    installed.show_command(wishes.command[0], path)
    own_code = installed.show_exitgate()

    settings = _protect(layout, wishes, guarded, own_code, cleanup)
    trust = trust_files(guarded.ca, installed.prefixes, guarded.state)
    for file, content in (system.made_up_files(home) | settings | trust).items():
        layout.put(file, content)
    variables = {"PATH": path, "HOME": str(home)}
    if settings[NPMRC]:
        variables["NPM_CONFIG_GLOBALCONFIG"] = str(NPMRC)
    return layout, variables | (installed.variables if home != _users_home() else {})


def _plan_container(wishes: Wishes, guarded: Guarded, cleanup: ExitStack) -> tuple[Layout, dict[str, str]]:
    """The image brings the system, and keeps its own settings where the user has none."""
    layout = Layout(_workdir())
    home = _mount_wishes(layout, wishes, _OTHER_HOME)
    own_code = programs.Programs(Layout(layout.workdir)).show_exitgate()
    files, variables = settings_for_image(_protect(layout, wishes, guarded, own_code, cleanup))
    layout.files |= files
    return layout, {"HOME": str(home), "USER": "sandbox", **variables}


def _protect(
    layout: Layout, wishes: Wishes, guarded: Guarded, own_code: Sequence[Path], cleanup: ExitStack
) -> dict[Path, bytes]:
    """Narrows the layout to keep what is the gate's. Gives the tools' settings that go with it."""
    git = Git(host_program("git", layout.writable))
    named = [place.resolve() for place in wishes.write]
    git_parts = protect_repositories(layout, git, named, cleanup)
    _freeze(layout, [*guarded.policy_files, *git_parts], own_code, named)
    hidden = [guarded.state, guarded.audit, *guarded.secret_files, *wishes.hide]
    _hide(layout, [*hidden, *_rotated_logs(layout, guarded, cleanup)], guarded.state)
    layout.guard([*guarded.policy_files, *own_code], hidden)
    _check_streams(guarded)

    git_settings = {setting.key: setting.value for setting in git.settings()}
    ignored = _hidden_in_workdir(layout)
    return settings_files(git_settings, _users_home(), guarded.secret_in, ignored, guarded.git_logins)


def _workdir() -> Path:
    workdir = working_directory()
    if holds_home(workdir) or _is_reserved(workdir):
        raise StartError(
            f"will not run in {workdir}: the command may change all of its working directory, so that cannot "
            "be your home, a directory above it, or the system's own. Change to a project's directory."
        )
    return workdir


def _follow_shells_spelling(layout: Layout) -> None:
    """So that "$PWD/file" means the same inside, where the user came by way of a symbolic link."""
    spelled = Path(os.environ.get("PWD", ""))
    if exists(spelled) and (way := trace(spelled)).real == layout.workdir:
        for link, target in way.links.items():
            if not link.is_relative_to("/proc") and not link.is_relative_to("/dev"):
                layout.link(link, target)


def _is_reserved(real: Path) -> bool:
    return str(real) in _NEVER_MOUNTED or real.is_relative_to("/proc")


def _users_home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 (Path's raises for a user without an account)


def _mount_wishes(layout: Layout, wishes: Wishes, home: Path) -> Path:
    """Gives the sandbox's home, which is `home` if it can be."""
    wanted = {layout.workdir: Access.WRITE}
    if wishes.home:
        home = _kept_home(wishes.home)
        wanted[wishes.home] = Access.WRITE
    else:
        if _is_reserved(real := home.resolve()) or layout.visible(real):
            home = _OTHER_HOME
        layout.mount(home, Access.PRIVATE)
    wanted |= dict.fromkeys(wishes.write, Access.WRITE) | dict.fromkeys(wishes.read, Access.READ)
    for path in sorted(wanted, key=lambda path: len(path.resolve().parts)):
        if _is_reserved(path.resolve()):
            raise UserError(f"{path} cannot be mounted, since the sandbox has its own. Name a part of it.")
        layout.mount(path, wanted[path])
    for path in wanted:
        _refuse_planted_link(
            layout, path, [root.resolve() for root in wanted if wanted[root] is Access.WRITE]
        )
    for path in wishes.read:
        layout.pin(path)
    return home


def _kept_home(directory: Path) -> Path:
    if holds_home(real := directory.resolve()):
        raise UserError(
            f"--home {directory} is your own home, or above it. Name a directory for the purpose."
        )
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StartError(f"cannot make --home {directory}: {error.strerror}.") from None
    return real


def _refuse_planted_link(layout: Layout, path: Path, writable: Sequence[Path]) -> None:
    way = trace(path)
    for link in filter(layout.writable, way.links):
        if not any(link.is_relative_to(root) and way.real.is_relative_to(root) for root in writable):
            raise UserError(
                f"{path} leads to {way.real} by a symbolic link that a sandbox could have made. "
                "If that is the place you mean, name it directly."
            )


def _freeze(layout: Layout, files: Sequence[Path], own_code: Iterable[Path], named: Sequence[Path]) -> None:
    for path in [*own_code, *files, *other_names(files, layout.roots(Access.WRITE))]:
        layout.freeze(path)
    for path in named:
        if not layout.writable(path):
            raise UserError(
                f"--rw {path} cannot be granted: it is also named by --ro, or is part of the policy, "
                "of exitgate's installation or of git's hooks."
            )


def _rotated_logs(layout: Layout, guarded: Guarded, cleanup: ExitStack) -> list[Path]:
    """Where the command sees the log's directory, no gate may rotate it: the next file would lie open."""
    log = guarded.audit.resolve()
    if not log.is_file() or log.is_relative_to(guarded.state.resolve()):
        return []
    if layout.visible(log.parent):
        try:
            cleanup.enter_context(held_in_place(log))
        except OSError as error:
            raise StartError(f"cannot lock the audit log {guarded.audit}: {error.strerror}.") from None
    return rotated_files(log)


def _hide(layout: Layout, hidden: Sequence[Path], state: Path) -> None:
    files = [*hidden, *map(Path, walk(state))]
    # Not /usr and its like, which are too large to search.
    searched = [*layout.roots(Access.WRITE), *(r for r in layout.roots(Access.READ) if r.parent.name)]
    for path in [*hidden, *other_names(files, searched), *system.root_only()]:
        layout.hide(path)


def _hidden_in_workdir(layout: Layout) -> list[Path]:
    hidden = layout.roots(Access.HIDDEN)
    return [path.relative_to(layout.workdir) for path in hidden if path.is_relative_to(layout.workdir)]


def _check_streams(guarded: Guarded) -> None:
    """A descriptor leads past every mount: /proc/self/fd opens its file anew."""
    files = [*guarded.secret_files, *guarded.policy_files, *map(Path, walk(guarded.state))]
    for stream in map(os.fstat, range(3)):
        for path in filter(exists, [guarded.audit, *(files if stat.S_ISREG(stream.st_mode) else ())]):
            if os.path.samestat(stream, path.stat()) and path.resolve() != Path(os.devnull):
                raise UserError(
                    f"{path} is the gate's, so it cannot be the command's input or output as well."
                )
