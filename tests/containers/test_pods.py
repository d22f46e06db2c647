"""The chart's pods, as Helm renders them, in pod-shaped groups of containers."""

import json
import re
import subprocess
import sys
from pathlib import Path

import trustme

from demo.agent import REPORT
from tests.containers.chart import pod_of, render
from tests.containers.engine import AGENT, BASE, GATE, ROOT, docker
from tests.containers.pod import Pod, project
from tests.containers.world import AGENT_COMMAND, BASE_URL, SECRETS, assert_demo_worked

EXITGATE = Path(sys.executable).with_name("exitgate")
TOKEN = "client-made-up-7be0c1a94d2f"
WHOAMI = 'curl -sS -H "Authorization: Bearer $SHOP_TOKEN" https://api.shop.test/v1/whoami'


def values_for(world, more_policy="", agent=(), **more):
    files = world.policy_files
    policy = re.sub(r"env: (\w+)", r"file: /run/secrets/exitgate/\1", files.pop("policy.yaml"))
    name, _, url = BASE_URL.partition("=")
    return {
        "policy": policy + more_policy,
        "policyFiles": files,
        "gate": {"image": GATE, "secret": "real"},
        "agent": {"image": AGENT, "env": [{"name": name, "value": url}], **dict(agent)},
        **more,
    }


def config_maps(objects):
    return {each["metadata"]["name"]: each["data"] for each in objects if each["kind"] == "ConfigMap"}


def records(pod):
    return list(map(json.loads, docker("logs", pod.running["gate"]).splitlines()))


def test_the_sidecar_is_the_pods_only_way_out(world, tmp_path):
    objects = render(values_for(world))
    spec = pod_of(objects, "Job")["spec"]
    pod = Pod(world, tmp_path / "pod", spec, {**config_maps(objects), "real": SECRETS})

    def agent(*command, check=True):
        return pod.run(spec["containers"][0] | {"args": command}, check)

    script = (ROOT / "tests/containers/inside.sh").read_text()
    output = agent("sh", "-c", script, "sh", "8443") + agent(*AGENT_COMMAND)
    assert_demo_worked(output, (tmp_path / "pod/work" / REPORT).read_bytes())
    assert agent(*world.escape("confined")) == "tried"
    world.assert_never_heard("confined")

    seen = agent("sh", "-c", "env; cat /exitgate/* /run/secrets/exitgate/* /var/lib/exitgate/*/*; true")
    assert "BEGIN CERTIFICATE" in seen and "PRIVATE KEY" not in seen
    assert not any(secret in seen for secret in SECRETS.values())
    assert agent("nft", "flush", "ruleset", check=False).stderr.count("not permitted")
    assert ["SHOP_TOKEN"] in [record.get("secrets") for record in records(pod)]

    assert agent("sh", "-c", "id -un && git init -q && git status --short").startswith("agent")
    assert docker("exec", pod.running["gate"], "exitgate", "approvals", "list", "--json") == ""
    by_exec = pod.run(
        spec["containers"][0] | {"command": ["exitgate"], "args": ["doctor", "--inside"]}, False
    )
    assert ". /exitgate/env.sh" in by_exec.stdout

    unsure = agent("exitgate", "doctor", "--inside", check=False)
    assert unsure.returncode == 1 and "--probe" in unsure.stdout
    probes = ("--probe", f"{world.address}:7000", "--probe", "127.0.0.11:53")
    assert "FAIL" not in agent("exitgate", "doctor", "--inside", *probes)


def test_doctor_finds_a_pod_that_was_not_locked(world, tmp_path):
    objects = render(values_for(world))
    spec = pod_of(objects, "Job")["spec"]
    assert spec["initContainers"].pop(0)["name"] == "lockdown"
    pod = Pod(world, tmp_path / "pod", spec, {**config_maps(objects), "real": SECRETS})
    command = ["exitgate", "doctor", "--inside", f"--probe={world.address}:7000", "--probe=127.0.0.11:53"]
    done = pod.run(spec["containers"][0] | {"args": command}, check=False)
    assert done.returncode == 1 and "was reached without the gate" in done.stdout
    assert "the resolver 127.0.0.11 answers" in done.stdout


def test_the_replicas_of_a_shared_gate_have_one_ca_and_the_same_placeholders(world, tmp_path):
    keys = tmp_path / "keys"
    clients = "clients:\n  reports: {token: {file: /run/secrets/exitgate/reports}, services: [shop]}\n"
    agent = {"client": "reports", "envSecret": "reports"}
    values = values_for(world, clients, agent, mode="shared")
    for name, text in {"policy.yaml": values["policy"], **values["policyFiles"]}.items():
        (tmp_path / name).write_text(text)
    subprocess.run([EXITGATE, "doctor", "--state", keys], capture_output=True)
    asking = [EXITGATE, "env", "-p", tmp_path / "policy.yaml", "--client=reports", "--format=json"]
    placeholder = json.loads(subprocess.check_output([*asking, "--state", keys]))["SHOP_TOKEN"]

    objects = render(values | {"shared": {"ca": (keys / "ca.pem").read_text()}})
    files = {
        **config_maps(objects),
        "real": SECRETS | {"reports": TOKEN},
        "reports": {"EXITGATE_TOKEN": TOKEN, "SHOP_TOKEN": placeholder},
        "exitgate-keys": {path.name: path.read_bytes() for path in [*keys.glob("*.key"), keys / "ca.pem"]},
    }
    gate_spec, agent_spec = (pod_of(objects, kind)["spec"] for kind in ("Deployment", "Job"))
    for number in range(2):
        replica = Pod(world, tmp_path / f"gate-{number}", gate_spec, files)
        replica.start(gate_spec["containers"][0])
        service = {"DEMO_EXITGATE_SERVICE_HOST": replica.address}
        pod = Pod(world, tmp_path / f"agent-{number}", agent_spec, files, service)
        assert '"authenticated": true' in pod.run(
            agent_spec["containers"][0] | {"command": ["sh", "-c", WHOAMI]}
        )
        assert [r["client"] for r in records(replica) if r["event"] == "request"] == ["reports"]
        docker("stop", replica.running["gate"])
        (log := tmp_path / f"{number}.jsonl").write_text(docker("logs", replica.running["gate"]) + "\n")
        proof = subprocess.check_output([EXITGATE, "audit", "verify", "--key", keys / "seal.pub", log])
        assert b"1 chain (1 stopped)" in proof


def test_a_replica_serves_control_over_tls_and_sees_its_secrets_ca(world, tmp_path):
    subprocess.run([EXITGATE, "doctor", "--state", tmp_path / "keys"], capture_output=True)
    keys = {path.name: path.read_bytes() for path in (tmp_path / "keys").glob("*.[kp]e[ym]")}
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "control.pem")
    leaf = ca.issue_cert("control.test")
    values = {
        "mode": "shared",
        "gate": {"image": GATE},
        "policy": "version: 1\ninclude: [teams/a.yaml]",
        "policyFiles": {"teams/a.yaml": "version: 1\nclients: {fixer: {services: [], jobs: {max_ttl: 1h}}}"},
        "control": {"tokenSecret": "control", "tlsSecret": "tls", "from": [{"podSelector": {}}]},
        "shared": {"minReplicas": 1, "maxReplicas": 1, "reloadCa": True},
    }
    objects = render(values)
    tls = {"tls.crt": leaf.cert_chain_pems[0].bytes(), "tls.key": leaf.private_key_pem.bytes()}
    files = {**config_maps(objects), "exitgate-keys": keys, "control": {"token": TOKEN}, "tls": tls}
    spec = pod_of(objects, "Deployment")["spec"]
    pod = Pod(world, tmp_path / "pod", spec, files)
    pod.start(spec["containers"][0])

    caller = ["run", "--rm", "--network", world.network, "-v", f"{tmp_path}/control.pem:/ca.pem:ro", BASE]
    caller += ["curl", "-fsS", "--cacert", "/ca.pem", "--resolve", f"control.test:8081:{pod.address}"]
    caller += ["-H", f"Authorization: Bearer {TOKEN}", "https://control.test:8081/v1/jobs"]
    job = json.loads(docker(*caller, "-d", '{"client": "fixer"}'))
    assert job["id"] in docker("exec", pod.running["gate"], "exitgate", "jobs", "list")

    both = keys["ca.pem"] + ca.cert_pem.bytes()
    project(tmp_path / "pod/keys", keys | {"ca.pem": both}, {})
    seen = docker("exec", pod.running["gate"], "cat", "/var/lib/exitgate/state/ca.pem")
    assert seen == both.decode().strip()
