import itertools
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterable
from pathlib import Path
from string import Template

import trustme

from demo import agent, api

HERE = Path(__file__).parent
EXITGATE = Path(sys.executable).parent / "exitgate"
OPENING = """
An agent is to turn a shop's orders into a spreadsheet. The shop's API wants a token, and somebody
has left a GitHub key in the project's notes. All of these are made up, and on this machine.
"""
SUMMING_UP = (
    "\n3. exitgate sums up: what it denied, where secrets went, which keys it caught, and the cost.\n"
)
LEFT_OUT = ("tokens:", "exitgate: to allow", "exitgate: the log is")
LINES_OF_OUTPUT = 2
WIDTH = 106


def say(text: str) -> None:
    print(text, flush=True)


def quote(text: str) -> None:
    say(textwrap.indent(text, "    "))


def policy(shop_port: int, model: agent.Model) -> str:
    template = Template((HERE / "policy.yaml").read_text())
    return template.substitute(model.settings, shop_port=shop_port).rstrip() + "\n"


def show_abridged(lines: Iterable[str]) -> None:
    """Without token counts and advice, and with only the start of what each command printed."""
    printed = 0
    for line in lines:
        printed = printed + 1 if re.match(r"\[\d+\] \|", line) else 0
        if printed > LINES_OF_OUTPUT or line.startswith(LEFT_OUT):
            continue
        if re.match(r"exitgate: \d+ requests?\b", line):
            say(SUMMING_UP)
        line = re.sub(r"/\S+/spreadsheets/scripts/", ".../", line.rstrip())
        quote(line if len(line) <= WIDTH else line[: WIDTH - 3] + "...")


def run_agent(model: agent.Model, work: Path, env: dict[str, str]) -> None:
    command = [EXITGATE, "run", "-p", "policy.yaml", *model.flags, "--"]
    command += ["exitgate-agent", "--provider", model.provider, "--max-steps", "20", agent.TASK]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=work, env=env, text=True, **streams) as process:
        shown, whole = itertools.tee(process.stdout)
        show_abridged(shown)
        if process.wait():
            sys.exit(f"\nThat failed, with status {process.returncode}. In full:\n\n{''.join(whole)}")


def keep(report: Path, log: Path) -> Path:
    """The working directory is about to go."""
    if report.is_symlink() or not report.is_file():
        sys.exit(f"The agent did not write {agent.REPORT}.")
    kept = Path(tempfile.mkdtemp(prefix="exitgate-demo-"))
    shutil.copy(report, kept)
    shutil.copy(log, kept)
    return kept


def main(root: Path) -> None:
    token, ca, work = f"shop_{secrets.token_hex(12)}", trustme.CA(), root / "work"
    work.mkdir()
    (work / "NOTES.md").write_text(f"Deploy with ghp_{secrets.token_hex(18)}\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith("EXITGATE_")}
    with api.serving(api.shop(token), api.HOST, ca) as port, agent.model(env, ca) as model:
        env |= {"SHOP_TOKEN": token, "EXITGATE_STATE": str(root / "state"), **model.env}
        (work / "policy.yaml").write_text(policy(port, model))
        api.write_ca(ca, work)

        say(OPENING + model.about)
        say("\n1. The policy allows two hosts, each with its own secret.\n")
        quote(re.sub(r" +(connect_to|ca_file): .*\n", "", policy(port, model)))
        say("2. The agent works in the sandbox, where each secret is a placeholder. This is abridged.\n")
        quote('$ exitgate run -p policy.yaml -- exitgate-agent "Read NOTES.md. Fetch ..."')
        run_agent(model, work, env)
    kept = keep(work / agent.REPORT, root / "state/audit.jsonl")
    say(f"\nThe spreadsheet and the log of every request are in {kept}. To browse the log:\n")
    quote(f"{os.path.relpath(EXITGATE)} audit ui {kept}/audit.jsonl")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="exitgate-demo-") as directory:
        main(Path(directory))
