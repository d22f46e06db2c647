"""An installation token of a GitHub App, asked for with a short JWT that the app's key signs."""

import base64
import json
import time
from datetime import datetime
from functools import lru_cache

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from exitgate.credentials.sources import SourceError, web
from exitgate.credentials.sources.fetch import Fetched
from exitgate.policy.secrets import GitHubAppSource

_CLOCK_DRIFT_SECONDS = 60
_JWT_SECONDS = 300
_LIKELY_CAUSES = {
    401: "check `app_id`, the key and this machine's clock",
    404: "check `installation_id`",
    422: "the installation lacks one of the `repositories` or `permissions`",
}


def fetch(source: GitHubAppSource, key: bytes) -> Fetched:
    url = f"{source.api_url.rstrip('/')}/app/installations/{source.installation_id}/access_tokens"
    headers = {
        "Authorization": f"Bearer {_jwt(source.app_id, _private_key(key))}",
        "Accept": "application/vnd.github+json",
        "Content-Type": "application/json",
    }
    narrowing = {"repositories": source.repositories, "permissions": dict(source.permissions)}
    status, answer = web.post(url, headers, json.dumps(narrowing).encode(), source.ca_file)
    if status != 201:
        raise web.refused(status, _LIKELY_CAUSES.get(status))
    try:
        expires = datetime.fromisoformat(answer["expires_at"]).timestamp()
        return Fetched(answer["token"].encode(), expires - time.time())
    except (KeyError, TypeError, ValueError, AttributeError):
        raise SourceError("answered with no `token` and `expires_at`") from None


@lru_cache(maxsize=8)  # Checking a key is slow, and each job may need a token.
def _private_key(pem: bytes) -> RSAPrivateKey:
    try:
        # A variable often holds the key on one line.
        key = load_pem_private_key(pem.replace(b"\\n", b"\n"), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise SourceError("needs a `private_key` that is an RSA key in PEM form, with no passphrase")
    return key


def _jwt(issuer: str, key: RSAPrivateKey) -> str:
    now = int(time.time())
    claims = {"iss": issuer, "iat": now - _CLOCK_DRIFT_SECONDS, "exp": now + _JWT_SECONDS}
    signed = b".".join(
        _encode(json.dumps(part).encode()) for part in ({"alg": "RS256", "typ": "JWT"}, claims)
    )
    return (signed + b"." + _encode(key.sign(signed, PKCS1v15(), SHA256()))).decode()


def _encode(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
