"""Templates at a real gate, and in the commands that read its log."""

import json

from click.testing import CliRunner

from exitgate.cli.main import main
from tests.support.gate import InProcessGate
from tests.support.jobs import GateJobs

URL = "https://api.test"


def exitgate(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_each_job_reaches_only_its_own_and_the_log_gives_templates(keep, policy_file, origin, tmp_path):
    clients = {"fixer": {"services": ["api"], "jobs": {"params": ["repo"]}}}
    file = policy_file({"api": origin.service("api.test", allow="GET /acme/${repo}/**")}, clients=clients)
    gate = keep(InProcessGate(file))
    jobs = keep(GateJobs(gate))
    for repo, other in [("app", "web"), ("web", "app")]:
        job = jobs.start(repo=repo)
        assert gate.curl(*job.login, f"{URL}/acme/{repo}/x").status == 200
        denial = gate.curl(*job.login, f"{URL}/runs/{repo}/{job.id}", "-d", "x")
        assert "POST /runs/${repo}/${job}" in denial.text
        assert gate.curl(*job.login, "-X", "TRACE", f"{URL}/acme/{other}/x").status == 403
        assert gate.curl(*job.login, "--path-as-is", f"{URL}/acme/{repo}/../{other}/x").status == 403
    log = gate.state.audit_path
    records = [json.loads(line) for line in log.read_text().splitlines()]

    def log_of(name, keep_record):
        path = tmp_path / name
        path.write_text("".join(json.dumps(record) + "\n" for record in records if keep_record(record)))
        return path

    posts = log_of("posts", lambda record: record["event"] == "job" or record.get("method") == "POST")
    learnt = tmp_path / "learnt.yaml"
    assert exitgate("learn", "-p", file, "-o", learnt, "--denied", posts).exit_code == 0
    assert '"POST /runs/${repo}/${job}"  # 2 requests' in learnt.read_text()
    assert "8 requests: 2 would change, 6 would not." in exitgate("replay", "-p", learnt, log).stdout

    rotated = log_of("rotated", lambda record: record["event"] != "job")
    assert "for 8 the log cannot tell" in exitgate("replay", "-p", learnt, rotated).stdout
    assert "no `job` record" in exitgate("learn", "-p", file, "--denied", rotated).stderr

    denied = next(record for record in records if record.get("method") == "POST")
    allowed = exitgate("allow", "-p", file, "--audit", log, denied["id"])
    assert "POST /runs/${repo}/${job}" in file.read_text(), allowed.output
    flags = ["-p", file, "--client", "fixer", "--param", "repo=db", "--param", "job=j1"]
    assert exitgate("explain", *flags, "POST", f"{URL}/runs/db/j1").exit_code == 0
    assert exitgate("explain", *flags, "POST", f"{URL}/runs/app/j1").exit_code == 1
    assert exitgate("explain", *flags, "--param", "repo", "GET", URL).exit_code == 2
