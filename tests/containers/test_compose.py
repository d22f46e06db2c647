"""deploy/compose as it is shipped, with the test's images, policy and network."""

import json
import os
import shutil
import subprocess

import pytest

from demo.agent import REPORT
from tests.containers.engine import AGENT, GATE, ROOT, docker, inspect
from tests.containers.world import AGENT_COMMAND, BASE_URL, SECRETS, assert_demo_worked
from tests.support.gate import eventually


@pytest.fixture
def compose(world, tmp_path):
    program = (
        ["docker", "compose"]
        if docker("compose", "version", check=False).returncode == 0
        else ["docker-compose"]
    )
    if not shutil.which(program[0]):
        pytest.skip("Compose is not installed")
    project = shutil.copytree(ROOT / "deploy/compose", tmp_path / "compose")
    for name, text in world.policy_files.items():
        (project / "policy" / name).write_text(text)
    (project / "secrets.env").write_text("".join(f"{name}='{value}'\n" for name, value in SECRETS.items()))
    services = {name: {"image": GATE} for name in ("gate", "settings", "relay")}
    services["gate"]["dns"] = world.address
    services["agent"] = {"image": AGENT, "environment": [BASE_URL]}
    network = {"default": {"name": world.network, "external": True}}
    (project / "compose.override.yaml").write_text(json.dumps({"services": services, "networks": network}))

    # A user's own settings may be needed to find their engine and their Compose.
    env = dict(os.environ)
    if env.get("OWN_NAMESPACES") and program == ["docker-compose"]:
        proxies = {f"{kind}Proxy": "http://u:pw-1@p.test" for kind in ("all", "ftp", "http", "https")}
        (tmp_path / "config.json").write_text(json.dumps({"proxies": {"default": proxies}}))
        env["DOCKER_CONFIG"] = str(tmp_path)

    def compose(*arguments):
        command = [*program, "--project-name", world.network, *arguments]
        done = subprocess.run(command, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
        return done.stdout

    compose.project = project
    yield compose
    compose("down", "--volumes", "--timeout", "5")


def test_the_demo_runs_and_nothing_gets_round_the_gate(compose, world):
    compose("up", "--detach", "--wait", "relay")

    def agent(*command):
        return compose("run", "--rm", "-T", "agent", *command)

    output = agent("sh", "-c", (ROOT / "demo/inside.sh").read_text(), "sh", "8443") + agent(*AGENT_COMMAND)
    assert_demo_worked(output.decode(), agent("cat", REPORT))
    assert agent(*world.escape("confined")) == b"tried\n"
    world.assert_never_heard("confined")
    assert b"ok   routes: there are none" in agent("exitgate", "doctor", "--inside")
    captured = (
        'curl -fsS --noproxy "*" -H "Authorization: Bearer $SHOP_TOKEN" https://api.shop.test/v1/whoami'
    )
    assert b'"authenticated": true' in agent("sh", "-c", captured)

    seen = agent(
        "sh", "-c", "grep -rl -e 'PRIVATE KEY' -e '\"seq\"' /exitgate /var /run /etc; ls /exitgate; env"
    )
    assert seen.startswith(b"ca.pem\nenv.sh\n") and not any(s.encode() in seen for s in SECRETS.values())
    assert b"pw-1" not in seen + compose("run", "--rm", "-T", "--entrypoint=env", "agent")
    assert b"api.shop.test" in compose("exec", "-T", "gate", "exitgate", "audit", "summary")
    assert compose("exec", "-T", "gate", "exitgate", "approvals", "list", "--json") == b""
    assert b"intact" in compose("exec", "-T", "gate", "exitgate", "audit", "verify")

    with (compose.project / "policy/policy.yaml").open("a") as policy:
        policy.write("  closed: {hosts: [api.shop.test], deny: all}\n")
    eventually(lambda: b"denied_by_rule" in agent("curl", "-sS", "https://api.shop.test/v1/whoami"))


@pytest.mark.parametrize("image", [GATE, AGENT])
def test_an_image_is_not_root_has_bytecode_and_a_health_check_and_no_sources(images, image):
    settings = inspect(image)["Config"]
    assert int(settings["User"].partition(":")[0]) > 0 and settings["Healthcheck"]["Test"]
    script = "import os, json, exitgate.limits as m\n"
    script += "print(*map(os.path.exists, (json.__cached__, m.__cached__, '/source')))"
    flags = ("--rm", "--read-only", "--network=none", "--entrypoint=python3")
    assert docker("run", *flags, image, "-c", script) == "True True False"
