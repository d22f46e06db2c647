"""A job as a store holds it: encrypted and authenticated, so that it can be neither read nor made there.

Its facts are sealed under a key from the state directory. Its secrets are sealed under that key and its
token, of which nothing is stored: opening them is what proves a token. This is a stored format.
"""

import hmac
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from exitgate.credentials.sources import Secret
from exitgate.jobs.job import Job
from exitgate.jobs.store import StoredJob

_NONCE_BYTES = 12


class Sealer:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def seal(self, job: Job, token: bytes, secrets: Mapping[str, str]) -> StoredJob:
        facts = self.seal_value(b"job " + job.id.encode(), asdict(job))
        return StoredJob(job.id, job.expires, facts, self.seal_value(b"secrets " + token, secrets))

    def open(self, stored: StoredJob) -> Job | None:
        """None if it was sealed under another key, or has been changed."""
        facts = self.open_value(b"job " + stored.id.encode(), stored.facts)
        return facts and Job(**facts | {"params": tuple(map(tuple, facts["params"]))})

    def open_secrets(self, stored: StoredJob, token: bytes) -> dict[str, Secret] | None:
        """None unless this is the job's token."""
        secrets = self.open_value(b"secrets " + token, stored.secrets)
        return None if secrets is None else {name: Secret(text.encode()) for name, text in secrets.items()}

    def seal_value(self, purpose: bytes, value: object) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher(purpose).encrypt(nonce, json.dumps(value).encode(), None)

    def open_value(self, purpose: bytes, sealed: bytes) -> Any:
        try:
            text = self._cipher(purpose).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError, TypeError):
            return None
        return json.loads(text)

    def _cipher(self, purpose: bytes) -> AESGCM:
        return AESGCM(hmac.digest(self._key, b"exitgate store 1\0" + purpose, "sha256"))
