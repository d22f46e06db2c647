"""A Compose example as it is shipped, with the test's images, policy and network."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.containers.engine import AGENT, GATE, ROOT, docker
from tests.containers.world import BASE_URL, SECRETS


@contextmanager
def example(directory, world, tmp_path, services):
    """`services` holds the settings to override, beside those of the agent, the relay and `settings`."""
    program = (
        ["docker", "compose"]
        if docker("compose", "version", check=False).returncode == 0
        else ["docker-compose"]
    )
    if not shutil.which(program[0]):
        pytest.skip("Compose is not installed")
    project = shutil.copytree(ROOT / "deploy" / directory, tmp_path / "compose")
    for name, text in world.policy_files.items():
        (project / "policy" / name).write_text(text)
    (project / "secrets.env").write_text("".join(f"{name}='{value}'\n" for name, value in SECRETS.items()))
    services = services | {name: {"image": GATE} for name in ("settings", "relay")}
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
    try:
        yield compose
    finally:
        print(compose("logs", "--tail=30").decode(errors="replace"))
        compose("down", "--volumes", "--remove-orphans", "--timeout", "5")
