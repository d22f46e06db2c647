"""A policy with its secrets: all that one request is judged under."""

from dataclasses import dataclass
from typing import Self

from exitgate.credentials.keyring import Keyring
from exitgate.credentials.leases import Leases
from exitgate.errors import UserError
from exitgate.policy.policy import Policy
from exitgate.state import State


@dataclass(frozen=True, slots=True)
class Snapshot:
    policy: Policy
    keyring: Keyring

    @classmethod
    def open(cls, policy: Policy, state: State, client: str | None) -> Self:
        """Reads every secret. A gate that serves one `client` needs nobody's token."""
        return cls(policy, Keyring.of(policy, state.placeholder_key(), tokens=client is None, earlier=None))

    async def followed_by(self, policy: Policy, state: State, client: str | None) -> "Snapshot":
        """Only the sources that have changed are fetched, and requests go on meanwhile."""
        leases = Leases(policy.secrets, self.keyring.leases)
        for lease in leases.new:
            await lease.settle()
        key = state.placeholder_key()
        return Snapshot(
            policy, Keyring.of(policy, key, tokens=client is None, earlier=self.keyring, leases=leases)
        )


def check_client(policy: Policy, client: str | None) -> None:
    """For the commands that act as one client."""
    names = ", ".join(sorted(policy.clients)[:20])
    if client is None and policy.clients:
        raise UserError(f"The policy has clients. Name one with --client: {names}.")
    if client is not None and client not in policy.clients:
        raise UserError(
            f"--client {client}: the policy has " + (f"only {names}." if names else "no clients.")
        )
