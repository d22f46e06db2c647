"""A request whose origin failed has the status that its client got."""

import socket

from exitgate.review.query.filters import RequestFilter
from exitgate.review.web.queries import newest
from tests.review.commands import audit, objects
from tests.review.databases import watching


def test_every_reader_has_the_502(start_gate, origin):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        service = origin.service("api.test") | {"connect_to": f"127.0.0.1:{closed.getsockname()[1]}"}
        gate = start_gate({"api": service}, {})
        assert gate.curl("https://api.test/x").status == 502
    gate.wait_for("response")
    where = ("--state", gate.state.directory)
    assert "  502 " in audit("show", *where).stdout
    assert [row["status"] for row in objects("show", *where)] == [502]
    assert objects("sql", "SELECT status FROM requests", *where) == [{"status": 502}]
    with watching(gate.state.audit_path) as database:
        [row] = newest(database, RequestFilter(), {"text": "502"}, 5).rows
    assert (row["status"], row["response_reason"]) == (502, "upstream_error")
