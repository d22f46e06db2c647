import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template

import trustme

from demo import agent, api

HERE = Path(__file__).parent
EXITGATE = Path(sys.executable).parent / "exitgate"


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def exitgate(*arguments: str, cwd: Path, env: dict[str, str]) -> None:
    print("$ exitgate", shlex.join(arguments), flush=True)
    if status := subprocess.run(
        [EXITGATE, *arguments], cwd=cwd, env=env, stdin=subprocess.DEVNULL
    ).returncode:
        sys.exit(status)


def policy(shop_port: int, model: agent.Model) -> str:
    template = Template((HERE / "policy.yaml").read_text())
    return template.substitute(model.settings, shop_port=shop_port).rstrip() + "\n"


def keep(report: Path) -> Path:
    """The working directory is about to go."""
    if report.is_symlink() or not report.is_file():
        sys.exit(f"The agent did not write {agent.REPORT}.")
    return Path(shutil.copy(report, tempfile.mkdtemp(prefix="exitgate-report-")))


def main(root: Path) -> None:
    token, ca, work = f"shop_{secrets.token_hex(12)}", trustme.CA(), root / "work"
    work.mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith("EXITGATE_")}
    with api.serving(api.shop(token), api.HOST, ca) as port, agent.model(env, ca) as model:
        env |= {"SHOP_TOKEN": token, "EXITGATE_STATE": str(root / "state"), **model.env}
        (work / "policy.yaml").write_text(policy(port, model))
        api.write_ca(ca, work)
        shutil.copy(HERE / "inside.sh", work)

        heading(f"A local API, {api.HOST}, wants a token that was made up just now. This is the policy.\n")
        print(policy(port, model), end="")
        heading("Real curl, inside the sandbox")
        exitgate("run", "-p", "policy.yaml", "--", "sh", "inside.sh", str(port), cwd=work, env=env)
        heading(f"The agent, inside the sandbox. Its own key is a placeholder too.\n   {model.about}\n")
        command = ["exitgate-agent", "--provider", model.provider, "--max-steps", "20", agent.TASK]
        exitgate("run", "-p", "policy.yaml", *model.flags, "--", *command, cwd=work, env=env)
    heading("The log")
    exitgate("audit", "show", cwd=work, env=env)
    heading(f"The agent's spreadsheet: {keep(work / agent.REPORT)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="exitgate-demo-") as directory:
        main(Path(directory))
