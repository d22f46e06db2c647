"""Installing the origin and the peers. It needs the network, so it comes before the namespace."""

import platform
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
SRT_HOME = ROOT / ".tools" / "srt"
SRT_VERSION = "0.0.84"
SRT = SRT_HOME / "node_modules" / "@anthropic-ai" / "sandbox-runtime" / "dist"
# Under an older Node, npm would quietly pick an older sandbox-runtime.
_NODE_PACKAGE = "node-linux-" + ("arm64" if platform.machine() == "aarch64" else "x64")
NODE = SRT_HOME / "node_modules" / _NODE_PACKAGE / "bin" / "node"


class Unavailable(Exception):
    """Says why."""


def need(**packages: str) -> None:
    """Each command, and the package that has it."""
    if missing := [package for command, package in packages.items() if not shutil.which(command)]:
        subprocess.run([ROOT / "scripts" / "need", *missing], check=False)
    if absent := [command for command in packages if not shutil.which(command)]:
        raise Unavailable(f"{', '.join(absent)} could not be installed")


def install_basics() -> None:
    need(nginx="nginx", curl="curl", git="git", ip="iproute2", unshare="util-linux", bwrap="bwrap")


def install_squid() -> None:
    need(squid="squid-openssl")
    if "--with-openssl" not in subprocess.check_output(["squid", "-v"], text=True):
        raise Unavailable("this Squid was built without OpenSSL, so it has no ssl-bump")


def install_srt() -> None:
    need(npm="npm", socat="socat", rg="ripgrep")
    if not (NODE.exists() and SRT.exists()):
        print(f"Installing with npm, into {SRT_HOME}: sandbox-runtime and Node 22", flush=True)
        SRT_HOME.mkdir(parents=True, exist_ok=True)
        flags = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts", "--loglevel=error"]
        packages = [f"{_NODE_PACKAGE}@22", f"@anthropic-ai/sandbox-runtime@{SRT_VERSION}"]
        if subprocess.call(["npm", "install", "--prefix", SRT_HOME, *flags, *packages]):
            raise Unavailable("npm could not install it")
