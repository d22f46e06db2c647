"""From what the user asks for, and what the gate must keep from the command, to the sandbox's files."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from exitgate.errors import StartError, UserError
from exitgate.sandbox import programs, system
from exitgate.sandbox.layout import Access, Layout
from exitgate.sandbox.paths import (
    exists,
    holds_home,
    search_path,
    trace,
    users_home,
    working_directory,
)
from exitgate.sandbox.protect import Guarded, protect
from exitgate.sandbox.settings import NPMRC, settings_for_image
from exitgate.sandbox.trust import trust_files
from exitgate.sandbox.wishes import Wishes

_NEVER_MOUNTED = ("/", "/proc", "/dev", "/run", "/etc")
_OTHER_HOME = Path("/home/sandbox")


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
    home = _mount_wishes(layout, wishes, users_home())
    _follow_shells_spelling(layout)
    path = path or os.pathsep.join(map(str, [programs.OWN_BIN, *search_path()]))
    installed = programs.Programs(layout)
    installed.show_toolchains()
    installed.show_command(wishes.command[0], path)
    own_code = installed.show_exitgate()

    settings = protect(layout, wishes, guarded, own_code, cleanup)
    trust = trust_files(guarded.ca, installed.prefixes, guarded.state)
    for file, content in (system.made_up_files(home) | settings | trust).items():
        layout.put(file, content)
    variables = {"PATH": path, "HOME": str(home)}
    if settings[NPMRC]:
        variables["NPM_CONFIG_GLOBALCONFIG"] = str(NPMRC)
    return layout, variables | (installed.variables if home != users_home() else {})


def _plan_container(wishes: Wishes, guarded: Guarded, cleanup: ExitStack) -> tuple[Layout, dict[str, str]]:
    """The image brings the system, and keeps its own settings where the user has none."""
    layout = Layout(_workdir())
    home = _mount_wishes(layout, wishes, _OTHER_HOME)
    own_code = programs.Programs(Layout(layout.workdir)).show_exitgate()
    files, variables = settings_for_image(protect(layout, wishes, guarded, own_code, cleanup))
    layout.files |= files
    return layout, {"HOME": str(home), "USER": "sandbox", **variables}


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
