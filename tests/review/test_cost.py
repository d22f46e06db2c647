import csv
import io

import pytest

import exitgate
from exitgate.review.tally import Tally
from tests.review.commands import HOSTILE, audit, objects, text
from tests.review.records import request, response

USAGE = {"input_tokens": 1, "output_tokens": 20, "cache_read_tokens": 300, "cache_write_tokens": 4000}


def call(id, cost, model="m", estimated=False, **fields):
    ended = response(id, model=model, usage=USAGE, cost=cost, estimated=estimated)
    return request(id, model_call=True, **fields), ended


RECORDS = [
    *call("1", 0.1, job="a"),
    *call("2", 0.2, job="b", estimated=True, time="2025-03-05T00:00:00.000000Z"),
    *call("3", None, model=HOSTILE, job="b"),
    request("4", model_call=True, job="b"),
    request("5"),
    response("5"),
]
LOG = text(*RECORDS)


def test_sums_are_exact_and_what_is_not_known_is_not_free():
    rows = objects("cost", "-", input=LOG)
    names = ("model", "cost", "calls", "output_tokens", "estimated", "unpriced", "unfinished")
    assert [tuple(map(row.get, names)) for row in rows] == [
        ("m", 0.3, 2, 40, 1, 0, 0),
        (HOSTILE, None, 1, 20, 0, 1, 0),
        (None, None, 1, 0, 0, 0, 1),
    ]
    assert objects("summary", "-", input=LOG)[0]["cost"] == rows
    table = audit("cost", "-", input=LOG).stdout
    assert "\x1b" not in table
    assert table.splitlines()[-1].split()[:3] == ["total", "$0.30", "4"]
    assert table.endswith("1 estimated, 1 with no price, 1 with no end in the log\n")


def test_rows_follow_the_key_and_the_filters():
    rows = objects("cost", "--by", "day", "--job", "b", "-", input=LOG)
    assert [(row["day"], row["cost"]) for row in rows] == [("2025-03-04", None), ("2025-03-05", 0.2)]
    nothing = audit("cost", "--client", "other", "-", input=LOG)
    assert (nothing.exit_code, nothing.stdout) == (0, "")
    assert "No model call matches" in nothing.stderr


def test_sql_and_show_have_the_same_figures():
    query = "SELECT sum(cost) AS cost, sum(cache_read_tokens) AS cached FROM requests"
    assert objects("sql", query, "-", input=LOG) == [{"cost": 0.3, "cached": 900}]
    first = next(csv.DictReader(io.StringIO(audit("show", "--csv", "-", input=LOG).stdout)))
    assert (first["model"], first["cache_write_tokens"], first["cost"]) == ("m", "4000", "0.1")
    assert (
        "tokens=in:1,out:20,cache_read:300,cache_write:4000 cost=$0.10"
        in audit("show", "-", input=LOG).stdout
    )


@pytest.mark.parametrize("command", ["show", "cost"])
def test_a_record_with_a_wrong_type_spoils_no_other(command):
    wrong = [{"usage": USAGE | {"input_tokens": n}} for n in ("1", -1, 1.5, 2**63)]
    wrong += [{"usage": {}}, {"cost": "1"}, {"findings": [1]}, {"findings": [{"kind": "k"}]}]
    result = audit(command, "-", input=text(*(response("9", **fields) for fields in wrong)) + LOG)
    assert "8 lines could not be read" in result.stderr
    assert "$0." in result.stdout


def test_a_run_says_what_it_cost(tmp_path):
    tally = Tally()
    for record in RECORDS:
        tally.add(record)
    assert tally.lines()[-1] == "3 model calls cost $0.30 (1 estimated, 1 with no price)"
    (tmp_path / "log").write_text(LOG)
    requests = exitgate.read_log(tmp_path / "log")
    parts = (requests[:2], requests[:3], requests[3:], requests[4:])
    assert [exitgate.CompletedRun([], 0, "", "", part, "a").cost for part in parts] == [0.3, None, None, 0]
