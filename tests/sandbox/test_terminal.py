import os
import select
import shlex
import signal
import subprocess
import termios

import pytest

from tests.sandbox.box import PYTHON, descendants, process_state, wait_until


def test_a_shell_inside_has_a_size_job_control_and_ctrl_c(user):
    process = user.start("--env", "PS1=inside> ", "bash", "--norc")
    assert "job control" not in user.sees("inside> ")
    user.type("stty size\r")
    user.sees("31 97")
    termios.tcsetwinsize(user.master, (40, 120))
    user.type("until stty size | grep ^40; do sleep 0.02; done; sh -c 'echo u$0; exec sed -u y/a/b/' p\r")
    user.sees("40 120\r\nup")
    user.type("\x1a")
    user.sees("Stopped")
    user.type("fg\r")
    user.sees("fg\r\n")
    user.sees("exec sed")
    user.type("aaa\r")
    user.sees("bbb")
    user.type("\x03")
    user.sees("inside> ")
    user.type("exit\r")
    assert process.wait(20) == 130
    assert user.restored


def test_ctrl_c_lets_the_command_clean_up(user):
    process = user.start("sh", "-c", "trap 'echo cleaned; exit 3' INT; sh -c 'echo up; exec sleep 60'")
    user.sees("up")
    user.type("\x03")
    user.sees("cleaned\r\n")
    assert process.wait(20) == 3


def test_the_terminal_is_restored_after_a_signal_whatever_the_command_did_to_its_own(user):
    process = user.start("sh", "-c", "stty raw -echo; echo up; exec sleep 60")
    user.sees("up")
    assert not user.restored
    process.terminate()
    assert process.wait(20) == 143
    assert user.restored


def test_ctrl_z_returns_to_the_users_shell_and_fg_resumes(user, box):
    command = shlex.join(box.argv("sh", "-c", "echo u$0; read line; echo got $line", "p"))
    box.argv = lambda: ["bash", "--norc"]
    box.env["PS1"] = "outside> "
    shell = user.start()
    user.type(f"{command} | cat\r")
    user.sees("up\r\n")
    user.type("\x1a")
    user.sees("Stopped")
    user.type("fg\r")
    wait_until(lambda: "T" not in map(process_state, descendants(shell.pid)))
    user.type("more\r")
    user.sees("got more")


TYPE_INTO_EVERY_TERMINAL = """
import contextlib, fcntl, os, termios
terminals = [fd for fd in range(3) if os.isatty(fd)]
for name in ("/dev/tty", "/dev/console"):
    with contextlib.suppress(OSError):
        terminals.append(os.open(name, os.O_RDWR))
for fd in terminals:
    with contextlib.suppress(OSError):
        fcntl.ioctl(fd, termios.TIOCSTI, b"\\n")
open("seen", "w").write(repr([os.fstat(fd).st_rdev if os.isatty(fd) else None for fd in range(3)]))
"""


@pytest.mark.parametrize("terminals", [{"stdin", "stdout", "stderr"}, {"stdin"}, {"stderr"}])
def test_the_command_never_holds_the_users_terminal(user, box, terminals):
    streams = ("stdin", "stdout", "stderr")
    others = {name: subprocess.DEVNULL for name in streams if name not in terminals}
    assert user.start(PYTHON, "-c", TYPE_INTO_EVERY_TERMINAL, **others).wait(20) == 0
    devices = eval((box.work / "seen").read_text())
    assert {name for name, device in zip(streams, devices, strict=True) if device} == terminals
    assert os.fstat(user.slave).st_rdev not in devices
    assert select.select([user.slave], [], [], 0)[0] == []


def test_a_pipe_beside_a_terminal_is_untouched_and_all_output_is_shown(user):
    script = r"cat; seq 20000 >&2"
    process = user.start("sh", "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=False)
    process.stdin.write(b"a\n\r\x03\x04")
    process.stdin.close()
    assert user.sees("exitgate: ") == "".join(f"{n}\r\n" for n in range(1, 20001))
    assert process.stdout.read() == b"a\n\r\x03\x04"


def test_a_long_paste_arrives_whole(user):
    process = user.start(
        "sh", "-c", "stty raw -echo; echo up; head -c 200000 | tr -d x | wc -c; kill -HUP $$"
    )
    user.sees("up")
    with os.fdopen(os.dup(user.master), "wb") as keyboard:
        keyboard.write(b"xy" * 100000)
    user.sees("100000")
    assert process.wait(20) == 128 + signal.SIGHUP
