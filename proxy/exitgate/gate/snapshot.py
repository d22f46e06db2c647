"""A policy with its secrets: all that one request is judged under."""

from dataclasses import dataclass
from typing import Self

from exitgate.credentials.keyring import Keyring
from exitgate.errors import UserError
from exitgate.policy.policy import Policy
from exitgate.state import State


@dataclass(frozen=True, slots=True)
class Snapshot:
    policy: Policy
    keyring: Keyring

    @classmethod
    def open(cls, policy: Policy, state: State, client: str | None, earlier: Keyring | None = None) -> Self:
        """Reads every secret. A gate that serves one `client` needs nobody's token."""
        keyring = Keyring.of(policy, state.placeholder_key(), tokens=client is None, earlier=earlier)
        return cls(policy, keyring)


def check_client(policy: Policy, client: str | None) -> None:
    """For the commands that act as one client."""
    names = ", ".join(sorted(policy.clients)[:20])
    if client is None and policy.clients:
        raise UserError(f"The policy has clients. Name one with --client: {names}.")
    if client is not None and client not in policy.clients:
        raise UserError(
            f"--client {client}: the policy has " + (f"only {names}." if names else "no clients.")
        )
