"""Scanning a WebSocket's messages, and then putting secrets into them.

A message that gets a secret, or is refused, has a `request` record of its own, so that every reader of the
log counts the secret's use. The rules are those of the handshake: if they change, the WebSocket is ended.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from secrets import token_hex

from exitgate.audit.records import RequestRecord
from exitgate.audit.writer import AuditLog
from exitgate.credentials.inject.message import MessageRules
from exitgate.gate.attempt import Attempt
from exitgate.gate.settings import Snapshot
from exitgate.reasons import Refusal


@dataclass(frozen=True, slots=True)
class MessageInjector:
    rules: MessageRules | None
    handshake: Attempt
    audit: AuditLog
    in_force: Callable[[], Snapshot]
    check_again: Callable[[Attempt], None]

    async def fill(self, message: bytes, *, text: bool) -> bytes:
        """What to send in the place of a whole message. Raises a `Refusal` if nothing may be."""
        try:
            return await self._fill(message, text)
        except Refusal as refusal:
            self.audit.write_best_effort("request", self._record(refusal, ()))
            raise

    async def _fill(self, message: bytes, text: bool) -> bytes:
        if scan := self.handshake.scan:
            message = await scan.message(message)
        if self.rules is None:
            return message
        while True:
            snapshot = self.in_force()
            plan = self.rules.plan(snapshot.keyring, message, self.handshake.client, text=text)
            if not plan.secrets:
                return message
            values = await snapshot.keyring.values(plan.secrets)
            if snapshot is self.in_force():
                break
        self.check_again(self.handshake)
        filled = plan.apply(message, values)
        self.audit.write_or_refuse("request", self._record(None, plan.secrets))
        return filled

    def _record(self, refusal: Refusal | None, secrets: Sequence[str]) -> RequestRecord:
        record = self.handshake.request_record(refusal)
        record.pop("removed", None)
        if self.handshake.scan:
            self.handshake.scan.findings.clear()
        record["id"] = token_hex(8)
        record["message_of"] = self.handshake.flow.id
        record["secrets"] = list(secrets)
        record["policy"] = self.in_force().policy.hash
        return record
