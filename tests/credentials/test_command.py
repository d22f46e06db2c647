import asyncio
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from exitgate.cli.main import main
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.sources import command
from exitgate.errors import StartError
from exitgate.policy.loader import load_policy
from tests.review.records import request
from tests.sandbox.box import process_state, wait_until
from tests.support.gate import EXITGATE, write_policy


@pytest.fixture
def write(tmp_path):
    def write(**secrets):
        return write_policy(
            tmp_path, {"api": {"hosts": "api.test", "allow": "all", "secrets": [*secrets]}}, secrets
        )

    return write


@pytest.fixture
def values(write):
    def values(**secrets):
        keyring = Keyring.open(load_policy(write(**secrets)).secrets, bytes(32))
        return [secret.reveal().decode() for secret in asyncio.run(keyring.values(secrets)).values()]

    return values


def sh(script):
    return {"command": ["sh", "-c", script]}


def test_no_shell_reads_the_arguments(values):
    assert values(T={"command": ["echo", "$HOME; `id` *"]}) == ["$HOME; `id` *"]


def test_paths_are_relative_to_the_policy_and_it_runs_in_the_root(values, tmp_path):
    (tmp_path / "token").write_text("made-up-value")
    (script := tmp_path / "get").write_text('#!/bin/sh\necho "$(cat "$1") in $(pwd)"\n')
    script.chmod(0o755)
    assert values(T={"command": ["./get", "./token"]}) == ["made-up-value in /"]
    with pytest.raises(StartError, match=r"as \./NAME"):
        values(T={"command": ["cat", "token"]})


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (sh("echo made-up-out; echo made-up-err >&2; exit 3"), "exited with status 3"),
        (sh("echo made-up-out; kill -9 $$"), "signal 9"),
        (sh("echo made-up-one; echo made-up-two"), "line break"),
        (sh(r"""printf '{\n"token": "made-up-value"}'"""), "with `field`"),
        (sh("cat"), "is empty"),
        ({"command": ["yes", "made-up"]}, "printed more than"),
        ({"command": ["no-such-program"]}, "not on PATH"),
        ({"command": ["./policy.yaml"]}, "Permission denied"),
        (sh("echo made-up-value") | {"field": "token"}, "no JSON"),
        (sh("""echo '{"token": ["made-up-value"]}'""") | {"field": "token"}, "no field token"),
    ],
    ids=lambda said: said if isinstance(said, str) else "",
)
def test_a_failure_is_named_and_no_output_is_shown(values, capfd, source, said):
    with pytest.raises(StartError, match=said) as caught:
        values(T=source)
    assert "made-up" not in str(caught.value) + "".join(capfd.readouterr())


def test_one_that_hangs_is_ended_with_its_children(values, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "SECONDS", 0.5)
    with pytest.raises(StartError, match="did not finish"):
        values(T=sh(f"sleep 60 & echo $! > {tmp_path}/pid; wait"))
    wait_until(lambda: process_state(int((tmp_path / "pid").read_text())) in "XZ")


def test_it_does_not_outlive_a_gate_that_is_killed(write, tmp_path):
    pid = tmp_path / "pid"
    policy = write(T=sh(f"echo $$ > {pid}; exec sleep 60"))
    serve = [EXITGATE, "serve", "-p", policy, "--state", tmp_path / "state", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve) as gate:
        try:
            wait_until(lambda: pid.exists() and pid.read_text())
        finally:
            gate.kill()
    wait_until(lambda: process_state(int(pid.read_text())) in "XZ")


def test_a_daemon_that_keeps_the_pipe_is_not_waited_for(values, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "SECONDS", 10)
    daemon = f"timeout 20 sh -c 'until [ -e {tmp_path}/done ]; do sleep 0.1; done'"
    assert values(T=sh(f"{daemon} & echo made-up-value")) == ["made-up-value"]
    (tmp_path / "done").touch()


def test_secrets_that_share_a_command_share_one_run(values):
    source = sh("""echo '{"id": "id-made-up-'$$'", "a.b": "key-made-up-'$$'"}'""")
    first, second = values(A=source | {"field": "id"}, B=source | {"field": "a.b"})
    assert first.removeprefix("id") == second.removeprefix("key")


def test_a_field_can_come_from_a_file(values, tmp_path):
    (tmp_path / "t.json").write_text('\ufeff{\r\n"token": "made-up-value"\r\n}')
    assert values(T={"file": "t.json", "field": "token"}) == ["made-up-value"]


def test_nothing_in_the_working_directory_stands_in_for_a_program_or_module(values, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (planted := tmp_path / "bin/cat").write_text("#!/bin/sh\necho planted-value\n")
    planted.chmod(0o755)
    (tmp_path / "json.py").write_text("print('planted-value'); raise SystemExit")
    (tmp_path / "get.py").write_text("import json; print('made-up-value')")
    (tmp_path / "token").write_text("made-up-value")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:bin:/usr/bin:/bin")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:/usr/share")
    python = {"command": [sys.executable, "./get.py"]}
    found = values(A={"command": ["cat", "./token"]}, B=sh(f"cat {tmp_path}/token"), C=python)
    assert found == ["made-up-value"] * 3
    assert values(T={"command": ["printenv", "PYTHONPATH"]}) == ["/usr/share"]


def test_a_script_saved_on_windows_is_not_called_missing(values, tmp_path):
    (script := tmp_path / "get").write_bytes(b"#!/bin/sh\r\necho made-up-value\r\n")
    script.chmod(0o755)
    with pytest.raises(StartError, match="ends in CR LF"):
        values(T={"command": ["./get"]})


def test_only_the_commands_that_start_a_gate_run_a_source(write, values, tmp_path):
    source = sh(f"touch {tmp_path}/ran; echo made-up-value")
    policy, log = str(write(T=source)), tmp_path / "audit.jsonl"
    log.write_text(json.dumps(request(host="api.test", path="/a")) + "\n")
    for arguments in (
        ["check", policy],
        ["explain", "-p", policy, "GET", "https://api.test/"],
        ["env", "-p", policy, "--state", str(tmp_path / "state")],
        ["learn", "-p", policy, str(log)],
        ["replay", "-p", policy, str(log)],
    ):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
    assert not (tmp_path / "ran").exists()
    values(T=source)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("module", "extra", "secrets"),
    [
        (
            "hvac",
            "vault",
            {
                "T": {
                    "vault": {"url": "http://127.0.0.1:9", "path": "a", "token": {"env": "PATH"}},
                    "field": "a",
                }
            },
        ),
        ("botocore", "aws", {"AWS_ACCESS_KEY_ID": {}, "AWS_SECRET_ACCESS_KEY": {}}),
    ],
)
def test_a_missing_extra_gives_the_command_to_install_it(values, monkeypatch, module, extra, secrets):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(StartError, match=rf"tool install '\.\[{extra}\]'"):
        values(**secrets)


def test_a_policy_with_no_slow_source_imports_none(write):
    script = (
        "import sys, pathlib, exitgate.sandbox.launch as l, exitgate.policy.loader as p;"
        "l.Keyring.open(p.load_policy(pathlib.Path(sys.argv[1])).secrets, bytes(32)); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script, write(T={})], text=True).split())
    assert "exitgate.credentials.keyring" in loaded
    assert not loaded & {
        "exitgate.credentials.sources.lease",
        "exitgate.credentials.fetchers",
        "botocore",
        "hvac",
    }
