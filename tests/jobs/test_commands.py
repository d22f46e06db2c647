"""`exitgate.Jobs`, `exitgate jobs`, and their jobs at a gate."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

import exitgate
from exitgate import job_api
from exitgate.cli.main import main
from tests.support.gate import InProcessGate, eventually
from tests.support.mitmdump import InProcessMitmdump

POLICY = """\
version: 1
secrets:
  SHARED: {env: NOT_SET_ANYWHERE}
  USER_TOKEN: {from_job: true}
services:
  api: {hosts: [api.test], allow: ["/${repo}/**"], secrets: [SHARED]}
  user: {hosts: [user.test], allow: all, secrets: [USER_TOKEN]}
clients:
  fixer: {services: [api], jobs: {params: [repo], max_ttl: 1h, budget: {requests: 5}}}
  helper: {services: [user], jobs: {}}
"""
APP = {"repo": "app"}
START = ("jobs", "start", "--client", "fixer")


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    return tmp_path / "policy.yaml"


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def cli(policy, state):
    def invoke(*arguments, **env):
        return CliRunner().invoke(main, [*arguments, "-p", str(policy), "--state", str(state)], env=env)

    return invoke


def test_a_job_is_listed_until_its_block_ends(policy, state):
    jobs = exitgate.Jobs(exitgate.load_policy(policy), state=state)
    with jobs.start("fixer", params=APP, labels={"user": "ada"}, proxy="gate.test:1", ca="/ca.pem") as job:
        [listed] = jobs.list()
        assert listed == jobs.get(job.id)
        assert (listed.params, listed.labels, listed.expires) == (APP, {"user": "ada"}, job.expires)
        assert listed.budget == {"requests": {"limit": 5, "spent": 0}}
        assert (job.env["EXITGATE_JOB"], job.env["EXITGATE_PARAM_REPO"]) == (job.id, "app")
        assert job.env["HTTPS_PROXY"].endswith("@gate.test:1")
        assert job.env["SSL_CERT_FILE"] == "/ca.pem"
        assert "exitgate_job_" not in repr(job)
    assert (jobs.list(), jobs.get(job.id), jobs.revoke(job.id)) == ([], None, False)


def test_many_threads_start_jobs_and_the_policy_is_loaded_again_only_when_it_changes(
    policy, state, monkeypatch
):
    loads, load = [], job_api.load_policy
    monkeypatch.setattr(job_api, "load_policy", lambda *a, **k: loads.append(a) or load(*a, **k))
    jobs = exitgate.Jobs(policy, state=state)
    with ThreadPoolExecutor(8) as threads:
        started = list(threads.map(lambda _: jobs.start("fixer", params=APP), range(40)))
    assert {job.id for job in jobs.list()} == {job.id for job in started}
    assert len({job.env["SHARED"] for job in started}) == 40
    assert len(loads) <= 2
    policy.write_text(POLICY.replace("max_ttl: 1h", "max_ttl: 10m"))
    with pytest.raises(exitgate.UserError, match="600s"):
        jobs.start("fixer", params=APP, ttl="30m")


def test_jobs_are_listed_and_revoked_while_the_policy_is_broken(cli, policy, state):
    job = json.loads(cli(*START, "--param", "repo=app", "--label", "user=ada").stdout)
    assert job.keys() == {"id", "expires", "env"}
    assert job["env"]["HTTPS_PROXY"].endswith("@127.0.0.1:8080")
    assert job["env"]["SSL_CERT_FILE"] == str(state / "ca.pem")
    assert "repo=app  [user=ada]  requests 0/5" in cli("jobs", "show", job["id"]).stdout
    policy.write_text("[")
    assert cli(*START, "--param", "repo=app").exit_code == 2
    assert json.loads(cli("jobs", "list", "--json").stdout)["id"] == job["id"]
    assert "budgets are left out" in cli("jobs", "list", "-p", str(policy)).stderr
    assert [cli("jobs", "revoke", job["id"]).exit_code for _ in range(2)] == [0, 1]


def test_looking_makes_no_store(cli, state):
    done = [cli("jobs", "list"), cli("jobs", "show", "0" * 16), cli("jobs", "revoke", "0" * 16)]
    assert [(each.exit_code, each.stdout) for each in done] == [(0, ""), (1, ""), (1, "")]
    assert not state.exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "repo is missing"),
        ("--param repo", "NAME=VALUE"),
        ("--param repo=a --param repo=b", "given twice"),
        ("--param repo=*", "letters, digits"),
        ("--param repo=a --ttl 2h", "max_ttl"),
        ("--param repo=a --proxy http://a:made-up@gate.test:1", "leave out the name and token"),
        ("--param repo=a --proxy http://gate.test:1/?x", "http://HOST:PORT"),
        ("--param repo=a --ca=", "give a path"),
        ("--param repo=a --secret USER_TOKEN=made-up", "only the name"),
        ("--param repo=a --secret made-up", "not known"),
        ("--client helper --secret USER_TOKEN", "USER_TOKEN is empty"),
    ],
)
def test_bad_input_starts_nothing(cli, state, flags, words):
    done = cli(*START, *flags.split(), USER_TOKEN=None)
    assert (done.exit_code, done.stdout) == (2, "")
    assert words in done.stderr
    assert "made-up" not in done.stderr
    assert not (state / "jobs.db").exists()


def test_a_secret_comes_from_its_variable_and_is_not_printed(cli):
    done = cli("jobs", "start", "--client", "helper", "--secret", "USER_TOKEN", USER_TOKEN="made-up-5f1c9e27")
    assert json.loads(done.stdout)["env"]["USER_TOKEN"].startswith("exitgate_")
    assert "made-up" not in done.output


def test_secrets_from_python_are_a_mapping(policy, state):
    with pytest.raises(exitgate.UserError, match="`secrets` must be a mapping"):
        exitgate.Jobs(policy, state=state).start("helper", secrets=["USER_TOKEN"])


def test_env_points_to_jobs_start(cli):
    done = cli("env", "--client", "fixer")
    assert done.exit_code == 2
    assert "exitgate jobs start" in done.stderr


@pytest.mark.both_engines
def test_a_jobs_variables_work_until_it_is_revoked(engine, keep, policy_file, origin, mitmproxy_confdir):
    clients = {"fixer": {"services": ["api"], "jobs": {}}}
    policy = policy_file({"api": origin.service("api.test", allow="all")}, clients=clients)
    gate = keep(
        InProcessGate(policy) if engine == "embedded" else InProcessMitmdump(policy, mitmproxy_confdir)
    )

    def fetch(job):
        curl = [
            "curl",
            "-so",
            "/dev/null",
            "-m",
            "20",
            "-w",
            "%{http_connect} %{http_code}",
            "https://api.test/",
        ]
        return subprocess.run(curl, env=job.env, capture_output=True, text=True).stdout

    with exitgate.Jobs(policy, state=gate.state.directory).start("fixer", proxy=gate.url) as job:
        assert fetch(job) == "200 200"
    eventually(lambda: gate.records("job_end"))
    assert fetch(job) == "407 000"
    assert [(each["job"], each["reason"]) for each in gate.records()] == [
        (job.id, None),
        (job.id, "unknown_client"),
    ]
