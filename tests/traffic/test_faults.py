"""An exception at any stage gives a denial or a broken connection, a record, and no leak."""

import gzip
import pkgutil
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from websockets.exceptions import ConnectionClosed

from exitgate.network.authority import CertificateAuthority
from tests.support.gate import SECRET, exchange
from tests.support.websocket import WebSocketOrigin, open_websocket

BEFORE_SENDING = [
    "gate.pipeline:Gate.intercepts",
    "gate.senders:identify",
    "gate.pipeline:Gate.certificate_for",
    "engine.transport.tls:_leaf_context",
    "engine.transport.connection:Connection.secure",
    "engine.mitm.http1:_read_fields",
    "gate.attempt:Attempt.__post_init__",
    "gate.verdicts:limit_upload",
    "gate.normalise:target_of",
    "gate.normalise:normalise",
    "gate.pipeline:decide",
    "gate.verdicts:enforce",
    "credentials.inject.head:plan",
    "gate.verdicts:Rates.spend",
    "network.resolver:Resolver.resolve",
    "credentials.keyring:Keyring.values",
    "gate.attempt:Attempt.request_record",
    "audit.writer:AuditLog.write",
    "credentials.inject.head:HeadPlan.apply",
    "credentials.keyring:Keyring.masker",
    "engine.relay:choose_protocol",
    "engine.transport.pool:dial",
    "engine.transport.dial:origin_context",
    "engine.relay:outbound",
    "engine.mitm.http1:Http1Client.send_head",
]
AFTER_SENDING = [
    "engine.mitm.http1:Http1Client.send_part",
    "engine.mitm.http1:_response_size",
    "gate.masking:MaskingFilter.head",
    "http.codings:Decoder.feed",
    "credentials.mask.masker:MaskStream.feed",
    "credentials.mask.masker:MaskStream.flush",
    "gate.masking:MaskingFilter.trailers",
]


@pytest.fixture
def fail_once(monkeypatch):
    """The named function raises on its next call, with the secret in its message."""

    def arm(name):
        module, _, path = name.partition(":")
        owner_path, _, attribute = path.rpartition(".")
        owner = pkgutil.resolve_name(f"exitgate.{module}:{owner_path}")
        original = getattr(owner, attribute)

        def fail(*arguments, **keywords):
            monkeypatch.setattr(owner, attribute, original)
            raise RuntimeError(SECRET)

        monkeypatch.setattr(owner, attribute, fail)

    return arm


def leak(handler):
    handler.start(fields={"Content-Encoding": "gzip", "X-Echo": SECRET})
    handler.chunk(gzip.compress(f"line\n{SECRET}".encode()))
    handler.wfile.write(f"0\r\nX-Echo: {SECRET}\r\n\r\n".encode())


@pytest.mark.parametrize("stage", BEFORE_SENDING + AFTER_SENDING)
def test_a_fault_denies_or_breaks_is_recorded_and_leaks_nothing(
    gate, origin, version, fail_once, capfd, stage
):
    origin.default = leak
    request = [version, "-H", gate.bearer, "-H", "Accept-Encoding: gzip", "-d", "body", "https://api.test/"]
    fail_once(stage)
    reply = gate.curl(*request)

    assert reply.exit_code != 0 or reply.reason == "internal_error"
    assert origin.seen == [] or stage in AFTER_SENDING
    [record] = gate.wait_for("request")
    outcome = record["detail"] if record["verdict"] == "deny" else gate.wait_for("response")[0]["error"]
    assert "The gate failed (RuntimeError)" in outcome
    stderr = capfd.readouterr().err
    assert "internal error (RuntimeError)" in stderr
    assert "0123456789" not in stderr + reply.head + reply.text + gate.log.read_text()
    assert gate.curl(*request).body.startswith(b"line\n***")


def test_a_ca_that_expires_while_the_gate_runs_is_explained_in_the_log(start_gate, monkeypatch):
    years = timedelta()
    monkeypatch.setattr(
        CertificateAuthority,
        "open",
        partial(CertificateAuthority.open, clock=lambda: datetime.now(UTC) + years),
    )
    gate = start_gate({})
    assert gate.curl("https://api.test/").status == 403
    years = timedelta(days=20 * 365)
    assert gate.curl("https://api.test/").exit_code != 0
    assert all(words in gate.wait_for("request", 2)[1]["detail"] for words in ("expired", "to get a new CA"))


def test_a_fault_in_writing_the_denial_still_denies(gate, origin, fail_once):
    fail_once("gate.attempt:reply")
    reply = gate.curl("-H", "Authorization: strangers", "https://api.test/")
    assert (reply.exit_code != 0 or reply.status >= 400, origin.connections) == (True, 0)
    assert gate.records()[0]["reason"] == "foreign_credential"


def test_a_fault_in_request_trailers_never_completes_the_upload(gate, origin, fail_once):
    fail_once("gate.pipeline:Gate.filter_trailers")
    with gate.tls("api.test") as sock:
        head = b"PUT / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n"
        assert exchange(sock, head + b"1\r\nx\r\n0\r\nX: 1\r\n\r\n").reason == "internal_error"
    assert not any(seen.sha256 for seen in origin.seen)


def test_a_fault_in_masking_a_websocket_message_ends_it(start_gate, keep, fail_once):
    origin = keep(WebSocketOrigin(lambda peer: (peer.recv(), peer.send(SECRET))))
    gate = start_gate({"api": origin.service("api.test", secrets=["TOKEN"])})
    with open_websocket(gate) as client:
        fail_once("credentials.mask.masker:Masker.mask")
        client.send("go")
        with pytest.raises(ConnectionClosed):
            client.recv(20)
    assert "The gate failed" in gate.wait_for("response")[0]["error"]
