"""Follows each guide as a reader would, and holds it to the output that it shows.

The shell's blocks run in one bash. No request is allowed to anything but a local server.
"""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.docs.pages import ROOT, blocks
from tests.sandbox.box import EXITGATE, Box

GUIDES = ROOT / "docs/guides"
KEY = "sk-ant-made-up-0c1d2e3f4a5b"
# A reader ends `audit ui` with Ctrl-C, once it has printed its address.
UNTIL_IT_SERVES = 'coproc UI { exec exitgate audit ui; }; grep -m1 token= <&"${UI[0]}"; kill $UI_PID'


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def reader(tmp_path, guide):
    """With a copy of the guide that has free ports, and the files that it says to save."""
    box, ports = Box(tmp_path), {"8000": free_port(), "8080": free_port()}
    page = box.write(box.root / guide, re.sub("80[08]0", lambda m: ports[m[0]], (GUIDES / guide).read_text()))
    for text in blocks(page, "yaml"):
        box.write(re.match(r"# (\S+)", text)[1], text)
    box.write(box.root / "bin/claude", "#!/bin/sh\n# tests/agents runs the real one.\n", 0o755)
    del box.env["EXITGATE_STATE"]
    box.env |= {"PATH": f"{box.root}/bin:{Path(EXITGATE).parent}:{box.env['PATH']}", "ANTHROPIC_API_KEY": KEY}
    box.git("init", "-q")
    return box, page


@pytest.mark.parametrize("guide", ["laptop.md", "jobs.md", "review.md"])
def test_a_guide_gives_the_output_that_it_shows(guide, tmp_path):
    box, page = reader(tmp_path, guide)
    script = re.sub(r"(?m)^exitgate audit ui.*", UNTIL_IT_SERVES, "".join(blocks(page, "sh")))
    with (output := tmp_path / "output").open("a") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        shell = subprocess.Popen(
            ["bash", "-ec", f"{script}\nwait"], cwd=box.work, env=box.env, start_new_session=True, **streams
        )
        try:
            shell.wait(100)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    said = output.read_text()
    assert shell.returncode == 0, said
    shown = "".join(blocks(page, "text")).splitlines()
    assert shown and KEY not in said
    for line in shown:
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("…"))
        assert re.search(pattern, said), f"{line}\n{said}"


def test_the_python_guides_examples_work(tmp_path):
    box, page = reader(tmp_path, "python.md")
    examples = blocks(page, "python")
    assert len(examples) == 4
    for example in examples:
        done = subprocess.run(
            [sys.executable, "-c", example], cwd=box.work, env=box.env, capture_output=True, text=True
        )
        assert done.returncode == 0, example + done.stderr
