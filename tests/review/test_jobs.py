"""Jobs in the log: `--job` and `--label` in every command, the table `jobs`, and a job's summary."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import pytest
from click.testing import CliRunner

import exitgate
from exitgate.approvals.client import ApprovalClient
from exitgate.approvals.queue import HeldRequest
from exitgate.audit.logs import LogFiles
from exitgate.audit.reader import LogReader
from exitgate.cli.main import main
from exitgate.review.query.jobs import JobFilter, JobRecords
from tests.review.commands import HOSTILE, audit, objects, text
from tests.review.records import SHARED, denied, request, response
from tests.support.gate import InProcessGate, eventually
from tests.support.jobs import GateJobs

# An id of digits alone is also a JSON number.
FIRST, LAST, PLAIN, UNKNOWN, LATER = "aa" + "1" * 14, "aa" + "2" * 14, "3" * 16, "b" * 16, "c" * 16


def at(hour):
    return f"2025-03-04T{hour:02}:00:00.000000Z"


def job(id, hour, labels, **fields):
    usual = {"client": "fixer", "params": {"repo": "app"}, "started": at(hour), "expires": at(20)}
    return {**SHARED, "event": "job", "job": id, "labels": labels, **usual, **fields}


def asks(id, job, **fields):
    return request(id, **{"job": job, "client": "fixer", "host": f"{id}.test", "time": at(10), **fields})


@pytest.fixture
def log(tmp_path):
    """The job that started last is neither the last to be written nor the last to ask."""
    first = job(FIRST, 2, {"team": "a", "job": LATER, "note": HOSTILE})
    old = text(job(LAST, 3, {"team": "b", "ci": "1"}), first)
    (tmp_path / "audit.jsonl.1.gz").write_bytes(gzip.compress(old.encode()))
    path = tmp_path / "audit.jsonl"
    records = [
        asks("last", LAST),
        first | {"chain": "restarted"},
        asks("first", FIRST),
        response("last"),
        response("first", reason="budget_exhausted"),
        asks("spent", FIRST, verdict="deny", reason="budget_exhausted", time=at(11)),
        {**SHARED, "event": "job_end", "job": FIRST, "outcome": "revoked", "time": at(12)},
        {**SHARED, "event": "job_end", "job": FIRST, "outcome": "revoked", "time": at(13)},
        job(PLAIN, 1, {}, client=None, params={}, expires=None),
        asks("plain", PLAIN, client="default"),
        asks("unknown", UNKNOWN, client=None, verdict="deny", reason="unknown_client"),
        denied("none"),
    ]
    path.write_text(text(*records))
    return path


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--job last", "last"),
        ("--job aa1 --job b --job 3", "first plain spent unknown"),
        ("--label team=a --label team=b", "first last spent"),
        ("--label team=a --label team=b --label ci=1", "last"),
        ("--label team=a --job last", ""),
    ],
)
def test_the_stream_and_the_database_choose_the_same_requests(log, flags, expected):
    piped = gzip.decompress(log.with_suffix(".jsonl.1.gz").read_bytes()).decode() + log.read_text()
    for rows in (
        objects("show", *flags.split(), log),
        objects("show", *flags.split(), "-", input=piped),
        objects("sql", "FROM requests", *flags.split(), log),
    ):
        assert sorted(row["id"] for row in rows) == expected.split()
        assert all(row["status"] == 200 for row in rows if row["id"] in ("first", "last"))


@pytest.mark.parametrize("command", [["show"], ["summary"]])
def test_a_job_that_the_log_does_not_single_out_is_an_error(log, command):
    def error(*arguments):
        done = CliRunner().invoke(main, ["audit", *command, *map(str, arguments)], "")
        assert done.exit_code == 2
        return done.stderr

    assert f"no job {LATER}" in error("--job", LATER, log)
    assert f"2 jobs start with aa: {FIRST}, {LAST}" in error("--job", "aa", log)
    assert "names no job" in error("--job", "last", "-")
    assert "a job's id" in error("--job", "", log)
    assert "NAME=VALUE" in error("--label", "team", log)


def test_the_table_has_one_row_for_each_job(log):
    rows = {row.pop("job"): row for row in objects("sql", "FROM jobs", log)}
    assert rows.keys() == {FIRST, LAST, PLAIN, UNKNOWN}
    assert rows[FIRST] == {
        "client": "fixer",
        "params": {"repo": "app"},
        "labels": {"team": "a", "job": LATER, "note": HOSTILE},
        "started": at(2),
        "expires": at(20),
        "ended": at(12),
        "outcome": "revoked",
    }
    assert set(rows[UNKNOWN].values()) == {None}
    query = "SELECT (SELECT list(id) FROM responses) AS responses, (SELECT list(job) FROM jobs) AS jobs"
    assert objects("sql", query, "--job", "last", log) == [{"responses": ["last"], "jobs": [LAST]}]


def test_a_summary_tells_the_whole_story_of_a_job_whatever_the_period(log):
    said = audit("summary", "--job", FIRST, "--since", at(11), log).stdout.splitlines()
    assert said[:3] == [f"Job {FIRST}", "  client   fixer", "  params   repo=app"]
    assert said[4:9] == [
        "  started  2025-03-04T02:00:00Z",
        "  ended    2025-03-04T12:00:00Z, revoked",
        "  budget   2 requests refused, the first at 2025-03-04T10:00:00Z",
        "",
        "1 request to 1 host from 1 job: 0 allowed, 1 denied",
    ]
    assert "no `job` record" in audit("summary", "--job", UNKNOWN, log).stdout
    assert "from 4 jobs" in audit("summary", log).stdout


def test_show_names_a_job_unless_it_is_a_plain_run(log):
    lines = {line.rpartition("id=")[2]: line for line in audit("show", log).stdout.splitlines()}
    assert f"job={LAST}" in lines["last"] and "job=" not in lines["plain"]
    assert [it.job for it in exitgate.read_log(log)] == [LAST, FIRST, FIRST, PLAIN, UNKNOWN, None]


def test_labels_stay_text(tmp_path):
    log, label = tmp_path / "log", "=1+1<img src=x>"
    halves_of_pairs = dict.fromkeys("\ud800\ud801", "")
    log.write_text(text(job(FIRST, 1, {"a": label, HOSTILE: HOSTILE, **halves_of_pairs})))
    table = audit("sql", "SELECT labels['a'], * FROM jobs", "--csv", log).stdout
    assert table.splitlines()[1].startswith("'=1+1")
    for said in (table, audit("summary", "--job", "last", log).stdout):
        assert "onerror" in said and said.replace("\n", "").isprintable()
    page = audit("report", "--label", f"a={label}", "-o", "-", "-", input=log.read_text()).stdout
    assert "&lt;img" in page and "<img" not in page


def test_following_takes_in_jobs_that_start_later(log, keep):
    def follower(wanted):
        reader = LogReader(keep(LogFiles.named([log], live=True)), pytest.fail)
        return JobRecords(reader, wanted, notes.append)

    def new(records):
        return [record["id"] for record in records if record["event"] == "request"]

    notes = []
    followers = [follower(JobFilter(labels={"team": ("b",)})), follower(JobFilter((LATER,)))]
    followers.append(follower(JobFilter(("last",))))
    assert list(map(new, followers)) == [["last"], [], ["last"]]
    with log.open("a") as file:
        file.write(text(job(LATER, 9, {"team": "b"}), asks("later", LATER)))
    assert list(map(new, followers)) == [["later"], ["later"], []]
    assert notes == [f"The job {LATER} is not in the log yet."]


def test_replay_and_learn_take_only_the_chosen_jobs(log, tmp_path):
    def run(*arguments):
        logs = [log.with_suffix(".jsonl.1.gz"), log]
        return CliRunner().invoke(main, list(map(str, [*arguments, *logs])), catch_exceptions=False)

    policy = tmp_path / "learnt.yaml"
    assert run("learn", "--label", "team=b", "-o", policy).exit_code == 0
    assert "last.test" in policy.read_text() and "first.test" not in policy.read_text()
    assert run("replay", "-p", policy, "--job", "last").exit_code == 0
    assert run("replay", "-p", policy, "--job", FIRST).exit_code == 1
    assert "No request matches: label team=c" in run("learn", "--label", "team=c").stderr


def test_a_real_job_is_named_while_it_waits_and_its_log_verifies(keep, policy_file, origin):
    clients = {"fixer": {"services": ["api"], "jobs": {"budget": {"requests": 5}}}}
    gate = keep(
        InProcessGate(policy_file({"api": origin.service("api.test", ask=["GET /"])}, clients=clients))
    )
    jobs = keep(GateJobs(gate))
    started = jobs.start(labels={"team": "a"})
    state = ["--state", str(gate.state.directory)]

    def waiting(*flags):
        return CliRunner().invoke(main, ["approvals", "list", *state, *flags]).stdout

    with ThreadPoolExecutor() as pool:
        reply = pool.submit(gate.curl, *started.login, "https://api.test/")
        eventually(waiting)
        assert json.loads(waiting("--json"))["job"] == started.id
        assert f"job     {started.id}" in waiting()
        jobs.revoke(started.id)
        assert reply.result().status != 200
    eventually(lambda: gate.records("job_end") and gate.records())
    [summary] = objects("summary", "--job", "last", *state)
    assert [(it["job"], it["labels"], it["outcome"]) for it in summary["jobs"]] == [
        (started.id, {"team": "a"}, "revoked")
    ]
    assert audit("verify", *state).exit_code == 0


def test_a_gate_of_a_release_without_jobs_is_understood(monkeypatch, tmp_path):
    released = {field.name: 0 for field in fields(HeldRequest) if field.name != "job"}
    monkeypatch.setattr(ApprovalClient, "_ask", lambda *_: [{"waiting": [released]}])
    assert [held.job for held in ApprovalClient(tmp_path, pytest.fail).waiting()] == [None]


def test_a_summary_suggests_the_template_and_not_one_jobs_value(tmp_path):
    refused = denied("issues", job=FIRST, client="fixer", host="code.test", path="/acme/app/issues")
    path = tmp_path / "audit.jsonl"
    path.write_text(text(job(FIRST, 2, {}), refused))
    policy = tmp_path / "policy.yaml"
    policy.write_text(
        "version: 1\nservices: {docs: {hosts: [docs.test], allow: read}}\n"
        "clients: {fixer: {services: [docs], jobs: {params: [repo]}}}\n"
    )
    summary = audit("summary", "--since", "2000-01-01", "-p", policy, path)
    assert '"GET /acme/${repo}/issues"' in summary.stdout
