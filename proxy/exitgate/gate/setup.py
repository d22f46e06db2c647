"""All that a gate needs before it listens. Light to import, so that `run` can start its command at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from exitgate.audit.writer import AuditLog
from exitgate.credentials.keyring import Keyring
from exitgate.limits import Limits
from exitgate.network.via import Via
from exitgate.policy.policy import Policy
from exitgate.state import State


@dataclass(frozen=True, slots=True)
class Setup:
    policy: Policy
    keyring: Keyring
    state: State
    audit: AuditLog
    report_only: bool
    via: Via | None
    limits: Limits

    @classmethod
    def open(
        cls,
        policy: Policy,
        state: State,
        audit_path: Path | None,
        *,
        report_only: bool,
        via: Via | None = None,
        limits: Limits | None = None,
    ) -> Self:
        """Reads every secret and opens the log, which is stdout if there is no path."""
        keyring = Keyring.open(policy.secrets, state.placeholder_key())
        return cls(policy, keyring, state, AuditLog.open(audit_path), report_only, via, limits or Limits())
