"""Whether the paths that the sandbox's mounts protect still name the files that they did at its start.

A mount belongs to a file, not to its name. When the host renames another file over it, or moves it or a
directory above it aside, whatever takes the name is unprotected. Mounting that too would not help: the
command may have opened it by then.
"""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from exitgate.sandbox.init import identity
from exitgate.sandbox.layout import Layout
from exitgate.sandbox.paths import trace

_HOLD = getattr(os, "O_PATH", os.O_NONBLOCK)  # macOS has no O_PATH.


class Watch:
    def __init__(self, layout: Layout, cleanup: ExitStack) -> None:
        self._layout = layout
        self._held: dict[Path, os.stat_result] = {}
        for path in sorted({*layout.vital, *layout.covers}):
            with suppress(OSError):
                # Kept open, so that no new file gets the same inode number.
                cleanup.callback(os.close, descriptor := os.open(path, _HOLD | os.O_NOFOLLOW))
                self._held[path] = os.fstat(descriptor)

    def replaced(self) -> list[Path]:
        """Of a directory and what is in it, the directory alone."""
        lost = [path for path in self._held if not self._intact(path)]
        return [path for path in lost if not any(parent in lost for parent in path.parents)]

    def breached(self) -> bool:
        return any(not self._intact(path) for path in self._layout.vital if path in self._held)

    def vouches_for(self, files: Iterable[Path]) -> bool:
        """Whether the command can have had no say in what these files held. Ask after reading them."""
        return not self.breached() and all(map(self._out_of_reach, files))

    def _intact(self, path: Path) -> bool:
        held = self._held.get(path)
        return held is not None and identity(str(path)) == (held.st_dev, held.st_ino)

    def _out_of_reach(self, file: Path) -> bool:
        way = trace(file)
        exposed = [step for step in way.steps if self._layout.writable(step.parent)]
        return not self._layout.writable(way.real) and all(map(self._intact, exposed))
