"""One refresh of a login, under `capture`. docs/sources.md has the rules.

A refresh token may be good for one use. So it is read under the file's lock, the lock is held until the new
one is written, and a refresh that has been sent is seen through whatever becomes of its client.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from exitgate.credentials.keyring import Keyring
from exitgate.credentials.login.file import LoginFile, rfc3339, set_text, set_time
from exitgate.credentials.login.reply import MAX_REPLY_BYTES, TokenReply, error_reply, json_reply
from exitgate.credentials.login.request import MAX_REQUEST_BYTES, asking_for_json, check_refresh
from exitgate.credentials.sources import Secret, SourceError
from exitgate.gate.flow import Flow
from exitgate.gate.settings import Snapshot
from exitgate.http.fields import changed_names
from exitgate.http.messages import Response
from exitgate.limits import REFRESH_SECONDS, REFRESHES_AN_HOUR
from exitgate.policy.capture import Capture
from exitgate.policy.secrets import FileSource, SecretSpec, field_of, whole
from exitgate.reasons import Reason, Refusal
from exitgate.terminal import escape_terminal, warn

_POLL_SECONDS = 0.05
_HEARTBEAT_SECONDS = 3
_RIVAL_SECONDS = 1
"""How long the host's own copy gets to write the token that it obtained just before us."""
_RIVAL_EXPIRES_IN = 600
"""What the sandbox is told then. A wrong guess costs it one more refresh."""


class Refresh:
    max_reply_bytes = MAX_REPLY_BYTES

    def __init__(self, capture: Capture, snapshot: Snapshot, client: str | None) -> None:
        self.written: list[str] = []
        """The secrets that were written back."""
        self._capture = capture
        self._keyring = snapshot.keyring
        self._placeholders = snapshot.keyring.issued[client]
        specs = snapshot.policy.secrets
        self._specs = {
            field: specs[name] for field, name in capture.secrets.items() if name in self._placeholders
        }
        refresh = self._specs["refresh_token"]
        self._file = LoginFile(_path(refresh), _field(refresh), capture.lock)
        self._heartbeat: asyncio.TimerHandle | None = None

    @property
    def path(self) -> Path:
        return self._file.path

    async def check(self, flow: Flow) -> None:
        assert flow.request
        placeholder = self._placeholders[self._capture.refresh_token]
        body = await flow.body.read(MAX_REQUEST_BYTES)
        check_refresh(self._capture, placeholder, flow.request.headers.fields, body)

    def count(self, earlier: deque[float]) -> None:
        """`earlier` has the times of this client's refreshes of this login."""
        now = time.monotonic()
        while earlier and earlier[0] <= now - 3600:
            earlier.popleft()
        if len(earlier) >= REFRESHES_AN_HOUR:
            seconds = math.ceil(earlier[0] + 3600 - now)
            why = f"A login is refreshed at most {REFRESHES_AN_HOUR} times an hour. Try again in {seconds} s."
            raise Refusal(Reason.RATE_LIMITED, why, fields=[(b"Retry-After", b"%d" % seconds)])
        earlier.append(now)

    async def lock(self, may_replace: Callable[[Path], bool]) -> None:
        """Raises a `Refusal` unless the new tokens could be written. Call `unlock` in either case."""
        await self._keyring.values([self._capture.refresh_token])  # It asks whether the file may be touched.
        try:
            if not may_replace(self.path):
                raise SourceError("lies in a directory that the sandbox can see")
            if any(_path(spec) != self.path for spec in self._specs.values()):
                raise SourceError("does not hold all of the login's tokens")
            async with asyncio.timeout(1.5 * REFRESH_SECONDS):
                while not await self._try_lock():  # noqa: ASYNC110 (another process holds it)
                    await asyncio.sleep(_POLL_SECONDS)
            self._keep_lock()
            self._file.rehearse(partial(self._edit, {}, 0))
        except (OSError, SourceError) as error:
            why = f"{self._capture.refresh_token} was not refreshed, because its file {_cause(error)}."
            raise Refusal(Reason.SECRET_UNAVAILABLE, why) from None

    async def _try_lock(self) -> bool:
        locking = asyncio.get_running_loop().run_in_executor(None, self._file.try_lock)
        try:
            return await asyncio.shield(locking)
        except asyncio.CancelledError:  # The thread goes on, and may yet get the lock.
            locking.add_done_callback(lambda _: self.unlock())
            raise

    def _keep_lock(self) -> None:
        self._file.keep_lock()
        self._heartbeat = asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS, self._keep_lock)

    def unlock(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        self._file.unlock()

    def prepare(self, flow: Flow, values: Mapping[str, Secret]) -> tuple[str, ...]:
        """`values` were read under the lock. Gives the names of the headers that it replaced."""
        assert flow.request
        self._spent = values[self._capture.refresh_token]
        sent = flow.request.headers.fields
        flow.request.headers.fields = tuple(asking_for_json(sent))
        # Only names of our own may reach the log.
        known = ("accept", "accept-encoding", "range", "dpop", "idempotency-key")
        return tuple(name for name in changed_names(sent, flow.request.headers.fields) if name in known)

    async def complete(self, head: Response, body: bytes, in_force: Keyring) -> Response:
        """Writes the new tokens back, and gives the client's reply. `in_force` differs after a reload."""
        reply = TokenReply(head, body)
        tokens = reply.tokens(self._specs)
        for field, token in tokens.items():
            for keyring in {self._keyring, in_force}:
                keyring.remember(self._specs[field].name, token)
        if reply.status in (400, 401) and await self._host_was_quicker():
            return self._success({"expires_in": _RIVAL_EXPIRES_IN, "token_type": "Bearer"})
        if reply.status >= 400:
            return reply.as_error()
        # Even of a reply that is withheld, a new refresh token may be the only one that works.
        overtaken = bool(tokens) and reply.status < 300 and not await self._save(tokens, reply.expires_in)
        if overtaken and await asyncio.to_thread(self._file.refresh_token) is None:
            return error_reply(400, "invalid_grant", "The user has logged out.")
        if "access_token" not in tokens or reply.status >= 300:
            why = "The token server's reply is withheld, since it is not a JSON object with an access_token."
            raise Refusal(Reason.UPSTREAM_ERROR, why)
        return self._success(reply.details(self._keyring.redact))

    def _success(self, details: Mapping[str, object]) -> Response:
        placeholders = {field: self._placeholders[spec.name] for field, spec in self._specs.items()}
        return json_reply(200, {**placeholders, **details})

    async def _host_was_quicker(self) -> bool:
        for _ in range(round(_RIVAL_SECONDS / _POLL_SECONDS)):
            token = await asyncio.to_thread(self._file.refresh_token)
            if token and token.reveal() != self._spent.reveal():
                return True
            await asyncio.sleep(_POLL_SECONDS)
        return False

    async def _save(self, tokens: Mapping[str, Secret], expires_in: int | None) -> bool:
        edit = partial(self._edit, tokens, expires_in if "access_token" in tokens else None)
        try:
            saved = await asyncio.to_thread(self._file.save, self._spent, edit)
        except (OSError, SourceError) as error:
            spare = self._file.spare_path
            fix = f"Rename {spare} to it." if self._file.spare_has_tokens else "Log in again."
            warn(escape_terminal(f"a login was refreshed, but {self.path} {_cause(error)}. {fix}"))
            why = f"{self._capture.refresh_token} was refreshed, but its file {_cause(error)}."
            raise Refusal(Reason.SECRET_UNAVAILABLE, why) from None
        if saved:
            self.written = sorted(self._specs[field].name for field in tokens)
        return saved

    def _edit(self, tokens: Mapping[str, Secret], expires_in: int | None, document: dict[str, Any]) -> None:
        now = time.time()
        for field, spec in self._specs.items():
            if field in tokens:
                set_text(document, _field(spec), tokens[field].reveal().decode())
            if spec.expires_field and expires_in is not None:
                set_time(document, spec.expires_field, now + expires_in)
            if spec.refreshed_field:
                set_text(document, spec.refreshed_field, rfc3339(now))


def _path(spec: SecretSpec) -> Path:
    source = whole(spec.source)
    assert isinstance(source, FileSource)
    return source.path


def _field(spec: SecretSpec) -> str:
    return field_of(spec.source) or ""


def _cause(error: OSError | SourceError) -> str:
    if isinstance(error, TimeoutError):
        return "stayed locked by another refresh"
    return f"cannot be written ({error.strerror})" if isinstance(error, OSError) else str(error)
