"""A job, and the token that proves it.

A token carries its job's id and a signature, so a gate tells a made-up one without asking the store.
"""

import hmac
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from exitgate.credentials.mask.forms import JOB_TOKEN_PREFIX
from exitgate.errors import UserError
from exitgate.policy.jobs import Params

MAX_LABELS = 32
_LABEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,62}")
_LABEL_CHARS = 256
ID = "[0-9a-f]{16}"
_TOKEN = re.compile(rf"({JOB_TOKEN_PREFIX}({ID})[0-9a-f]{{32}})([0-9a-f]{{16}})".encode())


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    client: str
    params: Params
    labels: Mapping[str, str]
    started: float
    expires: float
    """In Unix seconds, like `started`."""


def new_id() -> str:
    return secrets.token_hex(8)


def new_token(key: bytes, client: str, job_id: str) -> bytes:
    body = f"{JOB_TOKEN_PREFIX}{job_id}{secrets.token_hex(16)}".encode()
    return body + _signature(key, client, body)


def id_in(key: bytes, client: str, token: bytes) -> str | None:
    """The id of the job for which this token was made, whether or not that job still lives."""
    parts = _TOKEN.fullmatch(token)
    if parts and hmac.compare_digest(parts[3], _signature(key, client, parts[1])):
        return parts[2].decode()
    return None


def _signature(key: bytes, client: str, body: bytes) -> bytes:
    return (
        hmac.digest(key, b"exitgate job token 1\0%b\0%b" % (client.encode(), body), "sha256")[:8]
        .hex()
        .encode()
    )


def check_labels(labels: Mapping[str, str]) -> dict[str, str]:
    if len(labels) > MAX_LABELS:
        raise UserError(f"A job has at most {MAX_LABELS} labels.")
    for name, value in labels.items():
        if not (isinstance(name, str) and _LABEL_NAME.fullmatch(name)):
            raise UserError(
                "A label's name is 1 to 63 letters, digits and . _ / -, starting with a letter or digit."
            )
        if not (isinstance(value, str) and len(value) <= _LABEL_CHARS and value.isprintable()):
            raise UserError(f"The label {name} must be printable text of at most {_LABEL_CHARS} characters.")
    return dict(labels)
