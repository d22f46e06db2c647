"""Strict stand-ins for an OAuth 2 token endpoint and for GitHub's, written from their documentation."""

import json
import threading
import time
from datetime import UTC, datetime
from functools import cache
from urllib.parse import parse_qsl, unquote_plus

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.origin import Origin, tls_context

CLIENT_ID = "agent:ci"
CLIENT_SECRET = "made-up client+secret/0123%41"


@cache
def app_key():
    key = rsa.generate_private_key(65537, 2048)
    forms = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    return key.public_key(), key.private_bytes(*forms, serialization.NoEncryption()).decode()


class Issuer(Origin):
    """Mints while `open` is set. With `failure`, a (status, body, headers), it answers that instead."""

    def __init__(self):
        super().__init__(tls_context("127.0.0.1"))
        self.url = f"https://127.0.0.1:{self.port}"
        self.tokens, self.lifetime, self.failure = [], 3600, None
        self.open = threading.Event()
        self.open.set()
        self.default = self._answer

    def _answer(self, handler):
        self.open.wait(30)
        status, body, *fields = self.failure or self.judge(handler.seen)
        handler.reply(json.dumps(body).encode(), status, *fields)

    def mint(self):
        self.tokens.append(f"made-up-minted-{len(self.tokens):04}-c41f")
        return self.tokens[-1]


class OAuth2Server(Issuer):
    def source(self, **more):
        settings = {"token_url": f"{self.url}/token", "client_id": CLIENT_ID, "ca_file": "origin-ca.pem"}
        return {"oauth2": settings | {"client_secret": {"env": "CLIENT_SECRET"}, "scopes": ["a", "b"]} | more}

    def judge(self, seen):
        self.form = form = dict(parse_qsl(seen.body.decode(), strict_parsing=True))
        is_form = seen.header("content-type") == "application/x-www-form-urlencoded"
        twice = seen.header("authorization") and "client_secret" in form
        if (seen.method, seen.path) != ("POST", "/token") or not is_form or twice:
            return 400, {"error": "invalid_request"}
        login = [form.get("client_id"), form.get("client_secret")]
        if seen.header("authorization"):
            login = [unquote_plus(part) for part in seen.login.split(":", 1)]
        if login != [CLIENT_ID, CLIENT_SECRET]:
            return 401, {"error": "invalid_client", "error_description": f"not {login}"}
        if form.get("grant_type") != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        if form.get("scope") != "a b":
            return 400, {"error": "invalid_scope"}
        return 200, {"access_token": self.mint(), "token_type": "Bearer", "expires_in": self.lifetime}


class GitHubServer(Issuer):
    def source(self, **more):
        app = {"app_id": 1234, "installation_id": 56, "private_key": {"env": "APP_KEY"}}
        narrowing = {"repositories": ["app"], "permissions": {"contents": "read"}}
        return {
            "github_app": app
            | narrowing
            | {"api_url": f"{self.url}/api/v3", "ca_file": "origin-ca.pem"}
            | more
        }

    def judge(self, seen):
        try:
            token = seen.header("authorization").removeprefix("Bearer ")
            claims = jwt.decode(token, app_key()[0], ["RS256"], {"require": ["iat", "exp"]}, issuer="1234")
        except jwt.InvalidTokenError:
            return 401, {"message": "bad JWT"}
        if claims["exp"] > time.time() + 600 or not seen.header("user-agent"):
            return 401, {"message": "too long a life, or no user agent"}
        if (seen.method, seen.path) != ("POST", "/api/v3/app/installations/56/access_tokens"):
            return 404, {"message": "no such installation"}
        self.asked = json.loads(seen.body)
        if not set(self.asked.get("repositories", ())) <= {"app", "docs"}:
            return 422, {"message": "no such repository"}
        expires = datetime.fromtimestamp(time.time() + self.lifetime, UTC)
        return 201, {"token": self.mint(), "expires_at": f"{expires:%Y-%m-%dT%H:%M:%SZ}"}
