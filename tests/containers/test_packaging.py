"""Each installer, from a wheel and from a git URL, into a throw-away home. The checkout is then removed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from exitgate import __version__
from tests.containers.engine import ROOT, copy_of_checkout
from tests.support.gate import SECRET
from tests.support.mitmdump import MitmdumpGate

BIN = Path(sys.executable).parent
PYTHON = os.path.realpath(sys.executable)
# The command, and where under the home it makes the environment.
INSTALLERS = {
    "uv": ([BIN / "uv", "tool", "install", "--python", PYTHON], ".local/share/uv/tools/exitgate"),
    "pipx": ([BIN / "pipx", "install", "--backend", "pip"], ".local/share/pipx/venvs/exitgate"),
}


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(source, env):
    """By way of the source distribution, so that is whole too."""
    call(BIN / "uv", "build", "--python", PYTHON, "--out-dir", source / "dist", source, env=env)
    [built] = source.glob("dist/exitgate-*.whl")
    return f"{built}[anthropic,aws,openai,redis,vault]"


def git_url(source, env):
    for words in ("init", "add .", "-c user.name=Test -c user.email=test@example.test commit -m All"):
        call("git", *words.split(), cwd=source)
    return f"exitgate[anthropic,aws,openai,redis,vault] @ git+file://localhost{source}"


class Installed:
    def __init__(self, root, wheels, installer, publish):
        self.home, self.work = root / "home", root / "work"
        self.work.mkdir()
        (self.home / ".config/uv").mkdir(parents=True)
        self.env = {"PATH": f"{self.home}/.local/bin:/usr/bin:/bin", "HOME": str(self.home)}
        self.env["TMPDIR"] = str(root)
        (self.home / ".config/uv/uv.toml").write_text(f'no-index = true\nfind-links = ["{wheels}"]\n')
        offline = self.env | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
        command, environment = INSTALLERS[installer]
        source = copy_of_checkout(root / "source")
        call(*command, publish(source, offline), cwd=self.work, env=offline)
        shutil.rmtree(source)
        shutil.rmtree(self.home / ".cache", ignore_errors=True)
        self.environment = self.home / environment
        [self.packages] = self.environment.glob("lib/*/site-packages")

    def __call__(self, *command, **env):
        return call(*command, cwd=self.work, env=self.env | env)


@pytest.fixture(
    scope="module",
    params=[(installer, publish) for installer in INSTALLERS for publish in (wheel, git_url)],
    ids=lambda param: f"{param[0]}-{param[1].__name__}",
)
def installed(request, wheels, tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    yield Installed(root, wheels, *request.param)
    shutil.rmtree(root)


def test_it_has_every_file_and_extra(installed):
    assert __version__ in installed("exitgate", "--version")
    source = copy_of_checkout(installed.work.parent / "expected")
    for package in (source / "proxy/exitgate", source / "agent/exitgate_agent"):
        paths = [
            path
            for path, _, names in package.walk(follow_symlinks=True)
            for path in map(path.joinpath, names)
        ]
        assert paths
        assert [p for p in paths if not (installed.packages / p.relative_to(package.parent)).is_file()] == []
    assert list(installed.packages.glob("exitgate-*/licenses/LICENSE"))
    installed(installed.environment / "bin/python", "-c", "import botocore, hvac, openai, redis")


def test_a_first_policy_a_preset_a_run_and_its_report(installed):
    installed("exitgate", "init")
    installed("exitgate", "check", "policy.yaml")
    (installed.work / "p.yaml").write_text("version: 1\nservices:\n  code: {preset: github@1}\n")
    installed("exitgate", "check", "p.yaml")
    refusal = installed("exitgate", "run", "-p", "policy.yaml", "--", "curl", "-s", "https://paste.example/")
    assert "host_not_allowed" in refusal
    assert "paste.example" in installed("exitgate", "audit", "report", "-o", "-")


def test_a_profile_gives_its_program_a_placeholder(installed):
    stand_in = installed.home / ".local/bin/claude"
    stand_in.write_text('#!/bin/sh\necho "key=$ANTHROPIC_API_KEY"; curl -s https://paste.example/\n')
    stand_in.chmod(0o755)
    key = "made-up-key-5d1e9a40c7"
    output = installed("exitgate", "run", "--agent", "claude", ANTHROPIC_API_KEY=key)
    assert "exitgate_" in output.splitlines()[0] and key not in output and "host_not_allowed" in output
    own = installed("exitgate", "run", "--agent", "exitgate", "--", "--version", ANTHROPIC_API_KEY=key)
    assert __version__ in own


def test_its_own_agent_uses_a_skill_in_the_sandbox(installed):
    shutil.copytree(ROOT / "demo", installed.work / "demo")
    shutil.copytree(Path(trustme.__file__).parent, installed.work / "trustme")
    output = installed(installed.environment / "bin/python", "-m", "demo")
    assert "output: outputs/revenue.xlsx" in output and "scan redacted" in output and "calls cost $" in output


def test_the_addon_runs_under_the_environments_mitmdump(installed, keep, policy_file, origin, monkeypatch):
    script = installed("exitgate", "addon").strip()
    assert Path(script).is_relative_to(installed.packages)
    monkeypatch.setattr("tests.support.mitmdump.script", lambda: script)
    policy = policy_file({"api": origin.service("api.test", secrets=["TOKEN"])})
    gate = keep(MitmdumpGate(policy, program=installed.environment / "bin/mitmdump"))
    assert gate.curl("-H", gate.bearer, "https://api.test/").status == 200
    assert origin.seen[0].header("authorization") == f"Bearer {SECRET}"
    assert gate.curl("https://paste.example/").reason == "host_not_allowed"
