"""`exitgate.run`, with a real sandbox, gate and origin."""

import asyncio
import json
import logging
import os
import signal
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner

from exitgate.cli.main import main
from exitgate.cli.run import run as run_command
from exitgate.errors import StartError, UserError
from exitgate.policy.loader import PolicyError
from exitgate.process import run
from tests.sandbox.box import POLICY, SECRET, descendants, process_state, wait_until

# The sleep is a process of its own that ignores SIGTERM, and the request shows that the gate has started.
LINGER = "trap '' TERM INT; curl -so /dev/null http://denied.test/; echo waiting; touch ready; sleep 60; true"


@pytest.fixture(autouse=True)
def _in_the_project(box, monkeypatch):
    monkeypatch.chdir(box.work)
    for name in ("PATH", "HOME", "REAL_TOKEN"):
        monkeypatch.setenv(name, box.env[name])


def last_event(box):
    return json.loads((box.state / "audit.jsonl").read_text().splitlines()[-1])["event"]


def process_settings():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    descriptors = sorted(os.listdir("/proc/self/fd"))  # noqa: PTH208
    return handlers, descriptors, dict(os.environ), list(sys.path), list(logging.root.handlers)


def test_two_runs_at_once_in_an_event_loop_share_a_log_and_each_gets_its_own_requests(box, plain):
    service = {"hosts": ["http://api.test"], "allow": "all", "connect_to": f"127.0.0.1:{plain.port}"}
    policy = {"version": 1, "services": {"api": service}}

    def job(name, other):
        script = f"curl -s http://api.test/{name} http://{name}.test/; touch {name}; "
        script += f"until [ -e {other} ]; do sleep 0.02; done"
        return run(["sh", "-c", script], policy=policy, state=box.state, capture_output=True, timeout=60)

    async def both():
        in_a_thread = asyncio.get_running_loop().run_in_executor(None, job, "one", "two")
        in_the_loop = job("two", "one")
        return {"one": await in_a_thread, "two": in_the_loop}

    for name, done in asyncio.run(both()).items():
        seen = [(request.host, request.path, request.verdict, request.status) for request in done.requests]
        assert seen == [("api.test", f"/{name}", "allow", 200), (f"{name}.test", "/", "deny", None)]
        assert (done.returncode, done.stderr) == (0, b"")
    assert run("true", state=box.state).requests == []


def test_it_is_like_subprocess_run_and_leaves_the_caller_as_it_was(box, monkeypatch, capfd):
    box.write("token", SECRET)
    box.write("notes", "private")
    monkeypatch.setenv("EXITGATE_POLICY", "missing.yaml")
    policy = {"version": 1, "secrets": {"TOKEN": {"file": "token", "placeholder": "not-the-real-token"}}}
    policy["services"] = {"api": {"hosts": ["api.test"], "allow": "all", "secrets": ["TOKEN"]}}
    script = 'cat; echo "$A $TOKEN"; cat notes token 2>/dev/null; ls /proc/$$/fd; echo oops >&2; exit 3'
    before = process_settings()
    done = run(
        ["sh", "-c", script],
        policy=policy,
        state=box.state,
        env={"A": "b=c"},
        hide="notes",
        input="in\n",
        capture_output=True,
        text=True,
    )
    assert process_settings() == before
    assert isinstance(done, subprocess.CompletedProcess) and done.args == ["sh", "-c", script]
    assert (done.returncode, done.stderr) == (3, "oops\n")
    assert done.stdout == "in\nb=c not-the-real-token\n0\n1\n2\n"
    assert "token is hidden, but" in capfd.readouterr().err


def test_nothing_is_imported_from_the_working_directory_and_paths_start_at_the_callers(box, monkeypatch):
    for name in ("sitecustomize.py", "pickle.py", "lib/sitecustomize.py", "exitgate/__init__.py"):
        box.write(name, f"open({str(box.root / 'imported')!r}, 'w')")
    python_path = f".::{box.work}:{box.work}/lib"
    monkeypatch.setenv("PYTHONPATH", python_path)
    monkeypatch.chdir(box.root)
    (box.root / "p.yaml").write_text("version: 1\nservices: {}\n")
    with pytest.raises(subprocess.CalledProcessError) as failed:
        run(
            ["sh", "-c", "pwd; echo $PYTHONPATH; false"],
            policy="p.yaml",
            state="state",
            env=["PYTHONPATH"],
            cwd="work",
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
    assert failed.value.stdout == f"{box.work}\n{python_path}\n"
    assert not (box.root / "imported").exists() and not (box.work / "state").exists()


def test_a_timeout_ends_the_sandbox_without_waiting_for_the_grace(box):
    box.git("init")
    with pytest.raises(subprocess.TimeoutExpired) as expired:
        run(["sh", "-c", LINGER], state=box.state, timeout=1, grace=600)
    assert (expired.value.cmd, expired.value.timeout) == (["sh", "-c", LINGER], 1)
    assert not (box.work / ".git/commondir").exists()


def test_a_timeout_interrupts_a_slow_start(box):
    policy = {"version": 1, "secrets": {"TOKEN": {"command": ["sleep", "60"]}}}
    policy["services"] = {"api": {"hosts": ["api.test"], "allow": "all", "secrets": ["TOKEN"]}}
    before = descendants(os.getpid())
    with pytest.raises(subprocess.TimeoutExpired):
        run(["touch", "ran"], policy=policy, state=box.state, timeout=0.6)
    assert set(descendants(os.getpid())) <= set(before) and not (box.work / "ran").exists()


def test_a_keyboard_interrupt_ends_every_process_and_seals_the_log(box):
    before, started = set(descendants(os.getpid())), set()

    def interrupt():
        wait_until((box.work / "ready").exists)
        started.update(set(descendants(os.getpid())) - before)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        run(["sh", "-c", LINGER], state=box.state, capture_output=True, grace=600)
    assert started and {process_state(pid) for pid in started} == {"X"}
    assert last_event(box) == "stop"


def test_the_sandbox_ends_and_the_log_is_sealed_when_the_caller_is_killed(box):
    script = "import sys; from exitgate.process import run; run(sys.argv[2:], state=sys.argv[1])"
    command = [sys.executable, "-c", script, box.state, "sh", "-c", LINGER]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as caller:
        assert caller.stdout.readline() == b"waiting\n"
        started = descendants(caller.pid)
        caller.kill()
    wait_until(lambda: all(process_state(pid) in "XZ" for pid in started))
    assert last_event(box) == "stop"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("version: 1\nservices: {api: {hosts: [api.test], alow: all}}", PolicyError),
        (POLICY.replace("REAL_TOKEN", "UNSET"), StartError),
    ],
)
def test_an_error_in_the_launcher_is_raised_in_the_caller_with_the_commands_words(box, text, kind):
    box.write("p.yaml", text)
    with pytest.raises(kind) as raised:
        run(["true"], policy="p.yaml", state=box.state)
    assert box.run("-p", "p.yaml", "true").stderr.removeprefix("exitgate: ") == f"{raised.value}\n"
    assert kind is not PolicyError or raised.value.problems


def test_a_gate_that_cannot_start_raises(box):
    (box.state / "ca.key").write_text("damaged")
    with pytest.raises(StartError, match=r"gate|ca\.key"):
        run(["curl", "-s", "http://denied.test/"], state=box.state)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("ro", "missing"),
        ("home", "file"),
        ("state", "file"),
        ("audit", "."),
        ("audit", "-"),
        ("audit_rotate_size", 5),
        ("grace", -1),
        ("head_timeout", 0),
        ("max_connections", 0),
        ("max_memory", "1MB"),
        ("private", "x"),
        ("private", "10.0.0.0/8"),
        ("direct", "a.test"),
        ("via", "ftp://a.test"),
        ("relay_image", "python"),
    ],
)
def test_a_bad_keyword_is_refused_in_the_words_of_its_flag(box, keyword, value):
    box.write("file")
    with pytest.raises(UserError) as raised:
        run(["true"], **{"state": box.state, keyword: value})
    printed = CliRunner().invoke(main, ["run", f"--{keyword.replace('_', '-')}={value}", "true"])
    variable = f" (env var: 'EXITGATE_{keyword.upper()}')"
    assert printed.exit_code == 2 and str(raised.value) in printed.stderr.replace(variable, "")


@pytest.mark.parametrize(
    "keywords",
    [
        {"args": []},
        {"args": ["echo", 1]},
        {"args": ["echo", "a\0b"]},
        {"env": {"A=B": "c"}},
        {"env": {"A": None}},
        {"policy": 3},
        {"grace": float("nan")},
        {"cwd": "missing"},
        {"input": b"", "stdin": subprocess.DEVNULL},
        {"capture_output": True, "stdout": subprocess.DEVNULL},
    ],
)
def test_bad_input_that_no_flag_can_express_is_refused(box, keywords):
    with pytest.raises(UserError):
        run(**{"args": ["true"], "state": box.state, **keywords})


def test_every_flag_has_a_keyword():
    flags = {name for option in run_command.params for name in option.opts if name.startswith("--")}
    mappings = {"--param": "params", "--label": "labels", "--secret": "secrets"}
    assert {mappings.get(flag, flag[2:].replace("-", "_")) for flag in flags} <= run.__kwdefaults__.keys()
