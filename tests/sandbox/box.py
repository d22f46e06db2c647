"""A user with a home, a project and a state directory, who calls the real `exitgate run`."""

import json
import os
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import exitgate

EXITGATE = str(Path(sysconfig.get_path("scripts"), "exitgate"))
PYTHON = os.path.realpath(sys.executable)
SECRET = "made-up-value-8c1f0e77d2"
POLICY = """\
version: 1
secrets:
  TOKEN: {env: REAL_TOKEN}
services:
  api: {hosts: [api.test], allow: all, secrets: [TOKEN], connect_to: "127.0.0.1:9"}
"""
ORDINARY_UID = 54321
# `try NAME COMMAND` prints the name if the command succeeds.
TRY = 'try() { if (eval "$2") >/dev/null 2>&1; then echo "$1"; fi; }\n'


class Box:
    def __init__(self, root, uid=None):
        self.root, self.uid = root, uid
        self.home, self.work, self.state = root / "home", root / "work", root / "state"
        self.home.mkdir()
        self.work.mkdir()
        self.env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(self.home), "LANG": "C.UTF-8"}
        self.env |= {"EXITGATE_STATE": str(self.state), "REAL_TOKEN": SECRET}
        self.env |= {name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ}
        self._started = []

    def write(self, name, text="", mode=0o644):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def argv(self, *arguments):
        argv = [EXITGATE, "run", *map(str, arguments)]
        if self.uid is None:
            return argv
        for path in [self.root, *self.root.rglob("*")]:
            os.lchown(path, self.uid, self.uid)
        needed = [sys.base_prefix, sys.prefix, Path(exitgate.__file__).parents[2], self.root]
        helper = [PYTHON, "-I", Path(__file__).with_name("as_user.py"), self.uid, *needed, "--"]
        return [*map(str, helper), *argv]

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        defaults = {"cwd": self.work, "env": self.env, "text": True, **pipes}
        self._started.append(subprocess.Popen(self.argv(*arguments), **defaults | options))
        return self._started[-1]

    def run(self, *arguments, input=None, **options):
        process = self.start(*arguments, **({"stdin": subprocess.PIPE} if input else {}) | options)
        output = process.communicate(input, timeout=60)
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def sh(self, script, *flags, **options):
        """The output of a script that must succeed."""
        result = self.run(*flags, "--", "sh", "-c", script, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def python(self, script, *flags, **options):
        """What the script prints, as JSON."""
        result = self.run(*flags, "--", PYTHON, "-I", "-c", script, **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def succeeding(self, attempts, *flags, **options):
        """The names of the attempts that succeed inside. Each is a shell command."""
        script = "".join(f"try '{name}' '{command}'\n" for name, command in attempts.items())
        return set(self.sh(TRY + script, *flags, **options).splitlines())

    def git(self, *arguments, cwd=None):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.test"]
        command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
        options = {"cwd": cwd or self.work, "env": self.env, "text": True, "stderr": subprocess.PIPE}
        return subprocess.check_output(command, **options)

    def requests(self):
        records = map(json.loads, (self.state / "audit.jsonl").read_text().splitlines())
        return [record for record in records if record["event"] == "request"]

    def close(self):
        for process in self._started:
            with process:
                process.kill()


def descendants(pid):
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                children.append(int(stat.parent.name))
    return [process for child in children for process in (child, *descendants(child))]


def process_state(pid):
    """A letter as `ps` gives it, with X for a process that is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "X"


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
