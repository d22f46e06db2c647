"""`run --within`."""

import subprocess

from tests.support.gate import EXITGATE, SECRET

CEILING = """\
version: 1
secrets:
  UNUSED: {file: unused.txt}
services:
  api: {hosts: [api.test], allow: read, secrets: [UNUSED]}
"""


def test_the_sandbox_cannot_touch_the_ceiling_and_nothing_advises_going_round_it(box):
    ceiling = box.write("ceiling.yaml", CEILING)
    box.write("unused.txt", SECRET)
    box.write("team.yaml", "version: 1\n")
    script = "echo >> ceiling.yaml; mv ceiling.yaml moved; cat unused.txt; curl -sS http://else.test/"
    flags = ["-p", "team.yaml", "--within", "ceiling.yaml", "--allow", "http://else.test", "--report-only"]
    done = box.run(*flags, "--", "sh", "-c", script)
    assert ceiling.read_text() == CEILING
    assert "Refused by the ceiling" in done.stdout
    assert SECRET not in done.stdout and "exitgate allow" not in done.stdout + done.stderr

    def command(*words):
        return subprocess.run([EXITGATE, *words], cwd=box.work, env=box.env, capture_output=True, text=True)

    assert "Only its owner" in command("allow", "-p", "team.yaml", box.requests()[0]["id"]).stderr
    summary = command("audit", "summary", str(box.state / "audit.jsonl")).stdout
    assert "else.test" in summary and "hosts:" not in summary
