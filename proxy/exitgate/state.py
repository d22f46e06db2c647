"""The state directory: the CA, the placeholder key, the seal key and, by default, the audit log.

A file in it is whole or absent: it is written under another name and then renamed, with the directory
locked. Nothing is written when what is asked for is already there, so a filled directory may be read-only.
"""

import fcntl
import hmac
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from exitgate.errors import StartError
from exitgate.terminal import warn

VERSION = 1
AUDIT_NAME = "audit.jsonl"
_KEY_BYTES = 32


def default_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "exitgate"


@dataclass(frozen=True, slots=True)
class State:
    directory: Path

    @classmethod
    def open(cls, directory: Path) -> Self:
        state = cls(Path(os.path.realpath(directory)))
        try:
            state.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not _mounted_read_only(state.directory):
                state._make_private()
        except FileExistsError:
            raise StartError(f"the state directory {directory} is not a directory") from None
        except OSError as error:
            raise StartError(
                f"cannot use the state directory {directory}: {error.strerror}. Name another with --state."
            ) from None
        state._check_version()
        return state

    @property
    def audit_path(self) -> Path:
        return self.directory / AUDIT_NAME

    @property
    def ca_path(self) -> Path:
        """The CA's public certificate, or two during a rotation. Never a key."""
        return self.directory / "ca.pem"

    @property
    def ca_key_path(self) -> Path:
        return self.directory / "ca.key"

    @property
    def placeholder_key_path(self) -> Path:
        return self.directory / "placeholder.key"

    @property
    def seal_public_path(self) -> Path:
        return self.directory / "seal.pub"

    @property
    def store_path(self) -> Path:
        """Jobs and budgets. It is made on first need."""
        return self.directory / "jobs.db"

    @property
    def history(self) -> Path:
        """What coding agents keep for each project."""
        return self.directory / "history"

    @property
    def writable(self) -> bool:
        return os.access(self.directory, os.W_OK)

    @property
    def _version_path(self) -> Path:
        return self.directory / "version"

    def placeholder_key(self) -> bytes:
        path = self.placeholder_key_path
        key = self._read_or_make(path, os.urandom(_KEY_BYTES))
        if len(key) != _KEY_BYTES:
            raise StartError(
                f"{path} is damaged: it holds {len(key)} bytes, not {_KEY_BYTES}. "
                "Restore it, or delete it to get a new key, which changes every placeholder."
            )
        return key

    def seal_key(self) -> bytes:
        """The private key that signs the audit log."""
        if not self.writable and (key := self.existing_seal_key()):
            return key
        return self._sound_seal_key(self._read_or_make(self.directory / "seal.key", os.urandom(_KEY_BYTES)))

    def existing_seal_key(self) -> bytes | None:
        """Where there is no seal.key, one derives from the placeholder key, the same for every replica."""
        if (key := self.read(self.directory / "seal.key")) is not None:
            return self._sound_seal_key(key)
        other = self.read(self.placeholder_key_path)
        return hmac.digest(other, b"\0audit seal key", "sha256") if other else None

    def _sound_seal_key(self, key: bytes) -> bytes:
        if len(key) != _KEY_BYTES:
            raise StartError(
                f"{self.directory / 'seal.key'} is damaged: it holds {len(key)} bytes, not {_KEY_BYTES}. "
                "Restore it, or delete it to get a new key, and give reviewers the new seal.pub."
            )
        return key

    def read(self, path: Path) -> bytes | None:
        """The file's bytes, or None if it has not been made."""
        try:
            # Such a file may have been planted while the directory was open to others.
            if _foreign(path.lstat()) and not _mounted_read_only(path):
                raise StartError(f"{path} belongs to another user. If you trust it, take it over with chown.")
            return path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StartError(f"cannot read {path}: {error.strerror}") from None

    def write(self, path: Path, content: bytes, mode: int = 0o600, *, group: int | None = None) -> None:
        """Call with the directory locked. With `group`, the file gets that, and `mode` whatever the umask."""
        draft = path.with_name(f".{path.name}.new")
        try:
            draft.unlink(missing_ok=True)
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                if group is not None:
                    with suppress(PermissionError):
                        os.fchown(file.fileno(), -1, group)
                        os.fchmod(file.fileno(), mode)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            raise StartError(
                f"cannot make {path}: {error.strerror}. "
                "Supply the file, or name a writable directory with --state."
            ) from None

    def rewrite(self, path: Path, content: bytes, mode: int = 0o600) -> None:
        """Like `write`, but the file's readers keep their access, and it is on disk before the next write."""
        try:
            old = path.stat()
        except FileNotFoundError:
            self.write(path, content, mode)
        else:
            self.write(path, content, old.st_mode & (mode | stat.S_IRGRP), group=old.st_gid)
        descriptor = os.open(self.directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. The kernel lifts the lock if its holder dies."""
        try:
            descriptor = os.open(self.directory, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise StartError(f"cannot lock {self.directory}: {error.strerror}") from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _read_or_make(self, path: Path, content: bytes) -> bytes:
        if (found := self.read(path)) is not None:
            return found
        with self.locked():
            if (found := self.read(path)) is not None:
                return found
            self.write(path, content)
        return content

    def _check_version(self) -> None:
        path, current = self._version_path, b"%d\n" % VERSION
        found = (self._read_or_make(path, current) if self.writable else self.read(path) or current).strip()
        if not found.isdigit() or len(found) > 9:
            raise StartError(f"{path} holds no version number. Is {self.directory} a state directory?")
        if int(found) > VERSION:
            raise StartError(
                f"{self.directory} was made by a newer exitgate (format {int(found)}; this one reads "
                f"{VERSION}). Upgrade exitgate, or name another directory with --state."
            )

    def _make_private(self) -> None:
        status = self.directory.stat()
        open_to_others = bool(status.st_mode & 0o022)
        # A directory with another purpose, such as /tmp, must keep its mode.
        ours = status.st_uid == os.geteuid() and not status.st_mode & stat.S_ISVTX
        if ours and (self._is_new() or (open_to_others and self._version_path.exists())):
            self.directory.chmod(0o700)
            if open_to_others:
                warn(f"others could write to {self.directory}; it is now 0700")
        elif open_to_others or _foreign(status):
            raise StartError(
                f"other users can write to the state directory {self.directory}, and so could replace its "
                f"keys. Make it yours with mode 0700, or use --state {self.directory / 'exitgate'}"
            )

    def _is_new(self) -> bool:
        return all(path.name == ".version.new" for path in self.directory.iterdir())


def _foreign(status: os.stat_result) -> bool:
    return status.st_uid not in (0, os.geteuid())


def _mounted_read_only(path: Path) -> bool:
    """Kubernetes mounts a Secret read-only but with mode 1777, so there the mode says nothing."""
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)
