"""Installs into a clean environment outside the checkout, and runs the main job from there."""

import shutil
import subprocess
import sys

import pytest

from exitgate import __version__
from tests.containers.engine import ROOT, copy_of_checkout


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(source, pip):
    call(*pip("wheel"), "--no-deps", "--wheel-dir", source.parent, source)
    [built] = source.parent.glob("exitgate-*.whl")
    return built.as_uri()


def git_url(source, pip):
    for words in ("init", "add .", "-c user.name=Test -c user.email=test@example.test commit -m All"):
        call("git", *words.split(), cwd=source)
    return f"git+file://localhost{source}"


@pytest.mark.parametrize("publish", [wheel, git_url])
def test_a_clean_install_runs_the_demo_with_presets_skill_and_page(wheels, tmp_path, publish):
    source, programs, work = copy_of_checkout(tmp_path / "source"), tmp_path / "venv/bin", tmp_path / "work"
    call(sys.executable, "-m", "venv", programs.parent)

    def pip(verb):
        return programs / "pip", verb, "--no-index", "--find-links", wheels

    call(*pip("install"), f"exitgate[anthropic] @ {publish(source, pip)}")
    shutil.rmtree(source)
    shutil.copytree(ROOT / "demo", work / "demo")
    call(*pip("install"), "trustme")
    env = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}

    def run(*command):
        return call(*command, cwd=work, env=env)

    assert __version__ in run("exitgate", "--version")
    output = run("python", "-m", "demo")
    assert '"authenticated": true' in output and "The agent's spreadsheet" in output
    (work / "p.yaml").write_text("version: 1\nservices:\n  code: {preset: github@1}\n")
    run("exitgate", "check", "p.yaml")
    assert "host_not_allowed" in run("exitgate", "run", "--", "curl", "-s", "https://paste.example/")
    assert "paste.example" in run("exitgate", "audit", "report", "-o", "-")
    assert list(programs.parent.glob("lib/*/site-packages/exitgate-*/licenses/LICENSE"))
