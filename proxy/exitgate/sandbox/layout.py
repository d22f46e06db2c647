"""What the sandbox sees of the file system, as data for a back end to build.

Everything appears at its real path, and the deepest entry above a path decides what it is. `freeze`, `hide`
and `put` never make more of the host visible, and come after every `show`, whose effect they narrow.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from exitgate.errors import StartError
from exitgate.sandbox.paths import exists, trace


class Access(Enum):
    READ = auto()
    WRITE = auto()
    PRIVATE = auto()
    """An empty, writable directory that ends with the sandbox."""
    HIDDEN = auto()


@dataclass(slots=True)
class Layout:
    workdir: Path
    mounts: dict[Path, Access] = field(default_factory=dict)
    files: dict[Path, bytes] = field(default_factory=dict)
    _links: dict[Path, Path] = field(default_factory=dict)
    _ways: set[Path] = field(default_factory=set)
    _frozen_ways: set[Path] = field(default_factory=set)
    _hidden_ways: set[Path] = field(default_factory=set)

    def access(self, real: Path) -> Access | None:
        # By strings, since making each parent a Path would be a tenth of the start-up time.
        inside = f"{real}/"
        above = [path for path in self.mounts if inside.startswith(f"{path}/")]
        return self.mounts[max(above, key=lambda path: len(str(path)))] if above else None

    def visible(self, real: Path) -> bool:
        return self.access(real) in (Access.READ, Access.WRITE)

    def writable(self, real: Path) -> bool:
        return self.access(real) is Access.WRITE

    def roots(self, access: Access) -> list[Path]:
        return [path for path, its in self.mounts.items() if its is access]

    @property
    def links(self) -> dict[Path, Path]:
        """The symbolic links to make, because no mount brings them along."""
        made_up = (None, Access.PRIVATE)
        return {link: target for link, target in self._links.items() if self.access(link) in made_up}

    @property
    def pins(self) -> list[Path]:
        """Entries of writable directories that must be neither renamed nor removed."""
        return sorted(step for step in self._ways - self.mounts.keys() if self.writable(step))

    @property
    def covers(self) -> list[Path]:
        """The mounts without which the command could read or change more."""
        hidden = [path for path in self.roots(Access.HIDDEN) if self.visible(path.parent)]
        return hidden + [path for path in self.roots(Access.READ) if self.writable(path.parent)]

    @property
    def vital(self) -> list[Path]:
        """Entries whose replacement by the host would put something guarded within the command's reach."""
        frozen = {step for step in self._frozen_ways if self.writable(step.parent)}
        return sorted(frozen | {step for step in self._hidden_ways if self.visible(step.parent)})

    def guard(self, frozen: Iterable[Path], hidden: Iterable[Path]) -> None:
        """The sandbox must not outlive the protection of these."""
        self._frozen_ways.update(step for path in frozen for step in trace(path).steps)
        self._hidden_ways.update(step for path in hidden for step in trace(path).steps)

    def link(self, path: Path, target: Path) -> None:
        self._links[path] = target

    def follow(self, path: Path) -> Path:
        """The real path, to which `path` now leads on the inside too."""
        way = trace(path)
        self._links |= way.links
        return way.real

    def mount(self, path: Path, access: Access) -> None:
        real = self.follow(path)
        # A needless mount point would make renames fail.
        if access is Access.PRIVATE or self.access(real) is not access:
            self.mounts[real] = access

    def show(self, path: Path) -> None:
        """Make `path` readable if it exists, and leave it writable if it is."""
        if exists(path) and not self.visible(real := self.follow(path)):
            self.mounts[real] = Access.READ

    def freeze(self, path: Path) -> None:
        """It can be neither changed nor swapped."""
        real = self.pin(path)
        below = [root for root in self.roots(Access.WRITE) if root.is_relative_to(real)]
        self.mounts |= dict.fromkeys([real, *below] if self.writable(real) else below, Access.READ)

    def hide(self, path: Path) -> None:
        """It can be neither read nor moved to where a later sandbox would see it."""
        real = self.pin(path)
        if self.workdir.is_relative_to(real):
            raise StartError(f"{path} must be hidden from the sandbox, but holds the working directory.")
        self.mounts = {mount: access for mount, access in self.mounts.items() if real not in mount.parents}
        if self.visible(real):
            self.mounts[real] = Access.HIDDEN

    def put(self, path: Path, content: bytes) -> None:
        """A read-only file of our own making. Among the host's files it only covers one that is there."""
        real = self.follow(path)
        access = self.access(real)
        if access in (None, Access.PRIVATE) or (access is Access.READ and exists(real)):
            self.files[real] = content

    def pin(self, path: Path) -> Path:
        """The real path, to which `path` will still lead when the sandbox is done."""
        way = trace(path)
        self._ways.update(way.steps)
        return way.real
