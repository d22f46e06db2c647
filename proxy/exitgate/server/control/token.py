"""The control listener's token. Its file is read for each request, so that it can be changed at any time."""

import hashlib
import hmac
from contextlib import suppress
from pathlib import Path

from exitgate.credentials import sources
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.sources import SourceError
from exitgate.errors import StartError
from exitgate.policy.secrets import FileSource, whole
from exitgate.terminal import escape_terminal, warn

MIN_BYTES = 16
_NAME = "control:token"


class ControlToken:
    def __init__(self, file: Path, keyring: Keyring) -> None:
        """Raises StartError unless the file has a sound token."""
        self._file = file
        self._last_seen: tuple[Keyring, bytes] | None = None
        self._complaint = ""
        try:
            self._read(keyring)
        except SourceError as problem:
            raise StartError(self._describe(problem)) from None

    def accepts(self, given: bytes, keyring: Keyring) -> bool:
        """Nothing is accepted while the file has no sound token. Standard error gets the cause, once."""
        try:
            token = self._read(keyring)
        except SourceError as problem:
            if self._complaint != str(problem):
                warn(f"the control listener refuses everybody. {self._describe(problem)}")
            self._complaint = str(problem)
            return False
        self._complaint = ""
        return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(token).digest())

    def _read(self, keyring: Keyring) -> bytes:
        token = sources.trim(sources.read_file(self._file))
        if len(token) < MIN_BYTES:
            raise SourceError(f"is shorter than {MIN_BYTES} bytes" if token else "is empty")
        secret = sources.value(token, None)
        # Whoever may use a secret or a client's token must not get the say over jobs and approvals with it.
        # But a team must not be able to shut this listener, by making its token's file a link to this one.
        if {name for _, _, name in keyring.find_all(token)} - {_NAME, *keyring.team_tokens}:
            raise SourceError("holds a client's token or a secret of the policy")
        if (keyring, token) != self._last_seen:
            if self._is_read_by(keyring):
                raise SourceError("is also the file of a client's token or of a secret")
            keyring.redact_also(_NAME, secret)
            self._last_seen = keyring, token
        return token

    def _is_read_by(self, keyring: Keyring) -> bool:
        for source in (
            whole(spec.source) for name, spec in keyring.specs.items() if name not in keyring.team_tokens
        ):
            with suppress(OSError):
                if isinstance(source, FileSource) and source.path.samefile(self._file):
                    return True
        return False

    def _describe(self, problem: SourceError) -> str:
        return (
            f"The --control-token-file {escape_terminal(str(self._file))} {problem}. "
            "Give it a token of its own, such as `openssl rand -hex 32` prints."
        )
