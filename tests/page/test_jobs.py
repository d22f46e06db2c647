"""Jobs, their stories, cost and findings."""

import json

import pytest
from selenium.webdriver import Keys

from tests.promises.test_scanning import KEY
from tests.review.records import SHARED, request, response
from tests.support.gate import InProcessGate, eventually
from tests.support.jobs import GateJobs
from tests.support.redis import DURABLE, RedisServer

REPLY = {"type": "message", "model": "made-up", "usage": {"input_tokens": 5, "output_tokens": 250}}


@pytest.fixture
def job_gate(keep, policy_file, origin):
    def start(store=None):
        fields = [("Content-Type", "application/json")]
        origin.routes["/v1/messages"] = lambda handler: handler.reply(
            json.dumps(REPLY).encode(), fields=fields
        )
        rules = {"allow": ["GET /**", "POST /paste", "model /v1/messages"], "quiet": ["POST /noise"]}
        path = policy_file(
            {"api": origin.service("api.test", secrets=["TOKEN"], scan="redact", **rules)},
            clients={"fixer": {"services": ["api"], "jobs": {"params": ["repo"], "max_ttl": "1h"}}},
            prices={"made-up": {"input": 0, "output": 1000}},
        )
        gate = keep(InProcessGate(path, store=store))
        gate.jobs = keep(GateJobs(gate, store))
        return gate

    return start


@pytest.mark.firefox_too
def test_a_job_is_listed_and_its_story_is_told_in_order(job_gate, either):
    gate = job_gate()
    job, idle = (gate.jobs.start(repo="app", labels={"task": task}) for task in ("fix", "idle"))
    gate.curl(*idle.login, "https://api.test/idle")
    for arguments in (
        ("https://api.test/read",),
        ("-H", f"Authorization: Bearer {job.placeholders['TOKEN']}", "https://api.test/private"),
        ("https://paste.test/new",),
        ("-d", "x", "https://api.test/noise"),
        ("-d", KEY, "https://api.test/paste"),
        ("--json", '{"model": "made-up"}', "https://api.test/v1/messages"),
    ):
        gate.curl(*job.login, *arguments)
    gate.jobs.revoke(job.id)
    gate.wait_for("job_end")
    gate.wait_for("response", 5)
    page = either("--state", gate.state.directory)
    assert page.shows("#jobs tbody tr", f"{idle.id} fixer task=idle repo=app", "revoked 6 1 1 1 $0.25")
    assert page.shows(".story")
    page.tab_to("#jobs .pick", job.id)
    page.press(Keys.ENTER)
    assert page.shows(
        ".story tbody tr",
        "reached api.test first GET /read",
        "TOKEN went to api.test",
        "refused paste.test GET /new host_not_allowed",
        "quiet",
        "bound for api.test redacted",
        "$0.25 for made-up",
    )
    assert page.in_sight(".story h2") and page.has(".request", 5)
    page.tab_to(".story tbody tr:nth-child(2) .pick")
    page.press(Keys.ENTER)
    assert page.shows(".request", "/private")
    page.browser.refresh()
    assert page.shows(".story h2", job.id)
    page.click(".story .head .pick", "Close")
    assert page.shows(".story")
    page.click("#findings .pick")
    assert page.shows(".request", "/paste")
    page.click(".request summary")
    assert page.shows(".request .facts", "Key found") and KEY not in page.browser.page_source


def test_cost_is_by_model_and_by_day_and_an_unknown_one_is_not_free(either, log_of):
    def call(id, day, model, cost):
        time = f"2025-03-0{day}T05:00:00.000000Z"
        ended = response(id, time=time, model=model, cost=cost, estimated=False)
        return request(id, time=time, path=f"/call{id}", model_call=True), ended

    calls = (*call("1", 4, "big", 1.5), *call("2", 5, "big", 2), *call("3", 5, "new", None))
    page = either(*log_of(*calls))
    assert page.shows("#cost tbody tr", "big 2 $3.50", "new 1 with no price 1 unknown")
    assert page.shows("#days tbody tr", "2025-03-05 1 with no price 2 $2.00", "2025-03-04 1 $1.50")
    assert page.shows(".tiles > :last-child", "$3.50 3 model calls, 1 of unknown cost")
    page.click("#cost .pick", "big")
    page.click("#days .pick", "2025-03-05")
    assert page.shows(".request", "/call2")


@pytest.mark.firefox_too
@pytest.mark.parametrize("shared", [False, True])
def test_a_live_job_is_revoked_after_a_question_that_names_it(job_gate, keep, tmp_path, live, shared):
    store = keep(RedisServer(tmp_path / "store", *DURABLE)) if shared else None
    gate = job_gate(store and store.address)
    kept, job = (gate.jobs.start(repo="app", labels={"task": task}) for task in ("kept", "runaway"))
    assert gate.curl(*job.login, "https://api.test/").status == 200
    page = live("--state", gate.state.directory, *(["--store", store.url] if store else []))
    assert page.shows("#live tbody tr", job.id, kept.id) and page.has("#jobs", 1)
    page.tab_to("[data-revoke]")
    page.press(Keys.ENTER)
    assert page.shows("dialog", f"{job.id} of fixer, task=runaway, repo=app")
    page.press(Keys.ENTER)
    assert page.shows("dialog") and len(gate.jobs.manager.jobs()) == 2
    page.click("#jobs .pick", job.id)
    assert page.shows("#story-actions", f"{job.id} is live until")
    page.click("#story [data-revoke]")
    page.click("#revoke[aria-disabled=false]")
    assert page.shows("#toast", f"Revoked the job {job.id}")
    eventually(lambda: gate.curl(*job.login, "https://api.test/").status != 200)
    assert page.shows("#live tbody tr", kept.id) and page.shows(".story h2", "revoked")
    assert gate.curl(*kept.login, "https://api.test/").status == 200


def test_a_report_says_when_it_has_no_story_of_a_job(report, log_of):
    jobs = [{**SHARED, "event": "job", "job": name, "started": f"2025-03-0{name}T00:00:00Z"} for name in "12"]
    page = report(*log_of(*jobs, request(job="1")), "--top", "1")
    page.click(".request summary")
    page.click(".request .pick")
    assert page.shows("#no-story", "--top")
