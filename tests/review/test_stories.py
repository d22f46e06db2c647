"""The list of jobs and their stories."""

from dataclasses import replace

import pytest

from exitgate.review.query.cost import costs
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.gates import GateStatus
from exitgate.review.query.jobs import JobFilter
from exitgate.review.query.stories import list_jobs, stories, story
from exitgate.review.web.queries import newest
from tests.review.commands import HOSTILE
from tests.review.databases import loaded
from tests.review.records import SHARED, denied, request, response

ALL = RequestFilter()
FUTURE = "2999-01-01T00:00:00.000000Z"
KEY = {"kind": "aws", "place": "body", "fingerprint": "f1", "action": "redact"}


def at(second):
    return f"2025-03-04T05:06:{second:02}.000000Z"


def event(name, second, **fields):
    return {**SHARED, "event": name, "time": at(second), **fields}


def job(id, second=0, **fields):
    usual = {"client": "fixer", "params": {}, "labels": {}, "started": at(second), "expires": FUTURE}
    return event("job", second, job=id, **usual | fields)


RUN = [
    job("j", labels={"ticket": HOSTILE}, params={"repo": "app"}),
    request("1", job="j", time=at(1), secrets=["K"], model_call=True, path="/first"),
    response("1", model="m", cost=0.1, estimated=False, bytes_sent=5),
    request("2", job="j", time=at(2), secrets=["K"], model_call=True, findings=[KEY]),
    response("2", model="m", cost=0.2, estimated=True, masked=1, findings=[KEY]),
    denied("3", job="j", time=at(3), host="no.test"),
    denied("4", job="j", time=at(4), host="noise.test", quiet=True),
    event("approval", 5, id="5", outcome="approved", by="ann"),
    request("5", job="j", time=at(5), port=8443),
    response("5", status=502, reason="upstream_error"),
    event("job_end", 6, job="j", outcome="revoked"),
    job("other", 7),
    request("6", job="other", time=at(8), host="other.test"),
    request("7", time=at(9), host="jobless.test"),
]


def test_a_job_has_its_figures(tmp_path):
    with loaded(tmp_path, *RUN) as database:
        listing = list_jobs(database, ALL, 10)
        assert [(r["day"], r["cost"]) for r in costs(database, ALL, "day")] == [("2025-03-04", 0.3)]
    assert [row["job"] for row in listing.rows] == ["other", "j"] and listing.total == 2
    expected = {"client": "fixer", "labels": {"ticket": HOSTILE}, "params": {"repo": "app"}, "ended": at(6)}
    expected |= {"requests": 5, "denied": 1, "quiet": 1, "failed": 1, "findings": 1, "cost": 0.3, "calls": 2}
    assert {name: listing.rows[1][name] for name in expected} == expected


def test_a_story_is_in_order_and_each_step_leads_to_its_requests(tmp_path):
    with loaded(tmp_path, *RUN) as database:
        steps = story(database, ALL, "j").steps
        for step in steps:
            found = newest(database, ALL, step["narrowed"], 10).rows
            assert step["first"] in [row["time"] for row in found], step
        assert story(database, ALL, HOSTILE) is None
    assert [(step["kind"], step["requests"]) for step in steps] == [
        *[("reached", 2), ("secret", 2), ("finding", 1), ("masked", 1), ("denied", 1), ("quiet", 1)],
        *[("held", 1), ("reached", 1), ("failed", 1), ("cost", 2)],
    ]
    assert (steps[0]["path"], steps[0]["bytes_sent"], steps[2]["outcome"]) == ("/first", 5, "redacted")
    assert (steps[-4]["by"], steps[-2]["status"], steps[-1]["cost"]) == ("ann", 502, 0.3)


def test_a_flood_is_folded_and_hides_no_other_reason(tmp_path):
    flood = [denied(str(n), job="j", host=f"h{n // 2}.test") for n in range(200)]
    with loaded(tmp_path, *flood, denied("x", job="j", reason="secret_not_allowed")) as database:
        told = story(database, ALL, "j", most=3)
    assert len(told.steps) == 3 and told.left_out == {"denied": 98}
    assert "secret_not_allowed" in [step["reason"] for step in told.steps]


@pytest.mark.parametrize(
    ("records", "state", "ended"),
    [
        ([job("j")], "live", None),
        ([job("j", expires=at(9))], "expired", at(9)),
        ([job("j"), job("j", chain="d"), event("job_end", 3, job="j", outcome="revoked")], "revoked", at(3)),
        ([job("j"), event("stop", 4)], "live", None),
        ([job("j", expires=None), event("stop", 4)], "finished", at(4)),
        ([job("j", expires=None, chain="up"), event("stop", 4)], "running", None),
        ([job("j", expires=None, chain="down")], "killed", None),
        ([job("j", expires=None)], "unknown", None),
        ([request(job="j")], "unknown", None),
    ],
)
def test_a_jobs_state(records, state, ended, tmp_path):
    gates = GateStatus("running", None, frozenset({"up"}), frozenset({"down"}))
    with loaded(tmp_path, *records) as database:
        [row] = list_jobs(database, ALL, 10, gates=gates).rows
    assert (row["state"], row["ended"]) == (state, ended)


def test_filters_hold_for_the_list_and_the_stories(tmp_path):
    on_host = RequestFilter(wanted={"host": ("no.test",)})
    labelled = replace(ALL, jobs=JobFilter(labels={"ticket": (HOSTILE,)}))
    with loaded(tmp_path, *RUN) as database:
        [told] = stories(database, on_host, list_jobs(database, on_host, 10).rows)
        assert (told.job["requests"], [step["host"] for step in told.steps]) == (1, ["no.test"])
        assert [row["job"] for row in list_jobs(database, labelled, 10).rows] == ["j"]
        for wanted in (on_host, labelled, replace(ALL, jobs=JobFilter(("j",)))):
            assert story(database, wanted, "j") and not story(database, wanted, "other")
        cut = list_jobs(database, ALL, 1)
    assert (len(cut.rows), cut.total) == (1, 2)
