import gzip
import subprocess
import sys
from dataclasses import asdict
from typing import get_type_hints

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitgate.audit.records import RequestRecord, ResponseRecord
from exitgate.audit.requests import LoggedRequest, exchanges, read_requests
from exitgate.audit.schema import json_schema
from exitgate.errors import UserError
from tests.review.commands import audit, objects, text
from tests.review.records import denied, request, response


def test_gates_that_use_the_same_id_are_kept_apart():
    records = [request(chain="a"), request(chain="b"), response(chain="b"), response(chain="a", status=404)]
    assert [exchange.response["status"] for exchange in exchanges(records)] == [404, 200]


def test_copies_of_a_request_take_the_copies_of_its_response_in_turn():
    records = [request(seq=1), request(seq=2), response(seq=3), response(seq=4)]
    assert [(e.request, e.response) for e in exchanges(records)] == [
        (records[0], records[2]),
        (records[1], records[3]),
    ]


def test_a_request_that_never_ends_holds_back_only_a_window():
    records = iter([request("open"), *(denied(str(number)) for number in range(10))])
    assert next(exchanges(records, window=3)).request["id"] == "open"
    assert len(list(records)) == 7


@given(
    st.lists(st.tuples(st.sampled_from([request, denied, response]), st.sampled_from("abc"))),
    st.integers(0, 5),
)
def test_every_record_comes_out_once_and_requests_keep_their_order(steps, window):
    records = [make(id, seq=seq) for seq, (make, id) in enumerate(steps)]
    joined = list(exchanges(records, window))
    assert [e.request for e in joined if e.request] == [r for r in records if r["event"] == "request"]
    responses = sorted((e.response for e in joined if e.response), key=lambda record: record["seq"])
    assert responses == [r for r in records if r["event"] == "response"]
    assert all(e.request["id"] == e.response["id"] for e in joined if e.request and e.response)


def test_a_logged_request_has_the_fields_that_the_records_declare():
    schema = json_schema()
    asked, answered = (get_type_hints(shape) for shape in (RequestRecord, ResponseRecord))
    del answered["id"], answered["findings"]
    declared = asked | {f"response_{n}" if n in asked else n: t for n, t in answered.items()}
    attributes = get_type_hints(LoggedRequest)
    assert set(attributes) == {*schema["properties"], *declared, "response_time"}
    assert {name: attributes[name] for name in declared} == {n: t | None for n, t in declared.items()}


def test_requests_are_read_as_audit_show_prints_them(tmp_path, capsys):
    (tmp_path / "log.1.gz").write_bytes(gzip.compress(text(response("0"), request("1", later=1)).encode()))
    (log := tmp_path / "log").write_text("junk\n" + text(denied("2"), response("1", removed=["set-cookie"])))
    read = read_requests(log)
    assert capsys.readouterr() == ("", "")
    assert [(r.id, r.verdict, r.status) for r in read] == [
        ("0", None, 200),
        ("1", "allow", 200),
        ("2", "deny", None),
    ]
    shown = objects("show", log)
    assert shown[1].pop("later") == 1
    assert [asdict(r) for r in read] == [dict.fromkeys(asdict(read[0])) | row for row in shown]


def test_one_chains_requests_can_be_read_alone(tmp_path):
    (tmp_path / "log.1").write_text(text(request(chain="a")))
    (log := tmp_path / "log").write_text(text(request(chain="b"), denied("b"), response(chain="b")))
    assert [(r.chain, r.status) for r in read_requests(log, chain="b")] == [("b", 200)]
    assert read_requests(log, chain="other") == []


@pytest.mark.parametrize("name", ["typo", "."])
def test_an_unreadable_log_raises_what_the_command_prints(tmp_path, name):
    with pytest.raises(UserError, match="Cannot read the audit log") as raised:
        read_requests(tmp_path / name)
    assert audit("show", tmp_path / name).stderr.endswith(f"{raised.value}\n")


def test_reading_requests_needs_neither_duckdb_nor_click():
    code = "import sys, exitgate.audit.requests; print({'duckdb', 'click'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
