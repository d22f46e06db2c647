"""The secrets of one job: the policy's, its own, and its own placeholders for all of them."""

from collections.abc import Mapping

from exitgate.credentials.keyring import Keyring
from exitgate.credentials.sources import Secret
from exitgate.policy.jobs import Params
from exitgate.policy.model import Policy


def job_keyring(
    policy: Policy,
    shared: Keyring,
    key: bytes,
    client: str,
    params: Params,
    given: Mapping[str, Secret],
    earlier: Keyring | None,
) -> Keyring:
    """`params` include the job's id. `earlier` is the same job's keyring under the policy before."""
    return shared


def needed_secrets(policy: Policy, client: str) -> frozenset[str]:
    """The names of the secrets that a job of this client is given at its start."""
    return frozenset()


def job_placeholders(policy: Policy, key: bytes, client: str, job_id: str) -> dict[str, str]:
    from exitgate.credentials.placeholders import placeholders_for

    return placeholders_for(policy, key, client)
