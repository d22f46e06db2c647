"""A request whose origin failed has the status that its client got."""

import socket

import pytest

import exitgate
from exitgate.network import system
from exitgate.review.query.filters import RequestFilter
from exitgate.review.web.queries import newest
from tests.review.commands import audit, objects
from tests.review.databases import watching


def assert_every_reader_has(status, gate):
    where = ("--state", gate.state.directory)
    assert f"  {status} " in audit("show", *where).stdout
    assert [row["status"] for row in objects("show", *where)] == [status]
    assert objects("sql", "SELECT status FROM requests", *where) == [{"status": status}]
    assert [request.status for request in exitgate.read_log(gate.state.audit_path)] == [status]
    with watching(gate.state.audit_path) as database:
        [row] = newest(database, RequestFilter(), {"text": str(status), "reason": "upstream_error"}, 5).rows
    assert row["status"] == status


def test_a_refused_connection(start_gate, origin):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        service = origin.service("api.test") | {"connect_to": f"127.0.0.1:{closed.getsockname()[1]}"}
        gate = start_gate({"api": service}, {})
        assert gate.curl("https://api.test/x").status == 502
    gate.wait_for("response")
    assert_every_reader_has(502, gate)


@pytest.mark.parametrize(("failure", "status"), [(socket.gaierror, 502), (TimeoutError, 504)])
def test_a_host_that_was_not_found(start_gate, monkeypatch, failure, status):
    async def lookup(name):
        raise failure

    monkeypatch.setattr(system, "lookup", lookup)
    gate = start_gate({"api": {"hosts": ["api.test"], "allow": "all"}}, {})
    assert gate.curl("https://api.test/x").status == status
    assert_every_reader_has(status, gate)
