"""deploy/compose as it is shipped, with the test's images, policy and network."""

import pytest

from demo.agent import REPORT
from tests.containers.compose import example
from tests.containers.engine import AGENT, GATE, ROOT, docker, inspect
from tests.containers.world import AGENT_COMMAND, SECRETS, assert_demo_worked
from tests.support.gate import eventually


@pytest.fixture
def compose(world, tmp_path):
    with example("compose", world, tmp_path, {"gate": {"image": GATE, "dns": world.address}}) as compose:
        yield compose


def test_the_demo_runs_and_nothing_gets_round_the_gate(compose, world):
    compose("up", "--detach", "--wait", "relay")

    def agent(*command):
        return compose("run", "--rm", "-T", "agent", *command)

    script = (ROOT / "tests/containers/inside.sh").read_text()
    output = agent("sh", "-c", script, "sh", "8443") + agent(*AGENT_COMMAND)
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
