import subprocess
from datetime import timedelta

import pytest

from exitgate.network import certificates
from exitgate.state import State
from tests.sandbox.box import EXITGATE, POLICY, SECRET, Box


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path)


def doctor(box, *flags, before=()):
    """The exit status, and each check's result and text by its name."""
    command = [*before, EXITGATE, "doctor", *flags]
    result = subprocess.run(command, cwd=box.home, env=box.env, capture_output=True, text=True)
    assert result.stderr == ""
    assert SECRET not in result.stdout
    lines = result.stdout.replace("\n     ", " ").splitlines()
    return result.returncode, {line[5:].partition(":")[0]: line for line in lines}


def failures(checks):
    return {name for name, line in checks.items() if line.startswith("FAIL")}


def test_a_sound_system_passes_every_check(box):
    status, checks = doctor(box, "-p", box.write("p.yaml", POLICY))
    names = ["python", "state", "CA", "audit log", "bubblewrap", "sandbox", "policy", "secret TOKEN"]
    assert (status, [name for name, line in checks.items() if line.startswith("ok")]) == (0, names)
    assert "no route" in checks["sandbox"]


def test_each_fault_is_named_with_its_mend(box, monkeypatch):
    monkeypatch.setattr(certificates, "CA_LIFE", timedelta(hours=-1))
    certificates.make_ca(State.open(box.state))
    del box.env["REAL_TOKEN"]
    policy = box.write("p.yaml", POLICY)
    status, checks = doctor(box, "-p", policy, "--audit", policy / "audit.jsonl")
    assert (status, failures(checks)) == (1, {"CA", "audit log", "secret TOKEN"})
    assert "exitgate ca replace" in checks["CA"]
    assert "--audit" in checks["audit log"]
    assert "REAL_TOKEN is not set" in checks["secret TOKEN"]


def test_a_system_without_user_namespaces_fails_the_trial(box):
    script = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    before = ["unshare", "--map-root-user", "sh", "-c", script, "-"]
    status, checks = doctor(box, "-p", box.write("p.yaml", "version: 1\nservice: {}\n"), before=before)
    assert (status, failures(checks)) == (1, {"sandbox", "policy"})
    assert "sudo sysctl -w" in checks["sandbox"]
    assert "services" in checks["policy"]
