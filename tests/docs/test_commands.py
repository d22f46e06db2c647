"""Runs the `exitgate` lines of each page in order, with the page's own policy, as a reader would.

So that nothing leaves this machine, the sandboxed program asks only for a denied host or a local one.
"""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, ROOT, commands, policies
from tests.sandbox.box import EXITGATE, Box

JOB = "curl -s -o /dev/null https://paste.example/"
OF_OTHER_TESTS = re.compile(r"--image|--store|run --agent| ID\b|/var/l")
"""They need Docker, a coding agent, a held request, a store or a system's directories."""


def furnish(box, page):
    text = next(
        text for each in (page, ROOT / "docs/policy.md") for text in policies(each) if "version" in text
    )
    box.env |= {name: f"made-up-{name}-value" for name in re.findall(r"\benv: (\w+)", text)}
    box.env |= {name: f"made-up-{name}-value" for name in re.findall(r"(\w+): \{from_job", text)}
    box.env |= {"PATH": f"{box.root}:{Path(EXITGATE).parent}:{box.env['PATH']}"}
    keys = {name: f"made-up-{name}" for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")}
    box.write(box.root / "aws", f"#!/bin/sh\necho '{json.dumps(keys)}'", 0o755)
    for path in re.findall(r"\bfile: (/[\w/.-]+)", text):
        (file := box.root / Path(path).name).write_text(f"made-up-{file.name}-value")
        text = text.replace(path, str(file))
    box.git("init", "-q")
    for name in ("policy.yaml", "conf/policy.yaml"):
        box.write(name, text)
    assert box.run("--", *JOB.split()).returncode == 0


def run(box, line, url):
    job = f"--allow {url} -- curl -fs --noproxy '' {url}" if "--report-only" in line else f"-- {JOB}"
    line = re.sub(r" -- (?!exitgate doctor).*", f" {job}", line)
    line = re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", line).removesuffix(" &")
    if line.startswith("exitgate init"):
        (box.work / "policy.yaml").unlink()
    stays = re.match(r"exitgate (serve|audit ui)|.*--follow", line)
    env = box.env | {"EXITGATE_LISTEN": "127.0.0.1:0"} | ({"EXITGATE_VIA": url} if "--direct" in line else {})
    options = {"cwd": box.work, "env": env, "text": True, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(
        ["bash", "-c", f"exec {line}"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    ) as process:
        if stays:
            said = any("127.0.0.1" in each or "paste.example" in each for each in process.stdout)
            process.terminate()
            assert said, line
        else:
            said = process.stdout.read()
            assert process.wait() == 0, f"{line}\n{said}"


REFERENCE = [page for page in PAGES if commands(page) and page.parent.name != "guides"]


@pytest.mark.parametrize("page", REFERENCE, ids=lambda page: page.name)
def test_the_commands_of_a_page_work(page, tmp_path, plain):
    furnish(box := Box(tmp_path), page)
    for line in commands(page):
        if not OF_OTHER_TESTS.search(line):
            run(box, line, f"http://127.0.0.1:{plain.port}")
