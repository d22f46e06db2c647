"""What one replica knows of the timed approvals in the shared store. There is no I/O here.

A grant is stored under a keyed hash of its request and of the policy's terms for that request, so a replica
with other terms never finds it.
"""

import hashlib
import hmac
import re
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from exitgate.approvals.grants import GrantKey, Grants, terms
from exitgate.clock import Stopwatch
from exitgate.policy.model import Policy

_EARLIER_POLICIES = 8


class StoredGrant(NamedTuple):
    approval: str
    given: float
    ends: float
    """On the store's clock, like `given`."""


class _Reload(NamedTuple):
    age: Stopwatch
    before: Policy


class SharedGrants(Grants):
    def __init__(self, policy: Policy, secret_key: bytes) -> None:
        super().__init__(policy)
        self._secret_key = secret_key
        self._names: dict[GrantKey, str] = {}
        self._reloads: deque[_Reload] = deque()
        self._forgotten: Stopwatch | None = None
        """The age of the last reload that is no longer among those."""
        self._replaced = False
        self.to_delete: set[str] = set()
        """The names of the grants that a reload has ended."""
        self.on_reload: Callable[[], None] = lambda: None

    def name(self, key: GrantKey) -> str:
        """Under the policy in force."""
        directory = self._policy.file.parent if self._policy.file else None
        text = _digest(terms(self._policy, key[0]), directory) + _spell(key, None)
        return hmac.new(self._secret_key, b"exitgate grant 1\0" + text.encode(), "sha256").hexdigest()

    def learn(self, key: GrantKey, name: str, stored: StoredGrant | None, now: float) -> None:
        """Takes in what the store has under that name."""
        known = self.covering(key)
        if known and self._names[key] == name:
            if stored and stored.approval == known.approval and now < stored.ends:
                return
            known.revoked = True
        if stored is None or now >= stored.ends or name != self.name(key):
            return
        if self._ended_by_reload(key, now - stored.given):
            self.to_delete.add(name)
            return
        self._replaced |= key in self._granted
        self._names[key] = name
        self.add(key, stored.approval, stored.ends - now)

    def _ended_by_reload(self, key: GrantKey, age: float) -> bool:
        """Whether this gate has left today's terms since the grant was given, or can no longer tell.

        To have reached them late, as in a rolling change, ends nothing.
        """
        if self._forgotten and self._forgotten.elapsed < age:
            return True
        today = terms(self._policy, key[0])
        same = [terms(each.before, key[0]) == today for each in self._reloads if each.age.elapsed < age]
        return not all(dropwhile(lambda is_same: not is_same, same))

    def follow(self, policy: Policy) -> None:
        self._reloads.append(_Reload(Stopwatch(), self._policy))
        if len(self._reloads) > _EARLIER_POLICIES:
            self._forgotten = self._reloads.popleft().age
        held = [key for key in self._granted if self.covering(key)]
        super().follow(policy)
        self.to_delete.update(self._names[key] for key in held if not self.covering(key))
        self.on_reload()

    def drop_ended(self) -> bool:
        ended = super().drop_ended() or self._replaced
        if ended:
            self._names = {key: self._names[key] for key in self._granted}
        self._replaced = False
        return ended


@lru_cache(64)
def _digest(value: Hashable, directory: Path | None) -> str:
    return hashlib.sha256(_spell(value, directory).encode()).hexdigest()


def _spell(value: object, directory: Path | None) -> str:
    """Equal values are spelt alike in every process, wherever it keeps the policy's `directory`."""
    if is_dataclass(value):
        parts = [_spell(getattr(value, field.name), directory) for field in fields(value) if field.compare]
    elif isinstance(value, tuple):
        parts = [_spell(part, directory) for part in value]
    elif isinstance(value, frozenset):
        parts = sorted(_spell(part, directory) for part in value)
    elif isinstance(value, Path) and directory and value.is_relative_to(directory):
        return ascii(value.relative_to(directory))
    else:
        return ascii((value.pattern, value.flags) if isinstance(value, re.Pattern) else value)
    return f"{type(value).__name__}({','.join(parts)})"
