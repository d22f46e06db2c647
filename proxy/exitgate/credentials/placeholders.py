"""The stand-ins that the sandbox gets instead of secrets.

A placeholder depends on the state key, the secret's name and its declared shape, never on its value.
The derivation is a stored format: containers started earlier hold its results.
"""

import hmac
import string
from collections.abc import Collection, Mapping

from exitgate.credentials.finder import JOB_CHARS, PlaceholderFinder
from exitgate.errors import UserError
from exitgate.policy.model import Policy
from exitgate.policy.secrets import MIN_RANDOM, SecretSpec

DEFAULT_PREFIX = "exitgate_"
DEFAULT_RANDOM = 32
_ALPHABET = string.digits + string.ascii_uppercase + string.ascii_lowercase


class Placeholders:
    """All that it takes to judge the credentials in a request. It holds no secret's value."""

    def __init__(
        self,
        specs: Mapping[str, SecretSpec],
        issued: Mapping[str | None, Mapping[str, str]],
        with_jobs: Collection[str] = (),
    ) -> None:
        self.specs = specs
        self.issued = issued
        """Each client's placeholders. A policy without clients has the one client None."""
        self.finder = PlaceholderFinder(issued, with_jobs)


def issue(policy: Policy, key: bytes) -> dict[str | None, dict[str, str]]:
    clients: list[str | None] = [*policy.clients] or [None]
    return {client: placeholders_for(policy, key, client) for client in clients}


def placeholders(specs: Mapping[str, SecretSpec], key: bytes) -> dict[str, str]:
    made = {name: spec.placeholder or _derive(spec, key) for name, spec in specs.items()}
    owners: dict[str, str] = {}
    for name, placeholder in made.items():
        if (owner := owners.setdefault(placeholder.lower(), name)) != name:
            raise UserError(f"The secrets {owner} and {name} have the same placeholder. Give each its own.")
    return made


def placeholders_for(policy: Policy, key: bytes, client: str | None) -> dict[str, str]:
    """A named client has placeholders of its own, and only for its services' secrets."""
    if client is None:
        return placeholders(policy.secrets, key)
    names = {name for service in policy.clients[client].services for name in policy.services[service].secrets}
    own_key = hmac.digest(key, f"exitgate client 1\0{client}".encode(), "sha256")
    return placeholders({name: policy.secrets[name] for name in sorted(names)}, own_key)


def for_job(of_client: Mapping[str, str], key: bytes, job_id: str) -> dict[str, str]:
    """A job's placeholders, from its client's. They have the same shape, and end differently."""
    own = {}
    for name, text in of_client.items():
        digest = hmac.digest(key, f"exitgate job placeholder 1\0{job_id}\0{name}".encode(), "sha256")
        numbers = (int.from_bytes(digest[2 * at : 2 * at + 2]) for at in range(JOB_CHARS))
        own[name] = text[:-JOB_CHARS] + "".join(_ALPHABET[number % len(_ALPHABET)] for number in numbers)
    return own


def _derive(spec: SecretSpec, key: bytes) -> str:
    prefix = spec.prefix
    if prefix is None:
        cramped = spec.length is not None and spec.length < len(DEFAULT_PREFIX) + MIN_RANDOM
        prefix = "" if cramped else DEFAULT_PREFIX
    count = DEFAULT_RANDOM if spec.length is None else spec.length - len(prefix)
    if count < MIN_RANDOM:
        raise UserError(
            f"The placeholder of {spec.name} could be guessed. "
            f"Give it a `length` of at least {len(prefix) + MIN_RANDOM}."
        )
    return prefix + "".join(_character(key, spec.name, position) for position in range(count))


def _character(key: bytes, name: str, position: int) -> str:
    digest = hmac.digest(key, f"exitgate placeholder 1\0{name}\0{position}".encode(), "sha256")
    return _ALPHABET[int.from_bytes(digest) % len(_ALPHABET)]
