"""Signing through the real gate. The origin's check is written from the specification, without botocore."""

import hashlib
import hmac
import re
import threading
from urllib.parse import parse_qsl, quote

import pytest

from tests.approvals.test_held import Person
from tests.support.gate import read_reply
from tests.support.origin import reads_body, tls_context

KEYS = {
    "AWS_ACCESS_KEY_ID": "MADEUPKEYID012345678",
    "AWS_SECRET_ACCESS_KEY": "madeup/secret+key0123456789",
    "AWS_SESSION_TOKEN": "madeup/session+token0123456789==",
}


@pytest.fixture
def gate(start_gate, origin, other, monkeypatch, capfd):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    services = {
        "aws": origin.service("api.test", secrets=list(KEYS), allow=["/", "/mine/**"], ask="/held"),
        "open": origin.service("api.test", allow="/open"),
        "other": other.service("other.test"),
    }
    gate = start_gate(services, {name: {"value": value} for name, value in KEYS.items()})
    yield gate
    assert "madeup" not in "".join([*capfd.readouterr(), gate.log.read_text()]).lower()


def authorization(gate, service="s3", key=None):
    scope = f"{key or gate.placeholders['AWS_ACCESS_KEY_ID']}/20200101/eu-west-1/{service}/aws4_request"
    signed = "connection;host;x-amz-date;x-amz-meta-a"
    return f"Authorization: AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders={signed}, Signature={'0' * 64}"


def send(gate, *arguments):
    reply = gate.curl("-H", "X-Amz-Date: 20200101T000000Z", *arguments)
    assert "madeup" not in (reply.head + reply.text).lower()
    return reply


def verify(seen):
    """Gives the names of the signed headers."""
    key_id, scope, names, signature = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)",
        seen.header("authorization"),
    ).groups()
    path, _, query = seen.path.partition("?")
    pairs = sorted(
        (quote(k, safe=""), quote(v, safe="")) for k, v in parse_qsl(query, keep_blank_values=True)
    )
    lines = [seen.method, path if "/s3/" in scope else quote(path), "&".join(map("=".join, pairs))]
    for name in names.split(";"):
        lines.append(f"{name}:" + ",".join(" ".join(v.split()) for k, v in seen.fields if k.lower() == name))
    lines += ["", names, seen.header("x-amz-content-sha256") or seen.sha256]
    digest = hashlib.sha256("\n".join(lines).encode("latin-1")).hexdigest()
    key = b"AWS4" + KEYS["AWS_SECRET_ACCESS_KEY"].encode()
    for text in [
        *scope.split("/"),
        "\n".join(["AWS4-HMAC-SHA256", seen.header("x-amz-date"), scope, digest]),
    ]:
        key = hmac.digest(key, text.encode(), "sha256")
    assert (key_id, signature) == (KEYS["AWS_ACCESS_KEY_ID"], key.hex())
    assert seen.header("x-amz-security-token") == KEYS["AWS_SESSION_TOKEN"]
    assert not seen.header("x-amz-date").startswith("2020")
    assert KEYS["AWS_SECRET_ACCESS_KEY"] not in str(seen.fields)
    return names.split(";")


@pytest.mark.parametrize(("service", "path"), [("s3", "/mine//a%20b"), ("lambda", "/mine/a%3Ab")])
def test_the_request_is_signed_as_it_is_sent(gate, origin, version, service, path):
    headers = ["-H", authorization(gate, service), "-H", "X-Amz-Meta-A: é   b", "-H", "X-Amz-Meta-A: c"]
    token = ["-H", f"X-Amz-Security-Token: {gate.placeholders['AWS_SESSION_TOKEN']}"]
    assert (
        send(gate, version, *headers, *token, "-d", "body", f"https://api.test{path}?z=a/b&acl").status == 200
    )
    assert verify(origin.seen[0]) == ["host", "x-amz-date", "x-amz-meta-a", "x-amz-security-token"]
    assert (origin.seen[0].body, gate.records()[0]["secrets"]) == (b"body", sorted(KEYS))


@pytest.mark.parametrize("payload", ["UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER", "ab" * 32])
def test_an_upload_reaches_the_origin_before_it_has_ended(gate, origin, payload):
    begun = threading.Event()

    @reads_body
    def upload(handler):
        begun.set()
        handler.read_body()
        handler.reply()

    origin.default = upload
    lines = [
        "PUT /mine/a HTTP/1.1",
        "Host: api.test",
        authorization(gate),
        f"X-Amz-Content-SHA256: {payload}",
    ]
    with gate.tls("api.test") as sock:
        sock.sendall("\r\n".join([*lines, "Content-Length: 400000", "", "a" * 200_000]).encode())
        assert begun.wait(20)
        sock.sendall(b"b" * 200_000)
        assert read_reply(sock).status == 200
    assert "x-amz-content-sha256" in verify(origin.seen[0])
    assert origin.seen[0].size == 400_000


def test_a_held_request_is_signed_once_it_is_approved(gate, origin, keep, tmp_path):
    person = keep(Person(gate))
    (body := tmp_path / "body").write_bytes(b"a" * 300_000)
    reply = person.send(
        "-H", authorization(gate, "sqs"), "--data-binary", f"@{body}", "https://api.test/held"
    )
    held = person.sees()
    assert "madeup" not in str(held).lower()
    person.types("approve", held["id"])
    assert (reply().status, origin.seen[0].size) == (200, 300_000)
    assert "host" in verify(origin.seen[0])


def test_what_cannot_be_signed_is_refused_by_name(gate, origin):
    key, url, signed = gate.placeholders["AWS_ACCESS_KEY_ID"], "https://api.test/mine/a", authorization(gate)
    chunked = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
    for name, arguments in {
        chunked: ["-H", signed, "-H", f"X-Amz-Content-SHA256: {chunked}", url],
        "unknown X-Amz-Content-SHA256": ["-H", signed, "-H", "X-Amz-Content-SHA256: other", url],
        "SigV4A": ["-H", signed.replace("HMAC", "ECDSA-P256"), url],
        "Signature Version 2": ["-H", f"Authorization: AWS {key}:c2ln", url],
        "presigned URL": [f"{url}?X-Amz-Credential={key}%2F20200101&X-Amz-Signature=00"],
        "S3 Express": ["-H", authorization(gate, "s3express"), url],
        "one well-formed": ["-H", signed, "-H", authorization(gate, key="STRANGERSKEY"), url],
        "only for signing": ["-H", f"X-Api-Key: {gate.placeholders['AWS_SECRET_ACCESS_KEY']}", url],
        "no service that allows": ["-H", signed, "https://api.test/open"],
        "lists that secret": ["-H", signed, "https://other.test/"],
    }.items():
        reply = send(gate, *arguments)
        assert (reply.reason, name in reply.text) == ("secret_not_allowed", True), reply.text
    assert not origin.seen


def test_sts_may_say_who_is_calling_and_may_mint_nothing(gate, origin):
    signed, who = ["-H", authorization(gate, "sts")], "Action=GetCallerIdentity&Version=2011-06-15"
    for arguments in (
        ["-d", "Action=GetSessionToken", "https://api.test/"],
        ["-d", who, "https://api.test/?Action=AssumeRole"],
        [
            "-d",
            f"{who}&%41ction=AssumeRole",
            "-H",
            "X-Amz-Content-SHA256: UNSIGNED-PAYLOAD",
            "https://api.test/",
        ],
    ):
        assert "signs only GetCallerIdentity" in send(gate, *signed, *arguments).text
    assert send(gate, *signed, "-d", who, "https://api.test/").status == 200
    assert [(seen.body.decode(), bool(verify(seen))) for seen in origin.seen] == [(who, True)]


@pytest.mark.parametrize(
    ("url", "allowed", "refused"),
    [
        (
            "api.test/mine/b",
            ["mine/a", "/mine%2Fa%20b?versionId=1"],
            ["theirs/a", "mine/../theirs/a", "open/a"],
        ),
        ("one.s3.api.test/b", ["one/a", "two/mine/a"], ["two/a", "three/mine/a", "one/held", "one/a+b"]),
    ],
    ids=["bucket in the path", "bucket in the host"],
)
def test_a_copy_is_signed_only_if_its_source_may_be_read(start_gate, origin, url, allowed, refused):
    origin.tls = tls_context("api.test", "one.s3.api.test")
    services = {
        "paths": origin.service("api.test", "two.s3.api.test", secrets=list(KEYS), allow="/mine/**"),
        "open": origin.service("api.test", allow="/open/**"),
        "one": origin.service("one.s3.api.test", secrets=list(KEYS), ask="/held", deny="/a%20b"),
    }
    gate = start_gate(services, {name: {"value": value} for name, value in KEYS.items()})
    put = ["-X", "PUT", "-H", authorization(gate)]
    for source in [*refused, "arn:aws:s3:eu-west-1:1:accesspoint/a/object/b", "mine/a?b"]:
        reply = send(gate, *put, "-H", f"X-Amz-Copy-Source: {source}", f"https://{url}")
        assert (reply.reason, "S3 copy" in reply.text) == ("secret_not_allowed", True), source
    assert "S3 copy" in send(gate, *put, f"https://{url}?x-amz-copy-source={refused[0]}").text
    assert not origin.seen
    for source in allowed:
        assert send(gate, *put, "-H", f"X-Amz-Copy-Source: {source}", f"https://{url}").status == 200, source


def test_a_strangers_keys_are_refused(gate, origin):
    url, signed = "https://api.test/mine/a", authorization(gate)
    for arguments in (
        ["-H", authorization(gate, key="STRANGERSKEY"), url],
        ["-H", signed, "-H", "X-Amz-Security-Token: strangers-token", url],
        ["-H", signed, f"{url}?X-Amz-Signature=00"],
        [f"{url}?AWSAccessKeyId=STRANGERSKEY&Signature=00"],
    ):
        assert send(gate, *arguments).reason == "foreign_credential"
    assert not origin.seen


def test_a_body_that_is_too_large_to_hash_is_refused(gate):
    reply = send(
        gate,
        "-H",
        authorization(gate),
        "-H",
        "Content-Length: 40000000",
        "-d",
        "a",
        "https://api.test/mine/a",
    )
    assert (reply.status, reply.reason) == (413, "too_large")


def test_the_token_is_masked_in_the_hex_that_s3_quotes(gate, origin):
    def mismatch(handler):
        token = handler.seen.header("x-amz-security-token")
        handler.reply(f"{token}\n{f':{token}.'.encode().hex(' ')}".encode(), 403)

    origin.default = mismatch
    assert re.fullmatch(
        r"\*+\n3a \*+ 2e", send(gate, "-H", authorization(gate), "https://api.test/mine/a").text
    )


def test_a_redacted_body_is_signed_as_it_is_sent(start_gate, origin):
    service = origin.service("api.test", secrets=list(KEYS), scan="redact")
    gate = start_gate({"aws": service}, {name: {"value": value} for name, value in KEYS.items()})
    body = "ghp_" + "notReal12" * 4
    assert send(gate, "-H", authorization(gate, "bedrock"), "-d", body, "https://api.test/").status == 200
    assert verify(origin.seen[0]) and origin.seen[0].body.startswith(b"REDACTED")
