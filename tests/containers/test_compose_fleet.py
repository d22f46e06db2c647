"""deploy/compose-fleet, with this machine's Redis and nginx in place of their images."""

import json
import shutil

import pytest

from tests.containers.compose import example
from tests.containers.engine import AGENT, GATE, ROOT, add_to_base, docker, inspect
from tests.support.gate import eventually

SERVERS = "exitgate-test-servers"
NGINX = ROOT / ".tools/nginx-deb/usr"
WHOAMI = 'curl -sS -H "Authorization: Bearer $SHOP_TOKEN" https://api.shop.test/v1/whoami'
CARELESS = '  store: {hosts: ["http://store:6379"], private: [172.16.0.0/12, 192.168.0.0/16], allow: all}\n'


@pytest.fixture
def compose(world, tmp_path):
    programs = [shutil.which("redis-server"), shutil.which("redis-cli"), shutil.which(NGINX / "sbin/nginx")]
    if not all(programs):
        pytest.skip("as root on Debian, `make test-containers` fetches the Redis and nginx that this needs")
    add_to_base(SERVERS, [*programs, NGINX / "lib/nginx/modules/ngx_stream_module.so"], tmp_path / "servers")
    services = {name: {"image": GATE, "dns": world.address} for name in ("gate-1", "gate-2")}
    services |= {"setup": {"image": GATE}, "store": {"image": SERVERS}, "balancer": {"image": SERVERS}}
    with example("compose-fleet", world, tmp_path, services) as compose:
        # The official image has this module built in.
        settings = compose.project / "balancer.conf"
        settings.write_text("load_module /usr/bin/ngx_stream_module.so;\n" + settings.read_text())
        policy = compose.project / "policy/policy.yaml"
        policy.write_text(policy.read_text().replace("  shop:\n", "  shop:\n    rate: 3/hour\n") + CARELESS)
        yield compose


def test_two_gates_keep_one_rate_and_the_agent_reaches_neither_store_nor_control(compose, world):
    name = f"{world.network}-agent"

    def agent(script):
        return docker("exec", name, "agent-entrypoint", "sh", "-c", script)

    def control(header):
        volume = f"--volume={world.network}_control:/run/control:ro"
        call = f'curl -sS --unix-socket /run/control/control.sock -H "{header}" http://gate/v1/jobs'
        return docker("run", "--rm", "--network=none", "--user=65532", volume, AGENT, "sh", "-c", call)

    compose("run", "--detach", "--name", name, "agent", "sleep", "600")
    replies = agent(f"for each in 1 2 3 4 5 6; do {WHOAMI}; done")
    assert (replies.count('"authenticated": true'), "rate_limited" in replies) == (3, True)
    assert b"intact" in compose("exec", "-T", "gate-2", "exitgate", "audit", "verify")
    log = compose("exec", "-T", "gate-2", "cat", "/var/lib/exitgate/state/audit.jsonl").splitlines()
    assert len({each["chain"] for each in map(json.loads, log) if each["event"] == "request"}) == 2
    assert compose("exec", "-T", "gate-2", "exitgate", "approvals", "list", "--json") == b""
    assert '"jobs"' in control("Authorization: Bearer $(cat /run/control/token)")
    assert "unauthorized" in control("Authorization: Bearer wrong")
    assert b"NOAUTH" in compose("exec", "-T", "store", "sh", "-c", "redis-cli ping; true")
    assert b"append" not in compose("logs", "gate-1")

    assert "ok   routes: there are none" in agent("exitgate doctor --inside")
    assert "private_address" in agent("curl -sS -x $HTTPS_PROXY http://store:6379/")
    assert sorted(mount["Destination"] for mount in inspect(name)["Mounts"]) == ["/exitgate", "/work"]
    assert docker("exec", name, *world.escape("confined")) == "tried"
    world.assert_never_heard("confined")

    compose("kill", "store", "gate-1", "balancer")
    docker("start", f"{world.network}-balancer-1")
    eventually(lambda: "store_unavailable" in agent(f"{WHOAMI}; true"), 30)
    compose("up", "--detach", "--wait", "store")
    eventually(lambda: "rate_limited" in agent(WHOAMI), 30)
