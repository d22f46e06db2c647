"""Fetching the origin and the peers into `.tools`. It needs the network, so it comes before the namespace.

Debian's packages are unpacked and not installed, since installing nginx or Squid starts a system service.
"""

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

_TOOLS = Path(__file__).parents[2] / ".tools" / "bench"
DEBIAN = _TOOLS / "debian"
SRT = _TOOLS / "node_modules" / "@anthropic-ai" / "sandbox-runtime" / "dist"
_SRT_PACKAGE = "@anthropic-ai/sandbox-runtime@0.0.84"
_NODE, _NODE_VERSION = _TOOLS / "node", 22


class Unavailable(Exception):
    """Says why."""


def put_on_path() -> None:
    own = [_NODE / "bin", DEBIAN / "usr/sbin", DEBIAN / "usr/bin", DEBIAN / "bin"]
    os.environ["PATH"] = ":".join([*map(str, own), os.environ["PATH"], "/usr/sbin", "/sbin"])
    os.environ["LD_LIBRARY_PATH"] = str(DEBIAN / "usr/lib" / (sysconfig.get_config_var("MULTIARCH") or ""))


def get_basics() -> None:
    if missing := [name for name in ("bwrap", "curl", "git", "ip", "unshare") if not shutil.which(name)]:
        raise Unavailable(f"please install {', '.join(missing)}")
    _need("nginx", "nginx")


def get_redis() -> None:
    # The server is a link to a file of redis-tools, so that is unpacked beside it even if it is installed.
    _need("redis-server", "redis-server", "redis-tools")


def get_squid() -> None:
    _need("squid", "squid-openssl")
    if "--with-openssl" not in _run("squid", "-v"):
        raise Unavailable("this Squid was built without OpenSSL, so it has no ssl-bump")


def squid_file(name: str) -> Path:
    """Squid looks for its own files only where its package would have installed them."""
    places = ("usr/lib/squid", "usr/lib64/squid", "usr/libexec/squid", "usr/share/squid", "etc/squid")
    paths = (root / place / name for root in (DEBIAN, Path("/")) for place in places)
    return next((path for path in paths if path.exists()), Path(name))


def get_srt() -> None:
    _need("socat", "socat")
    _need("rg", "ripgrep")
    if not shutil.which("node") or int(_run("node", "--version")[1:].partition(".")[0]) < _NODE_VERSION:
        if not shutil.which("micromamba"):
            raise Unavailable(f"it needs Node {_NODE_VERSION}, or micromamba to fetch that")
        print(f"Installing with micromamba, into {_NODE}: Node {_NODE_VERSION}", flush=True)
        channel = ["--override-channels", "--channel", "conda-forge"]
        _run("micromamba", "create", "--yes", "--prefix", _NODE, *channel, f"nodejs={_NODE_VERSION}")
    if not SRT.exists():
        print(f"Installing with npm, into {_TOOLS}: {_SRT_PACKAGE}", flush=True)
        flags = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
        _run("npm", "install", "--prefix", _TOOLS, *flags, _SRT_PACKAGE)


def _need(command: str, *wanted: str) -> None:
    if shutil.which(command):
        return
    if not shutil.which("apt-get"):
        raise Unavailable(f"please install {command}")
    plan = _run("apt-get", "install", "--simulate", "--no-install-recommends", *wanted)
    packages = sorted({*wanted, *re.findall(r"^Inst (\S+)", plan, re.MULTILINE)})
    print(f"Unpacking into {DEBIAN}: {' '.join(packages)}", flush=True)
    DEBIAN.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        _run("apt-get", "download", *packages, cwd=directory)
        for archive in Path(directory).iterdir():
            _run("dpkg-deb", "--extract", archive, DEBIAN)


def _run(*command: str | Path, cwd: str | None = None) -> str:
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(str(error)) from None
    if done.returncode:
        hint = " (has `apt-get update` been run?)" if command[0] == "apt-get" else ""
        raise Unavailable(f"{command[0]} failed{hint}: {done.stderr.strip()[-300:]}")
    return done.stdout
