import os
import random
import signal
import subprocess
import sys

import pytest

from tests.sandbox.box import POLICY, descendants, process_state, wait_until


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        (["sh", "-c", "kill -TERM $$"], 143, ""),
        (["no-such-command"], 127, "command not found"),
        (["./plain"], 126, "Permission denied"),
    ],
)
def test_the_exit_status_is_the_commands(box, command, status, said):
    box.write("plain")
    result = box.run(*command)
    assert (result.returncode, said in result.stderr) == (status, True)


@pytest.mark.parametrize("start", ["command", "python"])
def test_the_exit_status_is_the_commands_if_the_caller_ignores_sigchld(box, start):
    program = "import exitgate; exit(exitgate.run(['sh', '-c', 'exit 3'], policy={'version': 1}).returncode)"
    argv = box.argv("sh", "-c", "exit 3") if start == "command" else [sys.executable, "-c", program]
    done = subprocess.run(["env", "--ignore-signal=CHLD", *argv], cwd=box.work, env=box.env)
    assert done.returncode == 3


def test_pipes_carry_every_byte_and_the_two_outputs_stay_apart(box):
    data = random.Random(0).randbytes(1 << 20)
    result = box.run("sh", "-c", r"cat; printf 'a\r\n\377' >&2; yes | head -0", input=data, text=False)
    assert result.stdout == data
    assert result.stderr == b"a\r\n\xffexitgate: the log is %s/audit.jsonl\n" % bytes(box.state)


def test_a_closed_standard_stream_is_not_replaced_by_one_of_the_gates_files(box):
    assert box.sh("readlink /proc/self/fd/0", preexec_fn=lambda: os.close(0)) == "/dev/null\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_lets_the_command_clean_up(box, number):
    script = f"trap 'sleep 0.1; echo cleaned; exit 7' {number}; sh -c 'echo up; exec sleep 60'"
    process = box.start("sh", "-c", script, process_group=0)
    assert process.stdout.readline() == "up\n"
    os.killpg(process.pid, number)
    assert (process.communicate()[0], process.returncode) == ("cleaned\n", 7)


def test_under_nohup_in_the_background_a_run_outlives_a_hangup_and_still_heeds_sigint(box):
    def as_nohup_in_a_script():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)
        os.close(0)

    script = "trap 'exit 7' INT; echo up; sleep 60"
    process = box.start("sh", "-c", script, start_new_session=True, preexec_fn=as_nohup_in_a_script)
    assert process.stdout.readline() == "up\n"
    os.killpg(process.pid, signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.2)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(20) == 7


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 137), (signal.SIGKILL, -9)])
def test_nothing_survives_the_launcher(box, number, status):
    script = "trap '' TERM HUP; setsid sleep 60 & (sleep 60 &); echo up; sleep 60"
    process = box.start("--grace", "0.1", "sh", "-c", script)
    assert process.stdout.readline() == "up\n"
    started = descendants(process.pid)
    assert len(started) >= 5
    process.send_signal(number)
    assert process.wait() == status
    wait_until(lambda: all(process_state(pid) in "XZ" for pid in started))


def test_what_the_command_leaves_running_ends_with_it(box):
    # The pipe would stay open for as long as the daemon lived.
    assert box.sh("setsid sleep 600 & echo done") == "done\n"


def test_a_command_that_stops_itself_does_not_freeze_an_unattended_launcher(box):
    process = box.start("sh", "-c", "echo up; kill -STOP $$", process_group=0)
    assert process.stdout.readline() == "up\n"
    wait_until(lambda: "T" in map(process_state, descendants(process.pid)))
    process.terminate()
    assert process.wait(20) == 143


def test_a_missing_secret_and_an_invalid_policy_run_nothing(box):
    del box.env["REAL_TOKEN"]
    unset = box.run("-p", box.write("p.yaml", POLICY), "echo", "ran")
    invalid = box.run("-p", box.write("q.yaml", "version: 1\nservice: {}\n"), "echo", "ran")
    assert [(r.returncode, r.stdout) for r in (unset, invalid)] == [(125, ""), (2, "")]


def test_without_user_namespaces_it_says_how_to_allow_them_and_runs_nothing(box):
    # The limit is that of a namespace of the test's own.
    script = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    command = ["unshare", "--map-root-user", "sh", "-c", script, "-", *box.argv("echo", "ran")]
    result = subprocess.run(command, cwd=box.work, env=box.env, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (125, "")
    assert "sudo sysctl -w " in result.stderr


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("echo bubblewrap 0.4.1", "not bubblewrap 0.5 or newer"),
        ('[ "$1" = --version ] && echo bubblewrap 0.9.0 || echo "bwrap: no luck" >&2; exit 1', "no luck"),
    ],
)
def test_a_bubblewrap_that_fails_is_not_taken_for_the_command(box, script, why):
    fake = box.write(box.root / "bin/bwrap", f"#!/bin/sh\n{script}\n", 0o755)
    box.env["PATH"] = f"{fake.parent}:{box.env['PATH']}"
    result = box.run("echo", "ran")
    assert (result.returncode, result.stdout, why in result.stderr) == (125, "", True)


@pytest.mark.parametrize(
    ("pretence", "why"),
    [
        ("sys.platform = 'darwin'", "needs Linux"),
        ("shutil.which = lambda *a, **k: None", "install bubblewrap"),
    ],
)
def test_on_a_system_without_bubblewrap_it_says_what_to_do(box, pretence, why):
    script = f"import shutil, sys; from exitgate.cli.main import main; {pretence}; main()"
    box.argv = lambda *arguments: [sys.executable, "-c", script, "run", *arguments]
    result = box.run("echo", "ran")
    assert (result.returncode, result.stdout, why in result.stderr) == (125, "", True)
