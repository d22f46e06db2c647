"""The latest version of a secret in Vault's KV version 2 engine."""

import json
import re

from exitgate.credentials.fetchers import Fetched, web
from exitgate.credentials.sources import Unusable, need_extra
from exitgate.policy.secrets import VaultSource

_LIKELY_CAUSES = {
    "Forbidden": "answered 403 (the token has expired, or may not read this path)",
    "InvalidPath": "answered 404 (check `mount` and `path`, and that the engine is KV version 2)",
    "VaultDown": "answered 503 (it is sealed or down)",
}


def fetch(source: VaultSource, key: bytes) -> Fetched:
    need_extra("hvac", "vault")
    import hvac  # type: ignore[import-untyped]
    import requests

    if not re.fullmatch(rb"[!-~]+", key):
        raise Unusable("needs a `token` that is one word of ASCII text")
    with requests.Session() as session:
        # Or ~/.netrc and REQUESTS_CA_BUNDLE would have a say.
        session.trust_env = False
        session.verify, session.proxies = web.roots(source.ca_file), web.proxies(source.url)
        try:
            client = hvac.Client(
                source.url,
                key.decode(),
                namespace=source.namespace or None,
                session=session,
                timeout=web.SECONDS,
                allow_redirects=False,
            )
            answer = client.secrets.kv.v2.read_secret_version(
                source.path, mount_point=source.mount, raise_on_deleted_version=True
            )
        except hvac.exceptions.VaultError as error:
            kind = type(error).__name__
            raise Unusable(_LIKELY_CAUSES.get(kind, f"answered with an error ({kind})")) from None
        except OSError as error:
            raise web.unreachable(error) from None
    try:
        return Fetched(json.dumps(answer["data"]["data"]).encode())
    except (KeyError, TypeError):
        raise Unusable(
            "answered with a redirect, or with something other than a KV version 2 secret"
        ) from None
