"""Putting a changed policy in force. Whatever is wrong with the new one, the last good one stays."""

import asyncio

from exitgate import faults
from exitgate.audit.records import PolicyRecord
from exitgate.errors import UserError
from exitgate.gate import journal
from exitgate.gate.addon import Gate
from exitgate.gate.setup import Setup
from exitgate.gate.watcher import Fingerprint, being_written, changed_since, fingerprint
from exitgate.policy.policy import Policy
from exitgate.policy.problems import PolicyError
from exitgate.terminal import tell

POLL_SECONDS = 0.3


class Reloader:
    def __init__(self, setup: Setup, gate: Gate) -> None:
        self._setup = setup
        self._gate = gate
        self._files = setup.policy.files
        raced = changed_since(self._files, setup.source.first_read_ns)
        self._tried: Fingerprint | None = None if raced else fingerprint(self._files)
        self._owes_news = False
        """Whether to log the next outcome, even if it is the policy in force."""

    def ask(self) -> None:
        """Read it again, though nothing may have changed."""
        self._tried, self._owes_news = None, True

    async def watch(self) -> None:
        """Expiry has a loop of its own, since a reload may wait for a slow source."""
        await asyncio.gather(self._watch_files(), self._watch_expiry())

    async def _watch_expiry(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._gate.end_what_expired()

    async def _watch_files(self) -> None:
        seen = fingerprint(self._files)
        while True:
            await asyncio.sleep(POLL_SECONDS)
            earlier, seen = seen, fingerprint(self._files)
            if seen != self._tried and seen == earlier and not any(map(being_written, self._files)):
                await self._reload(seen)

    async def _reload(self, seen: Fingerprint) -> None:
        outcome = await asyncio.to_thread(self._load)
        named = outcome.files if isinstance(outcome, Policy | PolicyError) else self._files
        if not set(named) <= set(self._files):  # A new include must be seen to be finished too.
            self._files = (*self._files, *(file for file in named if file not in self._files))
        elif fingerprint(self._files) == seen:
            await self._conclude(outcome)
            if isinstance(outcome, Policy):
                seen = tuple(seen[self._files.index(file)] for file in named)
                self._files = named
            self._tried = seen

    def _load(self) -> Policy | UserError:
        try:
            return self._setup.source.load()
        except UserError as error:
            return error
        except Exception as error:
            return UserError(faults.report(error).why)

    async def _conclude(self, outcome: Policy | UserError) -> None:
        setup, old = self._setup, self._gate.snapshot
        try:
            if isinstance(outcome, UserError):
                raise outcome
            if outcome.hash == old.policy.hash and not self._owes_news:
                return
            setup.source.vet(outcome)
            new = await old.followed_by(outcome, setup.state, setup.client)
        except UserError as error:
            self._owes_news = True
            self._tell(old.policy, old.policy, old.keyring.redact(str(error)))
        else:
            self._owes_news = False
            self._tell(old.policy, new.policy, None)
            self._gate.put_in_force(new)

    def _tell(self, old: Policy, new: Policy, error: str | None) -> None:
        record: PolicyRecord = {
            "outcome": "rejected" if error else "loaded",
            "policy": new.hash,
            "previous": old.hash,
            # Its first line only: the rest quotes the file.
            "error": error and error.partition("\n")[0][:1000],
        }
        journal.after(self._setup.audit, "policy", record)
        news = (
            f"kept the policy {old.hash[:12]}, because:\n{error}"
            if error
            else f"loaded the policy {new.hash[:12]}"
        )
        tell(news)
