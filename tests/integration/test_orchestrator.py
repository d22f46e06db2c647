"""examples/orchestrator.py, with fifty jobs against a real git server, through a gate that is killed."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.support.gate import EXITGATE, SECRET, ServedGate, eventually
from tests.support.git import git, serve_git
from tests.support.origin import Origin, origin_ca, tls_context

ROOT = Path(__file__).parents[2]
ORDINARY = [f"repo{number}" for number in range(48)]
BUDGET = 40

AGENT = """#!/bin/sh
# Pushes its own branch, and exits with 1 if it can push anything else.
repo=$1 job=$2 server=https://bot:$USER_TOKEN@git.corp.example/acme
export HOME="{work}/$repo" GIT_CONFIG_NOSYSTEM=1
mkdir -p "$HOME" && cd "$HOME" || exit 2
retry() {{ for _ in $(seq 100); do "$@" && return; sleep 0.2; done; exit 2; }}
restarted() {{ until [ -e "{work}/restarted" ]; do sleep 0.1; done; }}

case $repo in
slow) exec git clone -q "$server/slow" ;;
greedy)
    git ls-remote -q "$server/greedy" >/dev/null
    touch "{work}/greedy-began"
    restarted
    while git ls-remote -q "$server/greedy" >/dev/null 2>error; do :; done
    grep -q budget_exhausted error && exit 42 ;;
repo24) restarted ;;
esac

retry git clone -q "$server/$repo" clone
cd clone && git -c user.name=Bot -c user.email=bot@example.test commit -q --allow-empty -m "$job"
retry git push -q origin "HEAD:refs/heads/agent/$job"
git push -q origin HEAD:main 2>/dev/null && exit 1
git push -q origin HEAD:refs/heads/agent/another 2>/dev/null && exit 1
git push -q "$server/app" "HEAD:refs/heads/agent/$job" 2>/dev/null && exit 1
exit 0
"""


@pytest.mark.timeout(300)
def test_fifty_jobs_each_push_only_their_own_branch(keep, tmp_path):
    served, work, downloading, over = (
        tmp_path / "served",
        tmp_path / "work",
        threading.Event(),
        threading.Event(),
    )
    origin = keep(Origin(tls_context("git.corp.example")))
    app = serve_git(origin, served, login=f"bot:{SECRET}")
    for name in [*ORDINARY, "slow", "greedy"]:
        git("clone", "-q", "--bare", app, app.with_name(f"{name}.git"))

    def endless(handler):
        handler.start(fields={"Content-Type": "application/x-git-upload-pack-result"})
        handler.chunk(b"000dpackfile\n")
        downloading.set()
        while not over.wait(0.05):
            handler.chunk(b"0006\x02.")

    backend = origin.default
    origin.default = lambda handler: (
        endless if "/slow/" in handler.seen.path and b"command=fetch" in handler.seen.body else backend
    )(handler)

    policy = yaml.safe_load((ROOT / "policies/examples/jobs.yaml").read_text())
    policy["services"]["code"] |= {"connect_to": f"127.0.0.1:{origin.port}", "ca_file": "origin-ca.pem"}
    origin_ca().cert_pem.write_to_path(tmp_path / "origin-ca.pem")
    (policy_file := tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy))
    (agent := tmp_path / "agent").write_text(AGENT.format(work=work))
    agent.chmod(0o755)
    gate = keep(ServedGate(policy_file))
    (tmp_path / "exitgate").symlink_to(gate.state.directory)
    env = {"PATH": os.environ["PATH"], "XDG_STATE_HOME": str(tmp_path), "USER": "ann", "USER_TOKEN": SECRET}

    def exitgate(*arguments):
        return subprocess.run(
            [EXITGATE, *arguments], env=env, capture_output=True, text=True, check=True
        ).stdout

    command = [sys.executable, ROOT / "examples/orchestrator.py", policy_file, gate.url, agent]
    orchestrator = subprocess.Popen(
        [*command, "slow", "greedy", *ORDINARY], env=env, stdout=subprocess.PIPE, text=True
    )
    try:
        assert downloading.wait(60)
        slow = next(job["job"] for job in gate.records("job") if job["params"] == {"repo": "slow"})
        exitgate("jobs", "revoke", slow)
        eventually(lambda: any("revoked" in (record["error"] or "") for record in gate.records("response")))
        eventually(lambda: (work / "greedy-began").exists() and (work / "repo24").exists(), 120)
        gate.close()
        gate = keep(ServedGate(policy_file, "--listen", f"127.0.0.1:{gate.port}"))
        (work / "restarted").touch()
        lines = orchestrator.communicate(timeout=200)[0].splitlines()
    finally:
        over.set()
        (work / "restarted").touch()
        orchestrator.kill()
    ids = {name: job for job, name, _ in map(str.split, lines)}
    codes = {name: int(code) for _, name, code in map(str.split, lines)}

    assert codes == dict.fromkeys(ORDINARY, 0) | {"slow": 128, "greedy": 42}
    for name in ORDINARY:
        refs = git("-C", app.with_name(f"{name}.git"), "for-each-ref", "--format=%(refname:short) %(subject)")
        assert refs.stdout.splitlines() == [f"agent/{ids[name]} {ids[name]}", "main Begin"]
    assert git("-C", app, "branch").stdout.split() == ["*", "main"]
    assert sum("/greedy/" in seen.path for seen in origin.seen) == BUDGET
    assert exitgate("jobs", "list", "--json").strip() in ("", "[]")

    gate.process.terminate()
    assert gate.process.wait(30) == 0
    exitgate("audit", "verify")
    assert SECRET not in gate.log.read_text()
    requests = [
        json.loads(line) for line in exitgate("audit", "show", "--json", "--label", "user=ann").splitlines()
    ]
    assert {request["job"] for request in requests} == set(ids.values())
    for name, job in ids.items():
        let_through = [each for each in requests if each["job"] == job and each["verdict"] == "allow"]
        assert {each["path"].split("/")[2] for each in let_through} == {name}
    reasons = Counter(each["reason"] for each in requests if each["job"] == ids["repo47"])
    assert reasons["request_not_allowed"] == 3
    assert "revoked" in exitgate("audit", "summary", "--job", ids["slow"])
    story = exitgate("audit", "summary", "--job", ids["greedy"])
    assert "budget_exhausted" in story and "repo=greedy" in story
