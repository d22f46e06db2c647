"""Keeps what is the gate's from the command: its files are frozen or hidden in whatever is mounted."""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from exitgate.audit.rotated import held_in_place, rotated_files
from exitgate.errors import StartError, UserError
from exitgate.sandbox import system
from exitgate.sandbox.environment import SecretIn
from exitgate.sandbox.layout import Access, Layout
from exitgate.sandbox.paths import (
    exists,
    host_program,
    other_names,
    users_home,
    walk,
)
from exitgate.sandbox.repository import Git, protect_repositories
from exitgate.sandbox.settings import settings_files
from exitgate.sandbox.wishes import Wishes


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


def protect(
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
    return settings_files(git_settings, users_home(), guarded.secret_in, ignored, guarded.git_logins)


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
