"""The files made for one container. They lie in the state directory, where no sandbox can swap them."""

import fcntl
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

from exitgate.errors import StartError
from exitgate.state import State


class Scratch:
    def __init__(self, state: State, cleanup: ExitStack) -> None:
        runs = state.directory / "runs"
        try:
            with state.locked():
                runs.mkdir(mode=0o700, exist_ok=True)
                for other in runs.iterdir():
                    _remove_if_left_behind(other)
                self.directory = Path(tempfile.mkdtemp(dir=runs))
                cleanup.callback(os.close, held := os.open(self.directory, os.O_RDONLY))
                fcntl.flock(held, fcntl.LOCK_EX)
        except OSError as error:
            raise StartError(f"cannot write to {runs}: {error.strerror}. Name another --state.") from None
        cleanup.callback(shutil.rmtree, self.directory, ignore_errors=True)
        self._numbers = count()

    def file(self, content: bytes, mode: int = 0o644) -> Path:
        (path := self.directory / str(next(self._numbers))).write_bytes(content)
        path.chmod(mode)
        return path

    def empty_directory(self) -> Path:
        (path := self.directory / str(next(self._numbers))).mkdir()
        return path


def _remove_if_left_behind(directory: Path) -> None:
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(directory)
