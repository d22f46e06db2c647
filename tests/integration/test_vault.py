"""Vault itself, in dev mode with TLS."""

import shutil
from contextlib import suppress
from pathlib import Path

import hvac
import pytest

from tests.support.gate import ServedGate, eventually, write_policy
from tests.support.issuers import CLIENT_SECRET, OAuth2Server

VAULT = shutil.which("vault") or shutil.which(Path(__file__).parents[2] / ".tools/vault/bin/vault")
pytestmark = pytest.mark.skipif(
    not VAULT, reason="vault is not installed, and `scripts/need vault` needs micromamba"
)
ROOT = "made-up-root-token"


class Vault:
    def __init__(self, process, port, directory):
        self.process, self.url, self.ca = (
            process,
            f"https://127.0.0.1:{port}",
            str(directory / "vault-ca.pem"),
        )
        self.client = hvac.Client(self.url, ROOT, verify=self.ca)
        self.client.session.trust_env = False
        eventually(self._ready, 60)
        self.client.sys.create_or_update_policy("reader", 'path "secret/data/ci/*" {capabilities = ["read"]}')
        self.token = self.client.auth.token.create(policies=["reader"])["auth"]["client_token"]

    def _ready(self):
        with suppress(hvac.exceptions.VaultError):
            return self.put("made-up-first")

    def put(self, value):
        return self.client.secrets.kv.v2.create_or_update_secret("ci/the api", {"key": value, "other": "x"})

    def source(self, **more):
        settings = {
            "url": self.url,
            "path": "ci/the api",
            "token": {"env": "VAULT_TOKEN"},
            "ca_file": self.ca,
        }
        return {"vault": settings | more, "field": "key"}


@pytest.fixture
def vault(start_server, tmp_path):
    flags = ["-dev-tls", f"-dev-tls-cert-dir={tmp_path}", f"-dev-root-token-id={ROOT}", "-dev-no-store-token"]
    return Vault(*start_server(VAULT, "server", *flags, "-dev-listen-address=127.0.0.1:{port}"), tmp_path)


def test_a_value_rotates_and_an_outage_stops_only_its_service(vault, keep, policy_file, origin, other):
    services = {"api": origin.service("api.test", secrets=["TOKEN"]), "other": other.service("other.test")}
    policy = policy_file(services, {"TOKEN": vault.source() | {"ttl": "1s"}})
    gate = keep(ServedGate(policy, env={"VAULT_TOKEN": vault.token}))
    replies = []

    def ask(path="/echo"):
        replies.append(gate.curl("-H", gate.bearer, f"https://api.test{path}"))
        return replies[-1]

    assert (ask().status, origin.seen[-1].header("authorization")) == (200, "Bearer made-up-first")
    vault.put("made-up-second")
    eventually(lambda: ask() and origin.seen[-1].header("authorization") == "Bearer made-up-second")
    origin.routes["/all"] = lambda handler: handler.reply(
        f"made-up-first made-up-second {vault.token}".encode()
    )
    assert set(ask("/all").text) == {"*", " "}

    vault.process.kill()
    eventually(lambda: ask().reason == "secret_unavailable")
    assert "its Vault server cannot be reached" in replies[-1].text
    assert gate.curl("https://other.test/").status == 200
    everything = "".join([gate.stderr, gate.log.read_text(), *(reply.head + reply.text for reply in replies)])
    assert "made-up" not in everything and vault.token not in everything


def test_vault_holds_the_key_that_mints_and_the_sandbox_sees_neither(vault, box, origin, keep):
    issuer = keep(OAuth2Server())
    vault.put(CLIENT_SECRET)
    box.write("vault.token", vault.token)
    source = issuer.source(client_secret=vault.source(token={"file": "vault.token"}))
    policy = write_policy(box.work, {"api": origin.service("api.test", secrets=["TOKEN"])}, {"TOKEN": source})
    script = 'env; cat vault.token; curl -sS -H "Authorization: Bearer $TOKEN" https://api.test/echo'
    result = box.run("-p", policy, "--", "sh", "-c", script)
    assert origin.seen[0].header("authorization") == f"Bearer {issuer.tokens[0]}"
    everything = result.stdout + result.stderr + str(box.requests())
    assert "made-up" not in everything and vault.token not in everything


def test_a_mistake_stops_start_up_with_its_cause(vault, box):
    untrusted = vault.source()
    del untrusted["vault"]["ca_file"]
    mistakes = {
        "answered 404": vault.source(path="ci/absent"),
        "answered 403": vault.source(path="elsewhere"),
        "has no field absent": vault.source() | {"field": "absent"},
        "not trusted": untrusted,
    }
    secrets = {f"S{number}": source for number, source in enumerate(mistakes.values())}
    policy = write_policy(box.work, {"api": {"hosts": "api.test", "secrets": list(secrets)}}, secrets)
    box.env["VAULT_TOKEN"] = vault.token
    result = box.run("-p", policy, "--", "true")
    assert result.returncode == 125
    for line, cause in zip(result.stderr.splitlines(), mistakes, strict=True):
        assert cause in line
    assert "made-up" not in result.stderr and vault.token not in result.stderr
