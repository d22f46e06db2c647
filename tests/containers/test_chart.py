"""The chart, installed with Helm into a real API server. There is no kubelet, so no pod runs."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
import trustme

from tests.containers.chart import CHART, helm, pod_of, render
from tests.containers.pod import expand
from tests.support.gate import eventually

CA = trustme.CA()
SHARED = {
    "mode": "shared",
    "gate": {"secret": "real"},
    "agent": {"client": "reports", "envSecret": "reports"},
    "shared": {"ca": CA.cert_pem.bytes().decode()},
}


def kubectl(*arguments, send=None):
    return subprocess.run(["kubectl", *arguments], input=json.dumps(send), capture_output=True, text=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if missing := [name for name in ("etcd", "kube-apiserver", "kubectl", "helm") if not shutil.which(name)]:
        pytest.skip(f"not installed: {', '.join(missing)}")
    home, port = tmp_path_factory.mktemp("cluster"), free_port()
    store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    CA.cert_pem.write_to_path(home / "ca.pem")
    CA.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(home / "server.pem")
    (home / "tokens").write_text("made-up,admin,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    settings = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": "made-up"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (home / "config").write_text(json.dumps(settings))
    commands = [
        f"etcd --listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peers}",
        f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens
        --tls-cert-file=server.pem --tls-private-key-file=server.pem --service-cluster-ip-range=192.0.2.0/24
        --service-account-key-file=server.pem --service-account-signing-key-file=server.pem
        --service-account-issuer=https://cluster.test --disable-admission-plugins=ServiceAccount""",
    ]
    with ExitStack() as stack:
        log = stack.enter_context((home / "log").open("w"))
        for command in commands:
            process = stack.enter_context(subprocess.Popen(command.split(), cwd=home, stdout=log, stderr=log))
            stack.callback(process.kill)
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("KUBECONFIG", str(home / "config"))
        eventually(lambda: kubectl("get", "--raw=/readyz").returncode == 0, 90)
        yield


def install(namespace, level, values):
    labels = {"pod-security.kubernetes.io/enforce": level}
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}
    assert kubectl("create", "-f-", send=space).returncode == 0
    done = helm("install", "demo", CHART, "--namespace", namespace, values=values)
    assert done.returncode == 0, done.stderr
    kinds = "jobs,deployments,services,hpa,pdb,networkpolicies,configmaps"
    return json.loads(kubectl("get", kinds, "-n", namespace, "-o", "json").stdout)["items"]


def admit(namespace, template):
    """Pod Security judges pods, and no controller is here to make them."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": template["spec"]}
    return kubectl("create", "--dry-run=server", "--validate=strict", "-n", namespace, "-f-", send=pod)


def test_the_shared_shape_passes_pod_security_restricted(cluster):
    objects = install("shared", "restricted", SHARED)
    kinds = "ConfigMap Deployment HorizontalPodAutoscaler Job NetworkPolicy PodDisruptionBudget Service"
    assert sorted({each["kind"] for each in objects}) == kinds.split()
    for kind in ("Deployment", "Job"):
        assert admit("shared", pod_of(objects, kind)).stderr == ""


def allowed(objects, direction, pod, other):
    """The ports that NetworkPolicy's rules open between a pod and another. None if it is not isolated."""

    def picks(selector, template):
        return selector["podSelector"]["matchLabels"].items() <= template["metadata"]["labels"].items()

    specs = [each["spec"] for each in objects if each["kind"] == "NetworkPolicy"]
    if not (specs := [spec for spec in specs if direction in spec["policyTypes"] and picks(spec, pod)]):
        return None
    return {
        port["port"]
        for spec in specs
        for rule in spec.get(direction.lower(), ())
        if not (peers := rule.get("to") or rule.get("from")) or any(picks(peer, other) for peer in peers)
        for port in rule["ports"]
    }


@pytest.mark.parametrize("labels", [{}, {"app.kubernetes.io/name": "mine", "exitgate/confined": None}])
def test_an_agent_reaches_its_own_gate_and_nothing_else(labels):
    values = SHARED | {"shared": SHARED["shared"] | {"agentLabels": labels}}
    ours, theirs = render(values), render(values, "other")
    agent, gate, other_gate = pod_of(ours, "Job"), pod_of(ours, "Deployment"), pod_of(theirs, "Deployment")
    both, stranger = ours + theirs, {"metadata": {"labels": {}}}
    out = [allowed(both, "Egress", agent, each) for each in (gate, other_gate, agent, stranger)]
    assert out == [{8080}, set(), set(), set()]
    assert allowed(both, "Ingress", agent, stranger) == set()
    assert [allowed(both, "Ingress", each, agent) for each in (gate, other_gate)] == [{8080, 9090}, {9090}]


def test_a_gate_can_be_upgraded_beside_its_job_and_agents_stay_confined_when_it_is_gone(cluster):
    agent = pod_of(install("life", "restricted", SHARED), "Job")
    release = ("demo", CHART, "--namespace", "life")
    newer = SHARED | {"policy": "version: 1\nservices: {}", "gate": {"image": "exitgate:2"}}
    assert (done := helm("upgrade", *release, values=newer)).returncode == 0, done.stderr

    other_task = newer | {"agent": SHARED["agent"] | {"command": ["true"]}}
    assert "immutable" in helm("upgrade", *release, values=other_task).stderr
    kubectl("delete", "job", "demo-exitgate-agent", "-n", "life")
    assert (done := helm("upgrade", *release, values=other_task)).returncode == 0, done.stderr

    subprocess.run(["helm", "uninstall", "demo", "--namespace", "life"], check=True)
    left = json.loads(kubectl("get", "networkpolicies", "-n", "life", "-o", "json").stdout)["items"]
    assert allowed(left, "Egress", agent, agent) == set()
    assert (done := helm("install", *release, values=SHARED)).returncode == 0, done.stderr


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_the_agent_waits_for_its_gate_at_either_kind_of_address(host):
    ipv6 = ":" in host
    spec = pod_of(render(SHARED | {"shared": SHARED["shared"] | {"ipv6": ipv6}}), "Job")["spec"]
    _, *script, address = spec["initContainers"][0]["command"]
    assert {"name": "HTTPS_PROXY", "value": f"http://reports:$(EXITGATE_TOKEN)@{address}"} in (
        spec["containers"][0]["env"]
    )
    with socket.socket(socket.AF_INET6 if ipv6 else socket.AF_INET) as gate:
        try:
            gate.bind((host, 0))
        except OSError:
            pytest.skip(f"there is no {host} here")

        def start(**variables):
            words = [*script, address.replace("8080", str(gate.getsockname()[1]))]
            command = [sys.executable, *(expand(word, variables) for word in words)]
            return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

        assert "Make the Job again" in start().communicate()[0]
        other_kind = "127.0.0.1" if ipv6 else "::1"
        assert "set shared.ipv6" in start(DEMO_EXITGATE_SERVICE_HOST=other_kind).communicate()[0]
        with start(DEMO_EXITGATE_SERVICE_HOST=host) as waiting:
            first = waiting.stdout.readline()
            gate.listen()
            assert (first[:7], waiting.wait(30)) == ("Waiting", 0)


def test_the_sidecar_shape_is_accepted_where_its_lockdown_may_have_net_admin(cluster):
    assert admit("open", pod_of(install("open", "privileged", {}), "Job")).stderr == ""
    assert "NET_ADMIN" in admit("baseline", pod_of(install("baseline", "baseline", {}), "Job")).stderr


@pytest.mark.parametrize("values", [{"gate": {"secret": "real"}}, SHARED])
def test_the_agent_mounts_nothing_of_the_gates(values):
    objects = render(values)
    [agent] = pod_of(objects, "Job")["spec"]["containers"]
    spec = pod_of(objects, "Deployment" if values is SHARED else "Job")["spec"]
    [gate] = [each for each in spec["initContainers"] + spec["containers"] if each["name"] == "gate"]
    gates = {mount["mountPath"]: mount["name"] for mount in gate["volumeMounts"]}
    assert "/tmp" in gates and not {"public", "work", "tmp"} & set(gates.values())
    assert [mount["name"] for mount in agent["volumeMounts"]] == ["public", "work", "tmp"]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"agent": {"runAsUser": 65532}}, "the gate's user"),
        ({"mode": "shard"}, "mode"),
        ({"gate": {"secrets": "real"}}, "secrets"),
        (SHARED | {"shared": {"ca": CA.private_key_pem.bytes().decode()}}, "private key"),
        (SHARED | {"shared": {}}, "shared.ca"),
        ({"mode": "shared", "shared": {"agentLabels": None}}, "agentLabels"),
    ],
)
def test_values_that_would_not_confine_are_refused(values, words):
    done = helm("template", "demo", CHART, "--kube-version", "1.29.0", values=values)
    assert done.returncode and words in done.stderr


def test_a_shared_gate_requests_the_cpu_at_which_it_is_scaled():
    def requests(values):
        return pod_of(render(SHARED | values), "Deployment")["spec"]["containers"][0]["resources"]["requests"]

    assert requests({}) == {"cpu": "500m", "memory": "128Mi"}
    assert requests({"gate": {"resources": {"requests": {"cpu": "1"}}}})["cpu"] == "1"
