"""Usage: .venv/bin/python scripts/install.py --compile|--no-compile ARGUMENT...

Does what `pip install ARGUMENT...` does, at the versions in constraints.txt, but with uv: that takes an
eighth of the time. uv does not read pip's settings, so they are translated. If one of them has no
translation, or uv fails, pip does the job.
"""

import ast
import os
import subprocess
import sys
from pathlib import Path

PIP = [sys.executable, "-m", "pip"]
UV = Path(sys.executable).with_name("uv")
INSTALL = ["install", "--quiet", "--constraint", "constraints.txt"]
# pip's setting: uv's variable, and what separates the items of a list there.
VARIABLES = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_INDEX", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
}
HARMLESS = {"disable-pip-version-check", "default-timeout", "timeout", "retries", "progress-bar"}
HARMLESS |= {"cache-dir", "no-cache-dir"}


def pip_settings(listing: str) -> dict[str, str] | None:
    """What holds for `pip install`, from `pip config list`. None if that cannot be told."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}, ":env:": {}}
    for line in listing.splitlines():
        key, _, quoted = line.partition("=")
        section, _, name = key.partition(".")
        value = ast.literal_eval(quoted)
        # A newer pip lists each file's value, and not in the order of their precedence.
        if section in sections and sections[section].setdefault(name, value) != value:
            return None
    return sections["global"] | sections["install"] | sections[":env:"]


def uv_settings(listing: str) -> tuple[list[str], dict[str, str]] | None:
    """The flags and variables that make uv install as pip would, if there are any such."""
    settings = pip_settings(listing)
    if settings is None:
        return None
    flags = [f"--constraint={path}" for path in settings.pop("constraint", "").split()]
    # Like pip, choose from all the indexes together.
    variables = {"UV_INDEX_STRATEGY": "unsafe-best-match"}
    for name in settings.keys() - HARMLESS:
        if name not in VARIABLES:
            return None
        variable, separator = VARIABLES[name]
        variables[variable] = separator.join(settings[name].split())
    return flags, variables


def install_with_uv(arguments: list[str]) -> bool:
    settings = uv_settings(subprocess.check_output([*PIP, "config", "list"], text=True))
    if settings is None:
        return False
    if not UV.exists() and subprocess.run([*PIP, *INSTALL, "uv"], capture_output=True).returncode:
        return False
    flags, variables = settings
    command = [UV, "pip", *INSTALL, "--no-config", "--python", sys.executable, *flags, *arguments]
    return subprocess.run(command, env=os.environ | variables).returncode == 0


def main(arguments: list[str]) -> int:
    if install_with_uv(arguments):
        return 0
    print("Installing with pip, which takes longer: uv failed, or cannot follow your pip settings.")
    return subprocess.run([*PIP, *INSTALL, *arguments]).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
