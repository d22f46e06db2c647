"""A run as a job, with a real sandbox."""

import json
import subprocess

import pytest

import exitgate
from tests.sandbox.box import SECRET, wait_until
from tests.support.origin import origin_ca

POLICY = """\
version: 1
secrets:
  USER_TOKEN: {from_job: true}
services:
  api:
    hosts: [api.test]
    allow: ["/${repo}/${job}"]
    secrets: [USER_TOKEN]
    connect_to: "127.0.0.1:PORT"
    ca_file: origin.pem
clients:
  fixer: {services: [api], jobs: {params: [repo]}}
"""
SCRIPT = """
fetch() { curl -so /dev/null -w '%{http_code} ' -H "Authorization: Bearer $USER_TOKEN" https://api.test/$1; }
env > variables; cat config > copy; ls -A "$1" > state 2>/dev/null
fetch $EXITGATE_PARAM_REPO/$EXITGATE_JOB; fetch other/$EXITGATE_JOB
touch ready; read line
fetch app/$EXITGATE_JOB
"""


@pytest.fixture
def flags(box, origin):
    policy = POLICY.replace("PORT", str(origin.port))
    (box.root / "policy.yaml").write_text(policy)
    origin_ca().cert_pem.write_to_path(box.root / "origin.pem")
    box.env["USER_TOKEN"] = SECRET
    return ["-p", box.root / "policy.yaml", "--client", "fixer", "--secret", "USER_TOKEN"]


def records(box):
    return [json.loads(line) for line in (box.state / "audit.jsonl").read_text().splitlines()]


def test_a_run_is_a_job_that_is_listed_and_can_be_revoked(box, flags, origin):
    box.write("config", f"token = {SECRET}")
    command = ["--redact", "config", "--", "sh", "-c", SCRIPT, "sh", box.state]
    process = box.start(*flags, "--param", "repo=app", *command, stdin=subprocess.PIPE)
    wait_until(lambda: (box.work / "ready").exists() or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()
    jobs = exitgate.Jobs(state=box.state)
    [job] = jobs.list()
    assert jobs.revoke(job.id)
    wait_until(lambda: "job_end" in (box.state / "audit.jsonl").read_text())
    assert (
        process.communicate("\n", timeout=30)[0] == "200 403 000 "
    )  # A CONNECT that is refused has no status of its own.

    assert [seen.header("authorization") for seen in origin.seen] == [f"Bearer {SECRET}"]
    inside = (box.work / "variables").read_text()
    assert SECRET not in inside + (box.state / "audit.jsonl").read_text()
    assert "exitgate_job_" not in inside
    assert (box.work / "copy").read_text().replace("token = ", "USER_TOKEN=") in inside.splitlines()
    assert (box.work / "state").read_text() == ""
    assert {request["job"] for request in box.requests()} == {job.id}


def test_a_run_with_no_request_is_logged_and_revoked(box, flags):
    given = {"params": {"repo": "app"}, "secrets": {"USER_TOKEN": SECRET}, "labels": {"user": "ada"}}
    done = exitgate.run("false", policy=flags[1], client="fixer", state=box.state, cwd=box.work, **given)
    assert done.returncode == 1
    start, job, end, *_ = records(box)
    assert (start["event"], job["job"], job["labels"]) == ("start", done.job, {"user": "ada"})
    assert (end["job"], end["outcome"]) == (done.job, "revoked")
    assert exitgate.Jobs(state=box.state).list() == []


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["--param", "repo=.."], "not only dots"),
        (["--param", "repo=app", "--env", f"COPY={SECRET}"], "real value of the secret USER_TOKEN"),
    ],
)
def test_bad_input_runs_nothing_and_leaves_no_job(box, flags, more, words):
    done = box.run(*flags, *more, "--", "touch", "ran")
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert not (box.work / "ran").exists()
    assert exitgate.Jobs(state=box.state).list() == []


def test_a_plain_run_is_a_job_in_the_log_alone(box):
    box.env["PYTHONPROFILEIMPORTTIME"] = "1"
    done = box.run("--label", "user=ada", "--", "curl", "-s", "http://denied.test/")
    start, job, *_ = records(box)
    assert (start["event"], job["labels"], job["expires"]) == ("start", {"user": "ada"}, None)
    assert [request["job"] for request in box.requests()] == [job["job"]]
    assert "exitgate.jobs.job" in done.stderr
    assert "exitgate.jobs.store" not in done.stderr
    assert not (box.state / "jobs.db").exists()


def test_a_plain_run_takes_no_params(box):
    assert "has `jobs`" in box.run("--param", "repo=app", "--", "true").stderr


def test_a_run_that_ends_before_its_gate_is_up_is_still_the_last_job(box):
    assert box.run("--", "true").returncode == 0
    assert [record["event"] for record in records(box)] == ["start", "job", "seal", "stop"]
