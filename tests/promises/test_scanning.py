"""`scan` keeps promises 2, 4, 5, 7 and 8. The kinds of key are tested with the scanner."""

import base64
import gzip
import hashlib
import json
import re
import subprocess

import pytest
import yaml
from click.testing import CliRunner
from websockets.exceptions import ConnectionClosed

import exitgate
from exitgate.approvals.client import ApprovalClient
from exitgate.cli.explain import explain
from exitgate.credentials.scan.scanner import BLOCK, MAX_MATCHES, Scanner
from exitgate.engine.transport.scheduler import Scheduler
from exitgate.gate.redaction import BodyRedactor, mark
from exitgate.limits import MAX_FINDINGS
from exitgate.server import reload
from tests.support import http2
from tests.support.gate import SECRET, InProcessGate, eventually, read_reply
from tests.support.origin import ScriptedOrigin, read_all, tls_context
from tests.support.websocket import WebSocketOrigin, open_websocket

URL = "https://api.test/"
MIB = 1 << 20
POST = ["--data-binary", "@-"]
JSON = ["-H", "Content-Type: application/json", *POST]


def made_up_key(number=0):
    return "ghp_" + hashlib.sha256(b"%d" % number).hexdigest()[:36]


KEY = made_up_key()
RAW = KEY.encode()
MARK = mark(len(KEY))
AWS_KEY = "AKIA" + "MADEUP2345MADEUP"


@pytest.fixture
def scanning(start_gate, origin):
    return lambda mode, to=origin, **more: start_gate({"api": to.service("api.test", scan=mode, **more)})


def places(record):
    return [finding["place"] for finding in record.get("findings", ())]


def chunked(sock, *chunks, trailer=b""):
    sock.sendall(b"POST / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n")
    for chunk in chunks:
        sock.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))
    sock.sendall(b"0\r\n%b\r\n" % trailer)
    return read_reply(sock)


def test_a_key_is_denied_before_any_look_up(start_gate, lookups):
    service = {"hosts": ["*.api.test"], "allow": "all", "scan": "deny"}
    gate, url = start_gate({"api": service}, report_only=True), "https://a.api.test/"
    for place, arguments, data in [
        ("host", [f"https://{AWS_KEY}.api.test/"], None),
        ("path", [url + KEY.replace("_", "%5F")], None),
        ("query", [f"{url}?{KEY}=1"], None),
        ("header:x-note", ["-H", f"X-Note: {KEY}", url], None),
        ("header", ["-H", f"{KEY}: 1", url], None),
        ("header:authorization", ["-u", f"me:{KEY}", url], None),
        ("body", [*POST, url], b" " * (MIB - len(KEY)) + RAW),
        ("body", [*POST, "-H", "Content-Encoding: gzip", url], gzip.compress(RAW)),
    ]:
        reply = gate.curl("--http1.1", *arguments, data=data)
        record = gate.records()[-1]
        assert (reply.status, reply.reason, places(record)) == (403, "secret_found", [place])
        assert all(record["findings"][0][name] in reply.text for name in ("kind", "place", "fingerprint"))
        for key in (KEY[4:], AWS_KEY.lower()):
            assert key not in (reply.text + gate.log.read_text()).lower()
    assert lookups == []


def test_a_split_key_and_a_trailer_are_denied_before_any_connection(scanning, origin):
    gate = scanning("deny")
    assert chunked(gate.tls("api.test"), RAW[:9], RAW[9:]).reason == "secret_found"
    assert chunked(gate.tls("api.test"), b"x", trailer=b"Note: %b\r\n" % RAW).reason == "secret_found"
    client = http2.client(gate, "api.test")
    stream = client.start(end=False, method="POST")
    client.send_body(stream, RAW[:9], end=False)
    client.send_body(stream, RAW[9:])
    assert client.finish(stream).reason == "secret_found"
    assert [places(record) for record in gate.records()] == [["body"], ["trailer:note"], ["body"]]
    assert origin.connections == 0


def test_a_long_upload_is_broken_off_before_the_key(scanning, keep, version):
    received = []
    origin = keep(ScriptedOrigin(lambda sock: received.append(read_all(sock)), tls_context("api.test")))
    gate = scanning("deny", origin)
    body = b" " * (30 * BLOCK - 9) + RAW + b" " * MIB
    assert gate.curl(version, *POST, URL, data=body).reason == "secret_found"
    assert b"ghp_" not in eventually(lambda: received)[0]
    assert (places(gate.records()[0]), places(gate.wait_for("response")[0])) == ([], ["body"])


def test_redact_changes_only_the_key(start_gate, origin, version):
    service = origin.service("api.test", scan="redact", secrets=["TOKEN"])
    gate = start_gate({"api": service}, {"TOKEN": {"in": ["header:authorization", "body:token"]}})
    body = json.dumps({"text": f'a\n{KEY}\n"{SECRET}"', "token": gate.placeholder}).encode()
    arguments = ["-H", gate.bearer, "-H", f"X-Note: {KEY}", f"{URL}a/{KEY}?q={KEY}"]
    assert gate.curl(version, *JSON, *arguments, data=body).status == 200
    seen, text = origin.seen[0], MARK.decode()
    assert (seen.path, seen.header("x-note")) == (f"/a/{text}?q={text}", text)
    assert seen.header("authorization") == f"Bearer {SECRET}"
    assert json.loads(seen.body) == {"text": f'a\n{text}\n"{mark(len(SECRET)).decode()}"', "token": SECRET}
    assert places(gate.records()[0]) == ["path", "query", "header:x-note", "body", "body"]
    assert "findings" not in gate.wait_for("response")[0]


def test_redact_in_a_login_a_coding_a_stream_and_a_trailer(scanning, origin):
    gate = scanning("redact")
    gate.curl("-u", f"me:{KEY}", *POST, "-H", "Content-Encoding: gzip", URL, data=gzip.compress(b"a " + RAW))
    seen = origin.seen[-1]
    assert (seen.login.encode(), seen.body, seen.header("content-encoding")) == (
        b"me:" + MARK,
        b"a " + MARK,
        None,
    )
    gate.curl(*POST, "-H", "Content-Encoding: gzip", URL, data=(clean := gzip.compress(b"a")))
    assert origin.seen[-1].body == clean
    start = b" " * (30 * BLOCK - 9)
    chunked(gate.tls("api.test"), RAW + start + RAW[:9], RAW[9:], trailer=b"Note: %b\r\n" % RAW)
    assert origin.seen[-1].body == MARK + start + MARK
    assert MARK in origin.seen[-1].trailers
    assert places(gate.wait_for("response", 3)[-1]) == ["body", "trailer:note"]


@pytest.mark.both_engines
def test_what_cannot_be_redacted_or_read_is_refused(scanning, origin):
    gate = scanning("redact")
    checksum = base64.b64encode(hashlib.md5(RAW).digest()).decode()
    for header, data, reason in [
        (f"Content-MD5: {checksum}", RAW, "secret_found"),
        (f"X-Amz-Content-SHA256: {hashlib.sha256(RAW).hexdigest()}", RAW, "secret_found"),
        (f"{KEY}: 1", b"", "secret_found"),
        ("Content-Encoding: compress", b"a", "bad_request"),
        ("Content-Encoding: gzip", RAW, "bad_request"),
        ("Content-Encoding: gzip", gzip.compress(b" " * MIB) * 33, "too_large"),
    ]:
        assert gate.curl(*POST, "-H", header, URL, data=data).reason == reason
    assert origin.connections == 0


def test_log_changes_nothing_and_its_findings_are_bounded(scanning, origin):
    gate = scanning("log")
    body = " ".join(made_up_key(number // 2) for number in range(4 * MAX_FINDINGS)).encode()
    gate.curl(*POST, URL, data=body)
    gate.curl(*POST, "-H", "Content-Encoding: compress", URL, data=b"a")
    assert [seen.body for seen in origin.seen] == [body, b"a"]
    many, unread = (record["findings"] for record in gate.records())
    assert len(many) == len({finding["fingerprint"] for finding in many}) == MAX_FINDINGS
    assert [finding["kind"] for finding in unread] == ["unscanned"]


def test_a_large_request_to_a_model_is_redacted_before_it_is_sent(scanning, origin):
    gate = scanning("redact", allow=["model /v1/messages"])
    message = {"role": "user", "content": f"{KEY}\n" + "word " * (MIB // 2) + KEY}
    body = json.dumps({"model": "m", "max_tokens": 1, "messages": [message]}).encode()
    assert gate.curl(*JSON, f"{URL}v1/messages", data=body).status == 200
    assert origin.seen[0].body == body.replace(RAW, MARK)
    assert places(gate.records()[0]) == ["body"]


def test_a_grpc_message_is_not_held_back(scanning, keep):
    received = bytearray()

    def note(sock):
        while data := sock.recv(65536):
            received.extend(data)

    gate = scanning("redact", keep(ScriptedOrigin(note, tls_context("api.test"))))
    client = http2.client(gate, "api.test")
    stream = client.start(fields=[("content-type", "application/grpc")], end=False, method="POST")
    for count in (1, 2):
        client.send_body(stream, b"\0" + len(RAW).to_bytes(4) + RAW[:9], end=False)
        client.send_body(stream, RAW[9:], end=False)
        eventually(lambda count=count: received.count(MARK) == count)
    assert b"ghp_" not in received


@pytest.mark.parametrize("padding", [0, 2 * MIB])
def test_a_person_is_shown_what_will_be_sent(scanning, origin, tmp_path, padding):
    gate = scanning("redact", ask="all")
    (tmp_path / "body").write_bytes(body := RAW + b" " * padding)
    command = gate.curl_command("--data-binary", f"@{tmp_path}/body", URL + KEY)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL):
        approvals = ApprovalClient(gate.state.directory, pytest.fail)
        held = eventually(approvals.waiting)[0]
        approvals.answer(held.id, approve=True, seconds=None)
    assert origin.seen[0].body == body.replace(RAW, MARK)
    assert (held.url, held.body_sha256) == (URL + MARK.decode(), origin.seen[0].sha256)
    assert KEY not in gate.log.read_text()


def test_a_held_request_shows_no_key_and_hides_nothing_else(scanning, origin):
    gate, line = scanning("log", ask="all"), "aB" * 32
    body = "-----BEGIN PRIVATE" + f" KEY-----\n{line}\ndrop table\n{line}\n"
    with subprocess.Popen(gate.curl_command("-u", f"me:{KEY}", "-d", body, URL), stdout=subprocess.DEVNULL):
        approvals = ApprovalClient(gate.state.directory, pytest.fail)
        held = eventually(approvals.waiting)[0]
        approvals.answer(held.id, approve=False, seconds=None)
    assert any(header.endswith(": Basic me:{key:github_token}") for header in held.headers)
    assert "drop table" in held.body and line not in held.body


@pytest.fixture
def echo(keep):
    def repeat(connection):
        for message in connection:
            connection.send(message)

    return keep(WebSocketOrigin(repeat))


def test_websocket_messages(scanning, echo):
    gate = scanning("redact", echo)
    with open_websocket(gate) as websocket:
        websocket.send([KEY[:9], KEY[9:]])
        assert websocket.recv() == MARK.decode()
    assert places(gate.wait_for("response")[0]) == ["message"]

    gate = scanning("deny", echo)
    with open_websocket(gate) as websocket:
        websocket.send(RAW)
        with pytest.raises(ConnectionClosed, match="secret_found"):
            websocket.recv()
    handshake, message = gate.records()
    assert (message["message_of"], places(message)) == (handshake["id"], ["message"])


def test_a_stricter_scan_ends_what_is_still_sending(start_gate, origin, other, echo, monkeypatch):
    monkeypatch.setattr(reload, "POLL_SECONDS", 0.03)

    def services(**scan):
        return {"api": echo.service("api.test", **scan), "other": other.service("other.test", **scan)}

    gate = start_gate(services())
    saved = []
    other.routes["/slow"] = lambda handler: (eventually(lambda: saved), handler.reply(b"done"))
    download, upload = gate.tls("other.test"), gate.tls("other.test")
    download.sendall(b"GET /slow HTTP/1.1\r\nHost: other.test\r\n\r\n")
    upload.sendall(b"POST / HTTP/1.1\r\nHost: other.test\r\nContent-Length: 99\r\n\r\nstart")
    eventually(lambda: len(other.seen) == 2)
    with open_websocket(gate) as websocket:
        gate.save(services(scan="log"))
        with pytest.raises(ConnectionClosed):
            websocket.recv(20)
    assert "scanned" in read_reply(upload).text
    saved.append(True)
    assert read_reply(download).body == b"done"

    with open_websocket(gate) as websocket:
        gate.save(services(scan="deny"))
        with pytest.raises(ConnectionClosed):
            websocket.recv(20)


def test_the_log_holds_no_key_without_scan(start_gate, lookups):
    gate = start_gate({"api": {"hosts": ["*.api.test"], "allow": ["GET /**", "model /m"]}})
    call = {"model": "m", "messages": [], "tools": [{"type": "." * 20 + KEY}]}
    replies = [
        gate.curl(*JSON, "https://a.api.test/m", data=json.dumps(call).encode()),
        gate.curl(f"https://{AWS_KEY}.api.test/{KEY}?{KEY}=1"),
        gate.curl("-X", KEY, f"https://a.api.test/{KEY}"),
        gate.curl(f"https://{AWS_KEY}.unlisted.test/"),
    ]
    assert gate.records("lookup")[0]["host"] == "{key:aws_access_key_id}.api.test"
    assert gate.records()[1]["path"] == "/{key:github_token}"
    everything = (gate.log.read_text() + "".join(reply.text for reply in replies)).lower()
    assert KEY[:9] not in everything and AWS_KEY.lower() not in everything


def test_a_pattern_is_kept_out_of_the_log_and_the_redacted_path_is_judged(keep, policy_file, origin):
    services = {"api": origin.service("api.test", scan="redact", allow=["GET /staff/*", "GET /a/*/*"])}
    gate = keep(InProcessGate(policy_file(services, patterns={"employee": "EMP[-/][0-9]{8}"})))
    assert gate.curl(f"{URL}staff/EMP-12345678").status == 200
    assert gate.curl(f"{URL}a/EMP/12345678").reason == "request_not_allowed"
    assert gate.curl("https://emp-12345678.test/EMP-12345678").reason == "host_not_allowed"
    assert [seen.path for seen in origin.seen] == ["/staff/REDACTED****"]
    assert "12345678" not in gate.log.read_text()


@pytest.mark.parametrize("mode", ["redact", "log"])
def test_a_broad_pattern_spares_a_login_and_its_matches_are_bounded(keep, policy_file, origin, mode):
    services = {"api": origin.service("api.test", scan=mode, secrets=["TOKEN"])}
    gate = keep(InProcessGate(policy_file(services, {"TOKEN": {}}, patterns={"broad": "bWU6[A-Za-z0-9]+|~"})))
    assert gate.curl("-u", f"me:{gate.placeholder}", URL).status == 200
    assert origin.seen[0].login == f"me:{SECRET}"
    many = "~" * (MAX_MATCHES + 1)
    for place, reply in [("body", gate.curl("-d", many, URL)), ("path", gate.curl(URL + many))]:
        assert reply.reason == (None if mode == "log" else "too_large"), place
    assert [places(record) for record in gate.records()] == (
        [[], ["body"], ["path"]] if mode == "log" else [[]] * 3
    )
    assert "~" not in gate.log.read_text()


def test_the_denial_says_how_to_excuse_a_find(scanning, origin, monkeypatch):
    monkeypatch.setattr(reload, "POLL_SECONDS", 0.03)
    gate = scanning("deny")
    excuse = re.search(r"not_secrets: \[.*\]", gate.curl(URL + KEY).text)[0]
    gate.save({"api": origin.service("api.test", scan="deny")}, **yaml.safe_load(excuse))
    assert gate.curl(URL + KEY).status == 200


def test_a_body_that_is_held_whole_is_scanned_in_turns(scanning, origin, monkeypatch):
    steps = []
    search, pause = Scanner.search, Scheduler.pause
    monkeypatch.setattr(Scanner, "search", lambda *both: steps.append("s") or search(*both))
    monkeypatch.setattr(Scheduler, "pause", lambda share: steps.append("p") or pause(share))
    assert scanning("redact").curl(*POST, URL, data=b" " * MIB).status == 200
    after_the_head = "".join(steps).lstrip("s")
    assert after_the_head.count("s") >= MIB // BLOCK and "ssss" not in after_the_head


def test_the_strictest_mode_holds_and_a_tunnel_has_none(policy_file):
    services = {
        "api": {"hosts": ["api.test"], "allow": "all", "scan": "log"},
        "everywhere": {"hosts": ["*.test.example", "api.test"], "scan": "redact"},
    }
    done = CliRunner().invoke(explain, ["-p", str(policy_file(services)), "GET", URL])
    assert "scan     redact" in done.output
    with pytest.raises(exitgate.PolicyError, match="there can be no `scan`"):
        exitgate.load_policy(policy_file({"db": {"hosts": ["db.test:5432"], "tcp": True, "scan": "log"}}))
    with pytest.raises(exitgate.PolicyError, match="redact"):
        exitgate.load_policy(policy_file({"api": services["api"] | {"scan": "block"}}))


def test_json_stays_valid_whatever_a_pattern_matches():
    text = json.dumps({"a": 'x\n"é\\', "b": [-10.5e30, True, None], "c": "ü"}).encode() + b" "
    text = text.replace(b"\\u00fc", "ü".encode())
    for start in range(1, len(text)):
        for end in range(start + 1, len(text)):
            redactor = BodyRedactor()
            after = redactor.overwrite(text[:start], []) + redactor.overwrite(
                text[start:], [(0, end - start)]
            )
            assert len(after) == len(text)
            json.loads(after)
