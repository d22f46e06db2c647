"""Running a command where there is no network but loopback, and where no process outlives it."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

HOST = "origin.test"

# The last step gives up being root, or nginx and Squid would switch to a user who does not exist there.
_SETUP = """
ip link set lo up
echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
mount --bind "$0" /etc/hosts
mount -t tmpfs tmpfs /dev/shm
exec unshare --user --map-user=1000 --map-group=1000 "$@"
"""


def run_isolated(command: Sequence[str], directory: Path) -> int:
    hosts = directory / "hosts"
    hosts.write_text(f"127.0.0.1 localhost {HOST}\n")
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    return subprocess.call([*unshare, "sh", "-ec", _SETUP, hosts, *command])
