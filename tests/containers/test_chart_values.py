"""The chart's values for a fleet and for a cluster's own needs."""

import json
import shutil

import pytest
import yaml

import exitgate
from tests.containers.chart import CHART, helm, pod_of, render
from tests.containers.pod import project
from tests.containers.test_chart import SHARED, admit, cluster, install, kubectl  # noqa: F401
from tests.support.gate import eventually

ORCHESTRATOR = {"podSelector": {"matchLabels": {"app": "orchestrator"}}}
CONTROL = {"tokenSecret": "control", "tlsSecret": "control-tls", "from": [ORCHESTRATOR]}
NODES = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
PLACEMENT = {
    "nodeSelector": {"pool": "egress"},
    "tolerations": [{"key": "egress", "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [NODES]}}
    },
}


def volume(path="/data", name="data", **source):
    return {
        "extraVolumes": [{"name": name, **(source or {"emptyDir": {}})}],
        "extraVolumeMounts": [{"name": name, "mountPath": path}],
    }


ANY_MODE = PLACEMENT | {
    "policyFiles": {"teams/a.yaml": "version: 1"},
    "ceiling": "version: 1",
    "ceilingFiles": {"more/b.yaml": "version: 1"},
    "notify": {"urlSecret": "hook", "signingSecret": "hook", "caSecret": "hook"},
    "serviceAccountName": "gate",
    "podLabels": {"team": "a"},
    "gate": {"secret": "real"} | volume("/var/log/exitgate", "logs"),
    "agent": {"runtimeClassName": "sandboxed", "ttlSecondsAfterFinished": 0}
    | volume("/work", persistentVolumeClaim={"claimName": "work"}),
}
FLEET = ANY_MODE | {
    "mode": "shared",
    "store": {"urlSecret": "store", "passwordSecret": "store", "caSecret": "store-tls"},
    "control": CONTROL,
    "agent": ANY_MODE["agent"] | SHARED["agent"],
    "shared": SHARED["shared"] | {"agentNamespaces": ["team-a", "default"], "reloadCa": True},
}


def test_a_real_cluster_accepts_every_value(cluster):  # noqa: F811
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandboxed"}}
    assert kubectl("create", "-f-", send=runtime | {"handler": "sandboxed"}).returncode == 0
    assert kubectl("create", "namespace", "team-a").returncode == 0
    objects = install("fleet", "restricted", FLEET)
    gate, agent = pod_of(objects, "Deployment"), pod_of(objects, "Job")
    sidecar = pod_of(install("one", "privileged", ANY_MODE), "Job")
    for namespace, pod in (("fleet", gate), ("fleet", agent), ("one", sidecar)):
        assert admit(namespace, pod).stderr == ""
        assert PLACEMENT.items() <= pod["spec"].items() and pod["metadata"]["labels"]["team"] == "a"
        assert pod["spec"]["automountServiceAccountToken"] is False
    own = [(p["spec"].get("serviceAccountName"), p["spec"].get("runtimeClassName")) for p in (gate, agent)]
    assert own == [("gate", None), (None, "sandboxed")]
    assert sidecar["metadata"]["annotations"]["eks.amazonaws.com/skip-containers"] == "agent"
    for pod in (agent, sidecar):
        assert [m["name"] for m in pod["spec"]["containers"][0]["volumeMounts"]] == ["public", "data", "tmp"]
    assert [each["spec"]["ttlSecondsAfterFinished"] for each in objects if each["kind"] == "Job"] == [0]

    def in_team_a():
        found = kubectl("get", "networkpolicies,configmaps", "-n", "team-a", "-o", "json").stdout
        return sorted(each["metadata"]["name"].split("-")[-1] for each in json.loads(found)["items"])

    assert in_team_a() == ["agents", "ca", "confined"]
    fewer = FLEET | {"shared": FLEET["shared"] | {"agentNamespaces": []}}
    assert helm("upgrade", "demo", CHART, "--namespace", "fleet", values=fewer).returncode == 0
    assert in_team_a() == ["confined"]


def test_the_gate_is_told_of_each_file_that_it_is_given():
    [gate] = pod_of(render(FLEET), "Deployment")["spec"]["containers"]
    flags = dict(word.split("=") for word in gate["args"][1:])
    mounts = {mount["name"]: mount["mountPath"] for mount in gate["volumeMounts"]}
    assert flags["--within"] == f"{mounts['ceiling']}/ceiling.yaml"
    for name, key in (("store-password-file", "password"), ("notify-secret-file", "secret")):
        assert flags[f"--{name}"] == f"{mounts[name]}/{key}"
    assert flags["--store"] == "$(EXITGATE_STORE)" and "--notify" not in flags
    source = {"secretKeyRef": {"name": "hook", "key": "url"}}
    assert {"name": "EXITGATE_NOTIFY", "valueFrom": source} in gate["env"]


def selects(selector, labels):
    operators = {
        "NotIn": lambda each: labels.get(each["key"]) not in each["values"],
        "DoesNotExist": lambda each: each["key"] not in labels,
    }
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        operators[each["operator"]](each) for each in selector.get("matchExpressions", ())
    )


def ports(objects, direction, pod, other):
    """What NetworkPolicy opens to an isolated pod. Each pod is its namespace and its labels."""

    def is_peer(peer):
        if "namespaceSelector" in peer:
            near = selects(peer["namespaceSelector"], {"kubernetes.io/metadata.name": other[0]})
        else:
            near = other[0] == pod[0]
        return near and selects(peer["podSelector"], other[1])

    here = [each for each in objects if each["metadata"].get("namespace", "default") == pod[0]]
    specs = [each["spec"] for each in here if each["kind"] == "NetworkPolicy"]
    specs = [s for s in specs if direction in s["policyTypes"] and selects(s["podSelector"], pod[1])]
    assert specs
    rules = [rule for spec in specs for rule in spec.get(direction.lower(), ())]
    peers = "from" if direction == "Ingress" else "to"
    rules = [rule for rule in rules if peers not in rule or any(map(is_peer, rule[peers]))]
    return {port["port"] for rule in rules for port in rule["ports"]} - {9090}


@pytest.mark.parametrize("peer", [ORCHESTRATOR, {"namespaceSelector": {}}])
def test_only_named_peers_reach_control_and_agents_elsewhere_reach_only_the_proxy(peer):
    objects = render(FLEET | {"control": CONTROL | {"from": [peer]}})
    gate = "default", pod_of(objects, "Deployment")["metadata"]["labels"]
    named, confined = {"app": "orchestrator"}, {"exitgate/confined": "true"}
    agent = named | confined | {"exitgate/gate": "demo-exitgate"}
    for namespace in ("default", "team-a"):
        assert ports(objects, "Egress", (namespace, agent), gate) == {8080}
        assert ports(objects, "Egress", (namespace, agent), ("team-a", gate[1])) == set()
        assert ports(objects, "Ingress", gate, (namespace, agent)) == {8080}
    for other in (("team-b", agent), ("default", named | confined), ("default", named | gate[1])):
        assert ports(objects, "Ingress", gate, other) == set()
    assert ports(objects, "Ingress", gate, ("default", named)) == {8081}
    assert ports(objects, "Ingress", gate, ("team-b", named)) == (set() if peer is ORCHESTRATOR else {8081})


def test_an_include_in_a_directory_loads_and_reloads(tmp_path):
    def lay_out(host):
        team = f"version: 1\nservices: {{a: {{hosts: [{host}], allow: all}}}}"
        policy = "version: 1\ninclude: [teams/a.yaml]"
        objects = render({"policy": policy, "policyFiles": {"teams/a.yaml": team}})
        [data] = [each["data"] for each in objects if each["kind"] == "ConfigMap"]
        project(directory, data, pod_of(objects, "Job")["spec"]["volumes"][0]["configMap"])

    (directory := tmp_path / "policy").mkdir()
    lay_out("old.test")
    assert exitgate.load_policy(directory / "policy.yaml").explain("GET", "https://old.test/").service == "a"
    log = tmp_path / "audit.jsonl"
    with exitgate.serve(directory / "policy.yaml", state=tmp_path / "state", audit=log):
        lay_out("new.test")
        eventually(lambda: '"loaded"' in log.read_text())


def test_the_first_releases_values_need_none_of_the_new_defaults(tmp_path):
    """`helm upgrade --reuse-values` takes the defaults from the chart that was installed."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    defaults = yaml.safe_load((chart / "values.yaml").read_text())
    released = """mode policy policyFiles policyConfigMap imagePullSecrets podAnnotations gate agent shared
        image imagePullPolicy secret args env resources enabled command runAsUser client envSecret
        keysSecret ca trustNetwork ipv6 agentLabels minReplicas maxReplicas targetCpu"""
    for section in (defaults, defaults["gate"], defaults["agent"], defaults["shared"]):
        for key in set(section) - set(released.split()):
            del section[key]
    (chart / "values.yaml").write_text(json.dumps(defaults))
    for values in ({}, SHARED, FLEET):
        assert render(values, chart=chart) == render(values)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (FLEET | {"store": {}}, "control needs a store"),
        (FLEET | {"control": CONTROL | {"tlsSecret": ""}}, "in the clear"),
        (FLEET | {"control": CONTROL | {"from": []}}, "control.from"),
        (FLEET | {"control": CONTROL | {"from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}}, "ipBlock"),
        (FLEET | {"control": CONTROL | {"tokenSecret": ""}}, "control.tokenSecret"),
        (FLEET | {"store": {"url": "redis://:made-up@store.test"}}, "holds a password"),
        (FLEET | {"store": {"url": "redis://store.test", "caSecret": "ca"}}, "rediss://"),
        (FLEET | {"gate": {"args": ["--within=/tmp/mine.yaml"]}}, "--within"),
        (FLEET | {"gate": {"env": [{"name": "EXITGATE_WITHIN", "value": ""}]}}, "EXITGATE_WITHIN"),
        (FLEET | {"agent": {"client": "a", "envSecret": "control"}}, "is the gate's"),
        (FLEET | {"agent": {"serviceAccountName": "gate"}}, "the gate's account"),
        (SHARED | {"store": {"passwordSecret": "store"}}, "need store.url"),
        ({"store": {"url": "redis://store.test"}}, "mode=shared"),
        ({"notify": {"url": "https://hook.test"}}, "go together"),
        ({"ceiling": "version: 1", "ceilingConfigMap": "theirs"}, "not both"),
        ({"podLabels": {"exitgate/confined": "false"}}, "podLabels"),
        ({"agent": {"podLabels": {"app.kubernetes.io/component": "gate"}}}, "podLabels"),
        ({"agent": {"extraVolumeMounts": [{"name": "state", "mountPath": "/a"}]}}, "not in agent."),
        ({"agent": volume(name="state")}, "is taken"),
        ({"agent": volume(hostPath={"path": "/srv"})}, "hostPath"),
        ({"agent": volume(secret={"secretName": "exitgate-keys"})}, "credential"),
        ({"agent": volume(projected={"sources": [{"secret": {"name": "exitgate-keys"}}]})}, "credential"),
        ({"agent": volume(projected={"sources": [{"serviceAccountToken": {"path": "t"}}]})}, "credential"),
        ({"gate": volume("/etc//exitgate-ceiling/ceiling.yaml")}, "would cover"),
        ({"policyFiles": {"../a.yaml": "a"}}, "relative path"),
        ({"policyFiles": {"a/b": "a", "a__b": "b"}}, "rename one"),
        ({"policyFiles": {"a/b": "a", "a": "b"}}, "rename one"),
    ],
)
def test_values_that_would_be_silently_wrong_are_refused(values, words):
    done = helm("template", "demo", CHART, "--kube-version", "1.29.0", values=values)
    assert done.returncode and words in done.stderr
