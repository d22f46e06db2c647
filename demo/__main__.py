import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template

import trustme

from demo import api

HERE = Path(__file__).parent
EXITGATE = Path(sys.executable).parent / "exitgate"


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def exitgate(*arguments: str, cwd: Path, env: dict[str, str]) -> None:
    print("$ exitgate", *arguments, flush=True)
    if status := subprocess.run(
        [EXITGATE, *arguments], cwd=cwd, env=env, stdin=subprocess.DEVNULL
    ).returncode:
        sys.exit(status)


def main(root: Path) -> None:
    token, ca, work = f"shop_{secrets.token_hex(12)}", trustme.CA(), root / "work"
    work.mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith("EXITGATE_")}
    env |= {"SHOP_TOKEN": token, "EXITGATE_STATE": str(root / "state")}
    with api.serving(api.shop(token), api.HOST, ca) as port:
        policy = Template((HERE / "policy.yaml").read_text()).substitute(shop_port=port)
        (work / "policy.yaml").write_text(policy)
        api.write_ca(ca, work)
        shutil.copy(HERE / "inside.sh", work)

        heading(f"A local API, {api.HOST}, wants a token that was made up just now. This is the policy.\n")
        print(policy, end="")
        heading("Real curl, inside the sandbox")
        exitgate("run", "-p", "policy.yaml", "--", "sh", "inside.sh", str(port), cwd=work, env=env)
    heading("The log")
    exitgate("audit", "show", cwd=work, env=env)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="exitgate-demo-") as directory:
        main(Path(directory))
