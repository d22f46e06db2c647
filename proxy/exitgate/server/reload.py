"""Putting a changed policy in force. A valid one always is, whether or not its secrets can be had."""

import asyncio
import fcntl
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from exitgate import faults
from exitgate.approvals.grants import Grants
from exitgate.audit.records import PolicyRecord
from exitgate.credentials.keyring import Keyring
from exitgate.errors import UserError
from exitgate.gate.pipeline import Gate
from exitgate.gate.settings import GateSettings, Snapshot, warn_of_flaws
from exitgate.policy.fingerprint import Fingerprint, fingerprint
from exitgate.policy.loader import PolicyError
from exitgate.policy.model import Policy
from exitgate.terminal import escape_terminal, warn


def changed_since(files: Sequence[Path], nanoseconds: int) -> bool:
    return any(identity is None or identity[-1] >= nanoseconds for identity in fingerprint(files))


def being_written(file: Path) -> bool:
    """Half a policy can be valid and lack its `deny`. Linux gives no lease on a file open for writing."""
    if sys.platform == "linux":
        with suppress(OSError):  # A lease is only for the file's owner and for root.
            descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
            try:
                # A writer that comes during the lease causes a signal, which by default would end the gate.
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
            finally:
                os.close(descriptor)
    return False


POLL_SECONDS = 0.3


class Reloader:
    """Follows the policy's files. Within a ceiling, those are the team's alone."""

    def __init__(self, settings: GateSettings, gate: Gate, grants: Grants) -> None:
        self._settings = settings
        self._gate = gate
        self._grants = grants
        self._files = self._part(settings.policy).files
        self._seen = fingerprint(self._files)
        raced = changed_since(self._files, settings.source.first_read_ns)
        self._tried: Fingerprint | None = None if raced else self._seen
        self._retry_at = float("inf")
        """A rejected policy is tried again, since the cause may have been the gate's, and may pass."""
        self._rejected: tuple[Fingerprint, str] | None = None
        self._asked = False
        self._complaints: list[str] = []
        self.ceiling = self._ceiling_reloader()

    def _ceiling_reloader(self) -> "Reloader | None":
        return (
            CeilingReloader(self._settings, self._gate, self._grants)
            if self._settings.policy.ceiling
            else None
        )

    def _part(self, policy: Policy) -> Policy:
        """What `_read` gave, of a policy in force."""
        return policy.ceiling.team if policy.ceiling else policy

    def _read(self) -> Policy:
        return self._settings.source.load()

    def _whole(self, part: Policy) -> Policy:
        ceiling = self._gate.snapshot.policy.ceiling
        if ceiling is None:
            return part
        from exitgate.policy.loader.ceiling import within

        return within(part, ceiling.policy)

    def _missing_secrets(self) -> list[str]:
        return self._gate.snapshot.keyring.read_missing()

    def ask(self) -> None:
        """Read it again, and log the outcome, though nothing may have changed."""
        self._tried, self._rejected, self._asked = None, None, True
        if self.ceiling:
            self.ceiling.ask()

    async def poll(self) -> None:
        earlier, self._seen = self._seen, fingerprint(self._files)
        due = self._seen != self._tried or time.monotonic() >= self._retry_at
        unfinished = await self._reload(self._seen) if due and self._seen == earlier else []
        complaints = self._missing_secrets()
        complaints += (f"A program has {file} open for writing, so it is not loaded." for file in unfinished)
        for complaint in complaints:
            if complaint not in self._complaints:
                warn(escape_terminal(complaint))
        self._complaints = complaints

    async def _reload(self, seen: Fingerprint) -> list[Path]:
        """Gives the files that it must wait for, since they are still being written."""
        began = time.monotonic()
        outcome = await asyncio.to_thread(self._load)
        named = outcome.files if isinstance(outcome, Policy | PolicyError) else self._files
        if not set(named) <= set(self._files):  # A new include must be seen to be finished too.
            self._files = (*self._files, *(file for file in named if file not in self._files))
            self._seen = fingerprint(self._files)
            return []
        unfinished = [file for file in named if being_written(file)]
        if unfinished or fingerprint(self._files) != seen:
            return unfinished
        asked, self._asked = self._asked, False
        try:
            if isinstance(outcome, UserError):
                raise outcome
            if asked or self._rejected or outcome.hash != self._part(self._gate.snapshot.policy).hash:
                self._put_in_force(outcome)
        except Exception as error:
            self._reject(seen, str(error) if isinstance(error, UserError) else faults.report(error).why)
            # A large policy that is wrong must not keep the gate busy.
            self._retry_at = time.monotonic() + 10 * (time.monotonic() - began)
            self._tried = seen
        else:
            self._seen = self._tried = tuple(seen[self._files.index(file)] for file in named)
            self._files, self._retry_at, self._rejected = named, float("inf"), None
        return []

    def _load(self) -> Policy | UserError:
        try:
            return self._read()
        except UserError as error:
            return error
        except Exception as error:
            return UserError(faults.report(error).why)

    def _put_in_force(self, part: Policy) -> None:
        settings, source, old = self._settings, self._settings.source, self._gate.snapshot
        policy = self._whole(part)
        source.check_policy(replace(policy, files=part.files))
        warn_of_flaws(policy)
        if (source.needs_clients or settings.client) and not policy.clients:
            policy = replace(policy, shared=True)
            warn("the policy has no `clients` left, so every request gets unknown_client.")
        keyring = Keyring.of(
            policy,
            settings.placeholder_key,
            tokens=settings.client is None,
            earlier=old.keyring,
            guard=source.guard,
        )
        self._grants.follow(policy)
        self._record(old.policy, policy, None)
        self._gate.put_in_force(Snapshot(policy, keyring))
        warn(f"loaded the policy {policy.hash[:12]}")

    def _reject(self, seen: Fingerprint, error: str) -> None:
        policy = self._gate.snapshot.policy
        error = self._gate.snapshot.keyring.redact(error)
        if (seen, error) != self._rejected:
            self._rejected = seen, error
            self._record(policy, policy, error)
            warn(f"kept the policy {policy.hash[:12]}, because:\n{error}")

    def _record(self, old: Policy, new: Policy, error: str | None) -> None:
        record: PolicyRecord = {
            "outcome": "rejected" if error else "loaded",
            "policy": new.hash,
            "previous": old.hash,
            # Its first line only: the rest quotes the file.
            "error": error and error.partition("\n")[0][:1000],
        }
        self._settings.audit.write_or_queue("policy", record)


class CeilingReloader(Reloader):
    """Has a loop of its own, so that nothing which a team does to its files can delay the ceiling."""

    def _ceiling_reloader(self) -> None:
        return None

    def _part(self, policy: Policy) -> Policy:
        assert policy.ceiling
        return policy.ceiling.policy

    def _read(self) -> Policy:
        assert self._settings.source.load_ceiling
        return self._settings.source.load_ceiling()

    def _whole(self, part: Policy) -> Policy:
        from exitgate.policy.loader.ceiling import fitted

        ceiling = self._gate.snapshot.policy.ceiling
        assert ceiling
        policy, misfits = fitted(ceiling.team, part)
        for misfit in misfits:
            warn(f"the ceiling is in force, and takes away what no longer fits:\n{misfit}")
        return policy

    def _missing_secrets(self) -> list[str]:
        return []
