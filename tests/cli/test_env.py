import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from exitgate.cli.main import main
from tests.sandbox.box import POLICY, Box

AWKWARD = "/a dir/it's $HOME `id` \"#é\\.pem"


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.delenv("REAL_TOKEN", raising=False)
    (tmp_path / "p.yaml").write_text(POLICY)
    common = ["env", "-p", str(tmp_path / "p.yaml"), "--state", str(tmp_path / "state")]
    return lambda *flags: CliRunner().invoke(main, [*common, *flags])


def test_it_needs_no_secret_and_points_at_a_local_gate_by_default(env, tmp_path):
    variables = json.loads(env("--format", "json").stdout)
    assert variables["HTTPS_PROXY"] == variables["http_proxy"] == "http://127.0.0.1:8080"
    assert variables["SSL_CERT_FILE"] == str(tmp_path / "state/ca.pem")
    assert "BEGIN CERTIFICATE" in (tmp_path / "state/ca.pem").read_text()


def test_every_format_carries_the_same_values(env):
    flags = ["--proxy", "gate:3128", "--ca", AWKWARD]
    expected = json.loads(env(*flags, "--format", "json").stdout)
    assert (expected["HTTPS_PROXY"], expected["NODE_EXTRA_CA_CERTS"]) == ("http://gate:3128", AWKWARD)
    assert (
        dict(line.split("=", 1) for line in env(*flags, "--format", "dotenv").stdout.splitlines()) == expected
    )
    exported = subprocess.check_output(["/bin/sh", "-c", env(*flags).stdout + "env"], env={}, text=True)
    assert dict(line.split("=", 1) for line in exported.splitlines()).items() >= expected.items()


def test_the_variables_are_those_that_run_sets(env, tmp_path):
    output = Box(tmp_path).run("-p", tmp_path / "p.yaml", "env").stdout
    inside = dict(line.split("=", 1) for line in output.splitlines())
    printed = env("--format", "json", "--proxy", inside["HTTPS_PROXY"], "--ca", inside["SSL_CERT_FILE"])
    assert "TOKEN" in json.loads(printed.stdout)
    assert json.loads(printed.stdout).items() <= inside.items()


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--proxy", "socks5://gate:1"], "http://HOST:PORT"),
        (["--proxy", "gate:http"], "http://HOST:PORT"),
        (["--format", "dotenv", "--ca", "a\nX=1"], "line break"),
    ],
)
def test_a_value_that_would_not_work_is_refused(env, flags, why):
    result = env(*flags)
    assert (result.exit_code, result.stdout, why in result.stderr) == (2, "", True)


def test_into_writes_all_that_a_container_needs_and_no_key(env, tmp_path):
    (public := tmp_path / "public").mkdir()
    assert env("--into", str(public)).output == ""
    assert sorted(path.name for path in public.iterdir()) == ["ca.pem", "env.sh"]
    assert all(path.stat().st_mode & 0o004 for path in public.iterdir())
    shown = subprocess.check_output(["sh", "-c", '. ./env.sh; cat "$SSL_CERT_FILE"'], cwd=public, text=True)
    assert shown == (tmp_path / "state/ca.pem").read_text()


def test_the_chart_sets_the_same_ca_variables(env):
    variables = json.loads(env("--format", "json", "--ca", "/ca").stdout)
    listed = Path(__file__).parents[2] / "deploy/helm/exitgate/files/ca-variables"
    assert listed.read_text().split() == [name for name, value in variables.items() if value == "/ca"]
