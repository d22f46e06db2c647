"""Noticing what takes access away with no change of policy: an expiry, or a change of a client's token."""

import time
from bisect import bisect_right

from exitgate.approvals.grants import Grants
from exitgate.gate.pipeline import Gate
from exitgate.policy.fingerprint import fingerprint
from exitgate.policy.model import Policy
from exitgate.policy.secrets import FileSource


class Revocations:
    _expired: int
    """How many services had expired at the last look."""

    def __init__(self, gate: Gate, grants: Grants) -> None:
        self._gate = gate
        self._grants = grants
        self._follow(gate.snapshot.policy)

    def check(self) -> None:
        # Counted, and not waited for, since the clock may be set back to before one that has passed.
        expired = bisect_right(self._expiries, time.time())
        if self._gate.snapshot.policy is not self._policy:
            self._follow(self._gate.snapshot.policy)
            self._gate.judge_again()  # For what changed since it came into force.
        elif self._grants.drop_ended() or expired != self._expired:
            self._expired = expired
            self._gate.judge_again()
        if clients := self._clients_with_new_tokens():
            self._gate.judge_again(clients)

    def _follow(self, policy: Policy) -> None:
        self._policy = policy
        services = [
            *policy.services.values(),
            *(policy.ceiling.policy.services.values() if policy.ceiling else ()),
        ]
        self._expiries = sorted(service.expires.timestamp() for service in services if service.expires)
        self._expired = bisect_right(self._expiries, time.time())
        tokens = {name: client.token for name, client in policy.clients.items()}
        self._files = {name: token.path for name, token in tokens.items() if isinstance(token, FileSource)}
        self._last_look: dict[str, object] = {}
        self._just_changed: set[str] = set()

    def _clients_with_new_tokens(self) -> set[str]:
        """Each is named twice, since a file's size and times can stay the same across a quick rewrite."""
        # A new request reads its token's file, so only those under way need watching.
        names = list(self._files.keys() & self._gate.clients_under_way()) if self._files else []
        look: dict[str, object] = dict(
            zip(names, fingerprint([self._files[name] for name in names]), strict=True)
        )
        changed = {name for name, new in look.items() if (name, new) not in self._last_look.items()}
        named = changed | self._just_changed
        self._last_look, self._just_changed = look, changed
        return named
