"""A job's placeholders and secrets, at a real gate."""

import asyncio
import base64
import json
from dataclasses import replace

import pytest

from exitgate.credentials.inject.message import MessageRules
from exitgate.credentials.job_keyring import job_keyring
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.sources import any_source
from exitgate.credentials.sources.lease import Lease
from exitgate.policy.decide import PolicyRequest, decide
from exitgate.policy.hosts import Target
from exitgate.policy.loader import PolicyError, load_policy
from exitgate.reasons import Refusal
from tests.support.gate import SECRET, InProcessGate
from tests.support.issuers import GitHubServer, app_key
from tests.support.jobs import GateJobs
from tests.support.tokens import URL as TOKEN_URL
from tests.support.tokens import TokenServer

URL = "https://api.test/"
KEY = bytes(32)
ALICE, BOB = "made-up/alice+0123456789", "made-up/bob+9876543210"
FROM_JOB = {"from_job": True}
FIXER = {"fixer": {"services": ["api"], "jobs": {}}}
PLAIN = {"services": ["api"], "token": {"env": "PLAIN_TOKEN"}}
PLAIN_LOGIN = ["-U", "plain:made-up-plain-token"]


@pytest.fixture
def start(keep, policy_file, monkeypatch):
    monkeypatch.setenv("PLAIN_TOKEN", "made-up-plain-token")
    monkeypatch.setenv("APP_KEY", app_key()[1])

    def start(services, secrets, clients=FIXER):
        gate = keep(InProcessGate(policy_file(services, secrets, clients=clients)))
        return gate, keep(GateJobs(gate))

    return start


def bearer(job, name="TOKEN"):
    return ["-H", f"Authorization: Bearer {job.placeholders[name]}"]


@pytest.mark.parametrize("shape", [{}, {"length": 16}, {"prefix": "ghp_", "length": 40}, {"jwt": "{}"}])
def test_a_placeholder_serves_only_its_job(start, origin, shape):
    services = {"api": origin.service("api.test", secrets=["TOKEN"])}
    gate, jobs = start(services, {"TOKEN": shape}, FIXER | {"plain": PLAIN})
    one, other = jobs.start(), jobs.start()
    text = one.placeholders["TOKEN"]
    assert len(text) == len(gate.placeholder)
    assert gate.curl(*one.login, *bearer(one), URL).status == 200
    for login in (other.login, PLAIN_LOGIN):
        assert gate.curl(*login, *bearer(one), URL).reason == "secret_not_allowed"
        assert gate.curl(*login, f"{URL}{text[:-1]}%{ord(text[-1]):02x}").reason == "secret_not_allowed"
        assert gate.records()[-1]["path"] == "/{TOKEN}"
    assert [seen.header("authorization") for seen in origin.seen] == [f"Bearer {SECRET}"]


def test_a_jobs_secret_goes_on_its_requests_and_stays_outside(start, origin):
    service = origin.service("api.test", secrets=["TOKEN"], inject={"X-Key": "{TOKEN}"})
    gate, jobs = start({"api": service}, {"TOKEN": FROM_JOB | {"in": ["header:authorization", "body:key"]}})
    alice, bob = (jobs.start(secrets={"TOKEN": value}) for value in (ALICE, BOB))
    for job, value in ((alice, ALICE), (bob, BOB)):
        echoed = json.loads(gate.curl(*job.login, *bearer(job), URL + "echo").text)
        assert origin.seen[-1].header("authorization") == f"Bearer {value}"
        assert echoed["headers"]["authorization"] == "Bearer " + "*" * len(value)
        gate.curl(*job.login, URL + value)
        assert (origin.seen[-1].header("x-key"), gate.records()[-1]["path"]) == (value, "/{TOKEN}")
    body = ["--json", json.dumps({"key": alice.placeholders["TOKEN"]})]
    assert gate.curl(*alice.login, *body, URL).status == 200
    assert gate.curl(*bob.login, *body, URL).reason == "secret_not_allowed"
    assert json.loads(origin.seen[-1].body) == {"key": ALICE}
    for text in (
        alice.token,
        *(base64.b64encode(f"{'x' * n}{alice.token}".encode()).decode() for n in range(3)),
    ):
        gate.curl(*bob.login, URL + text)
        assert len(gate.records()[-1]["path"].replace("{job:token}", "")) < 7


def test_a_reload_takes_a_jobs_secret_away_and_gives_it_no_new_one(start, origin):
    secrets = {"TOKEN": FROM_JOB, "NEW": FROM_JOB}
    gate, jobs = start({"api": origin.service("api.test", secrets=["TOKEN"])}, secrets)
    job = jobs.start(secrets={"TOKEN": ALICE})
    assert gate.curl(*job.login, *bearer(job), URL).status == 200
    gate.save(
        {"api": origin.service("api.test", secrets=["NEW"], inject={"X-Key": "{NEW}"})},
        secrets,
        clients=FIXER,
    )
    assert gate.curl(*job.login, *bearer(job), URL).reason == "foreign_credential"
    assert gate.curl(*job.login, URL + ALICE).reason == "secret_unavailable"
    assert len(origin.seen) == 1
    assert ALICE not in gate.log.read_text()


def test_a_token_is_minted_for_the_jobs_repository_alone(start, origin, keep):
    github = keep(GitHubServer())
    services = {"api": origin.service("api.test", secrets=["TOKEN"], inject={"X-Key": "{TOKEN}"})}
    secrets = {"TOKEN": github.source(repositories=["${repo}"])}
    clients = {"coder": {"services": ["api"], "jobs": {"params": ["repo"]}}, "plain": PLAIN} | FIXER
    gate, jobs = start(services, secrets, clients)
    app, docs, unknown = (jobs.start("coder", repo=name) for name in ("app", "docs", "unknown"))
    for login in (jobs.start().login, PLAIN_LOGIN):
        assert gate.curl(*login, URL).reason == "secret_unavailable"
    assert not github.seen
    assert gate.curl(*unknown.login, URL).reason == "secret_unavailable"
    for job, name in ((app, "app"), (docs, "docs")):
        reply = gate.curl(*job.login, URL + "echo")
        assert github.asked["repositories"] == [name]
        assert origin.seen[-1].header("x-key") == github.tokens[-1]
        assert github.tokens[-1] not in reply.text
    gate.save(services | {"more": origin.service("more.test")}, secrets, clients=clients)
    gate.curl(*app.login, URL)
    assert (origin.seen[-1].header("x-key"), len(github.tokens)) == (github.tokens[0], 2)


def test_one_clients_body_place_holds_no_others_bodies(start, origin):
    services = {"api": origin.service("api.test", secrets=["TOKEN"]), "open": origin.service("api.test")}
    origin.routes["/leak"] = lambda handler: handler.reply(SECRET.encode())
    clients = FIXER | {"plain": PLAIN | {"services": ["open"]}}
    gate, jobs = start(services, {"TOKEN": {"in": ["body:key"]}}, clients)
    large = json.dumps({"text": "x" * (2 << 20)}).encode()
    upload = ["-H", "Expect:", "--json", "@-", URL + "leak"]
    assert gate.curl(*PLAIN_LOGIN, *upload, data=large).text == "*" * len(SECRET)
    assert gate.curl(*PLAIN_LOGIN, "-H", "Content-Type: image/png", "-d", "x", URL).status == 200
    assert gate.curl(*jobs.start().login, *upload, data=large).reason == "too_large"


@pytest.mark.parametrize(
    ("secret", "clients", "message"),
    [
        ({"or": [{"env": "X"}]}, FIXER, "remove `or`"),
        ({"optional": True}, FIXER, "remove `optional`"),
        ({"field": "a"}, FIXER, "remove `field`"),
        ({"ttl": "5m"}, FIXER, "remove `ttl`"),
        ({"from_job": False}, FIXER, "can only be true"),
        ({"env": "X"}, FIXER, "exactly one source"),
        ({}, FIXER | {"plain": PLAIN}, "the client plain has no `jobs`"),
    ],
)
def test_mistakes_with_from_job(policy_file, secret, clients, message):
    services = {"api": {"hosts": ["api.test"], "allow": "all", "secrets": ["TOKEN"]}}
    file = policy_file(services, {"TOKEN": FROM_JOB | secret}, clients=clients)
    with pytest.raises(PolicyError, match=message):
        load_policy(file)


def test_a_job_signs_with_its_own_aws_keys(start, origin):
    names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    service = origin.service("api.test", secrets=names, allow=["GET /", "/bucket/${job}/**"])
    gate, jobs = start({"api": service}, dict.fromkeys(names, FROM_JOB))
    one, other = (jobs.start(secrets={names[0]: f"MADEUPKEYID{n}", names[1]: ALICE}) for n in (1, 2))
    scope = f"{one.placeholders[names[0]]}/20260101/us-east-1/s3/aws4_request"
    signed = [
        "-H",
        f"Authorization: AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature={'0' * 64}",
    ]
    assert gate.curl(*one.login, *signed, URL).status == 200
    assert gate.curl(*other.login, *signed, URL).reason == "secret_not_allowed"
    assert ["Credential=MADEUPKEYID1/" in seen.header("authorization") for seen in origin.seen] == [True]
    copy = [*one.login, *signed, "-X", "PUT", f"{URL}bucket/{one.id}/b", "-H"]
    assert gate.curl(*copy, f"X-Amz-Copy-Source: bucket/{one.id}/a").status == 200
    assert "S3 copy" in gate.curl(*copy, f"X-Amz-Copy-Source: bucket/{other.id}/a").text


def test_messages_and_open_replies_get_a_token_that_is_minted_later(policy_file, keep, monkeypatch):
    monkeypatch.setenv("APP_KEY", app_key()[1])
    github = keep(GitHubServer())
    services = {
        "api": {"hosts": ["api.test"], "allow": ["WS /"], "secrets": ["TOKEN"]},
        "open": {"hosts": ["api.test"], "allow": ["WS /"]},
    }
    secrets = {"TOKEN": github.source(repositories=["${repo}"]) | {"in": ["message:token"]}}
    clients = {
        "fixer": {"services": ["api"], "jobs": {"params": ["repo"]}},
        "plain": PLAIN | {"services": ["open"]},
    }
    policy = load_policy(policy_file(services, secrets, clients=clients))
    shared = Keyring.of(policy, KEY, tokens=False, earlier=None, guard=any_source)
    one, other = (job_keyring(shared, KEY, "fixer", (("job", n), ("repo", "app")), {}, None) for n in "12")
    request = PolicyRequest(Target("https", "api.test", 443), "WS", "/", client="fixer")
    assert MessageRules.of(decide(policy, replace(request, client="plain"))) is None
    rules, masker = MessageRules.of(decide(policy, request)), one.masker(frozenset(["TOKEN"]))
    message = json.dumps({"token": one.issued["fixer"]["TOKEN"]}).encode()
    with pytest.raises(Refusal, match="another"):
        rules.plan(other, message, "fixer", text=True)
    filled = rules.plan(one, message, "fixer", text=True).apply(message, asyncio.run(one.values(["TOKEN"])))
    assert json.loads(filled) == {"token": github.tokens[0]}
    assert masker.mask(filled)[1] == 1


def test_many_clients_of_one_host_are_judged_and_masked_as_a_few_are(start, origin):
    services = {
        f"s{n}": origin.service("api.test", allow=[f"GET /{n}"], secrets=[f"S{n}"]) for n in range(20)
    }
    services["s1"]["deny"] = ["GET /denied"]
    services["api"] = origin.service("api.test")
    secrets = {f"S{n}": {"value": f"made-up-{n}-value"} for n in range(20)}
    secrets["S2"]["in"] = ["header:x-two"]
    gate, _ = start(services, secrets, {"plain": PLAIN, "rest": {"services": list(services), "jobs": {}}})
    origin.default = lambda handler: handler.reply(b"made-up-7-value made%2Dup-19-value")
    assert set(gate.curl(*PLAIN_LOGIN, URL).text) == set("* ")
    assert gate.curl(*PLAIN_LOGIN, URL + "denied").reason == "denied_by_rule"
    assert gate.curl(*PLAIN_LOGIN, "-H", "X-Two: strangers-key", URL).reason == "foreign_credential"


def test_a_jobs_minted_token_is_renewed_and_the_old_one_stays_masked(start, origin, keep, monkeypatch):
    github = keep(GitHubServer())
    services = {"api": origin.service("api.test", secrets=["TOKEN"], inject={"X-Key": "{TOKEN}"})}
    clients = {"fixer": {"services": ["api"], "jobs": {"params": ["repo"]}}}
    gate, jobs = start(services, {"TOKEN": github.source(repositories=["${repo}"])}, clients)
    origin.default = lambda handler: handler.reply(" ".join(github.tokens).encode())
    job = jobs.start(repo="docs")
    gate.curl(*job.login, URL)
    monkeypatch.setattr(Lease, "expired", property(lambda _: len(github.tokens) < 2))
    monkeypatch.setattr("exitgate.credentials.sources.lease._REFRESH_AT", 0)
    assert set(gate.curl(*job.login, URL).text) == set("* ")
    assert [seen.header("x-key") for seen in origin.seen] == github.tokens[:2]
    assert github.asked["repositories"] == ["docs"]


def test_a_clients_jobs_share_one_limit_on_refreshes_of_a_login(start, keep, tmp_path, monkeypatch):
    monkeypatch.setattr("exitgate.gate.refresh.REFRESHES_AN_HOUR", 2)
    server = keep(TokenServer(tmp_path / "tool" / "auth.json"))
    gate, jobs = start(server.services(), server.secrets(), {"fixer": {"services": ["login"], "jobs": {}}})

    def refresh(job, owner):
        form = f"grant_type=refresh_token&refresh_token={owner.placeholders['REFRESH']}"
        return gate.curl(*job.login, TOKEN_URL, "-d", form)

    one, two, three = (jobs.start() for _ in range(3))
    assert refresh(two, one).reason == "secret_not_allowed"
    for job in (one, two):
        assert json.loads(refresh(job, job).body)["access_token"] == job.placeholders["ACCESS"]
    assert refresh(three, three).reason == "rate_limited"
    assert server.login_works
