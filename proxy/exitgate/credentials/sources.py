"""Reading a secret's value.

A value is one line of UTF-8 text with no control character: masking relies on that, and so does putting
it into a header. No message made here quotes any part of one.
"""

import codecs
import os
import re
import stat
from pathlib import Path

from exitgate.policy.secrets import EnvSource, FileSource, Source

MIN_BYTES = 8
MAX_BYTES = 8192
_MAX_FILE_BYTES = 2 * MAX_BYTES
_TOO_LONG = f"is longer than {MAX_BYTES} bytes"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Secret:
    """A value that does not show when it is printed, logged or in a traceback."""

    __slots__ = ("_value",)

    def __init__(self, value: bytes) -> None:
        self._value = value

    def reveal(self) -> bytes:
        return self._value

    def __repr__(self) -> str:
        return "Secret(hidden)"


class Unusable(Exception):
    """The message completes a sentence whose subject is the source."""


def describe(source: Source) -> str:
    match source:
        case EnvSource(variable):
            return f"the variable {variable}"
        case FileSource(path):
            return f"the file {path}"


def read(source: Source) -> Secret:
    match source:
        case EnvSource(variable):
            if variable not in os.environ:
                raise Unusable("is not set")
            return _clean(os.fsencode(os.environ[variable]))
        case FileSource(path):
            return _clean(_read_file(path))


def _read_file(path: Path) -> bytes:
    try:
        # Without O_NONBLOCK, opening a pipe would stop the whole gate.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Unusable("is not a regular file")
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Unusable(f"cannot be read ({error.strerror})") from None
    if len(content) > _MAX_FILE_BYTES:
        raise Unusable(_TOO_LONG)
    return content


def _clean(content: bytes) -> Secret:
    value = content.removeprefix(codecs.BOM_UTF8).strip()
    text = value.decode(errors="replace")
    if not value:
        raise Unusable("is empty")
    if len(value) > MAX_BYTES:
        raise Unusable(_TOO_LONG)
    if text.encode() != value:
        raise Unusable("is not UTF-8 text")
    if "\n" in text or "\r" in text:
        raise Unusable("has a line break inside it, and a secret is one line")
    if _CONTROL.search(text):
        raise Unusable("has a control character inside it")
    if len(value) < MIN_BYTES:
        raise Unusable(f"is shorter than {MIN_BYTES} bytes, so masking it would damage ordinary responses")
    return Secret(value)
