"""The files that a policy is made of. Only regular files are read, and only up to one bound for them all."""

import hashlib
import os
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from exitgate.policy.loader.problems import FilePosition, Problems, SourceFile

MAX_BYTES = 10 * 1024 * 1024
MAX_FILES = 10_000
TEXT_LABEL = "<policy>"
"""Stands for the file's name in messages about a policy that has no file."""

type Role = Literal["alone", "team", "ceiling"]
"""With `--within`, a team's policy and its ceiling are each loaded by themselves, and then joined."""


@dataclass(frozen=True, slots=True)
class PolicyText:
    """A policy that is in no file. It can be pickled, so that another process can load the same policy."""

    data: bytes = field(repr=False)
    """YAML, as a policy file would hold it."""
    directory: Path
    """Where its relative paths start."""


class PolicyFiles:
    def __init__(self, problems: Problems) -> None:
        self.named: dict[Path, None] = {}
        """Every file that was asked for, even if it could not be read."""
        self.digest = hashlib.sha256()
        self.roots: dict[Path | None, frozenset[bytes]] = {}
        """The certificates of each CA file, in DER."""
        self._problems = problems
        self._bytes = 0
        self._known: dict[tuple[int, int], SourceFile] = {}
        self._ca_files: dict[Path, Path] = {}

    def read(self, path: Path, label: str, asked_at: FilePosition | None) -> SourceFile | None:
        """One file gives the same object under any name. None if a problem was reported."""
        self.named[path] = None
        try:
            return self._read(path, label, asked_at or label)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            self._problems.add(asked_at or label, f"cannot read {label[:300] if asked_at else 'it'}: {cause}")
            return None

    def read_main(self, source: Path | PolicyText) -> SourceFile | None:
        """The policy itself, as opposed to a file that it names."""
        if isinstance(source, PolicyText):
            self._count(source.data, TEXT_LABEL)
            return SourceFile(source.directory.absolute() / TEXT_LABEL, TEXT_LABEL, source.data)
        return self.read(expand(source).absolute(), str(source), None)

    def ca_file(self, text: str, position: FilePosition) -> Path:
        """One file gives the same path under any name, so that routes compare rightly."""
        path = beside(position, text)
        if path not in self._ca_files:
            source = self.read(path, text, position)
            self._ca_files[path] = source.path if source else path
            try:
                if source:
                    self.roots[source.path] = read_roots(source.data)
            except ValueError as error:
                self._problems.add(position, str(error))
        return self._ca_files[path]

    def _read(self, path: Path, label: str, where: FilePosition | str) -> SourceFile:
        # Looked at before it is opened, since opening a device or a FIFO can block or have effects.
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("it is not a regular file")
        identity = (status.st_dev, status.st_ino)
        if identity not in self._known:
            with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
                data = file.read(MAX_BYTES + 1) or b""
            self._count(data, where)
            self._known[identity] = SourceFile(path, label, data)
        return self._known[identity]

    def _count(self, data: bytes, where: FilePosition | str) -> None:
        """Adds one file to the policy's size and hash."""
        self._bytes += len(data)
        if self._bytes > MAX_BYTES:
            self._problems.stop(where, "the policy is over 10 MB, with its includes and CA files")
        if len(self._known) == MAX_FILES:
            self._problems.stop(where, f"the policy is made of over {MAX_FILES:,} files")
        self.digest.update(b"%d:%b" % (len(data), data))


def beside(position: FilePosition, text: str) -> Path:
    """A path written in a policy file. `..` stays, because after a symlink it cannot be cancelled out."""
    return position.source.path.parent / expand(text)


def with_variable(text: str, variables: Mapping[str, str] = os.environ) -> str:
    """A path that starts with `${VARIABLE:-USUAL}`, for a program whose directory a variable can move."""
    return re.sub(
        r"\A\$\{(\w+):-([^}]*)\}", lambda found: _absolute(variables.get(found[1])) or found[2], text
    )


def _absolute(path: str | None) -> str | None:
    return path if path and path.startswith("/") else None


def expand(path: str | Path) -> Path:
    return Path(os.path.expanduser(str(path).replace("\0", "\\0")))  # noqa: PTH111 - Path's own can raise


_BEGIN = b"-----BEGIN CERTIFICATE-----"
# OpenSSL skips such a block, which is how people turn one off, and `cryptography` reads it.
_NOT_AT_LINE_START = re.compile(rb"(?<=[^\r\n])(?<!\xef\xbb\xbf)(?<!-----END CERTIFICATE-----)-----BEGIN ")


def read_roots(data: bytes) -> frozenset[bytes]:
    """The certificates in a CA file, in DER. A doubtful block raises ValueError, and is never skipped."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    found = _NOT_AT_LINE_START.search(data)
    if found:
        line = data.count(b"\n", 0, found.start()) + 1
        raise ValueError(f"line {line} of this file has text before BEGIN: remove that, or the whole block")
    if b"-----BEGIN TRUSTED CERTIFICATE" in data:
        raise ValueError("this file holds a TRUSTED CERTIFICATE: make it a plain one with `openssl x509`")
    try:
        certificates = x509.load_pem_x509_certificates(data)
    except (ValueError, x509.InvalidVersion):
        raise ValueError("this file holds no PEM certificate (BEGIN CERTIFICATE) that can be read") from None
    if len(certificates) < data.count(_BEGIN):
        raise ValueError("a certificate in this file is cut short")
    return frozenset(certificate.public_bytes(Encoding.DER) for certificate in certificates)
