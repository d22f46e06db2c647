"""`exitgate doctor --inside`, in network namespaces that are made for it."""

import shutil
import subprocess

import pytest

from tests.sandbox.box import EXITGATE

PAIR = "ip link set lo up; ip link add here type veth peer name there"


@pytest.mark.parametrize(
    ("setup", "flags", "words"),
    [
        (PAIR, "", "ok   routes: there are none"),
        (f"{PAIR}; ip link set here up", "", "FAIL routes: some lead out by here"),
        (PAIR, "--probe 127.0.0.1:9", "FAIL routes: 127.0.0.1:9: Connection refused. That can be"),
    ],
    ids=["a device that is down", "a device with no route", "a refusal"],
)
def test_what_counts_as_a_way_out(setup, flags, words):
    if not shutil.which("unshare") or subprocess.call(["unshare", "--net", "sh", "-ec", PAIR]):
        pytest.skip("a network namespace with a pair of devices cannot be made here")
    command = ["unshare", "--net", "sh", "-ec", f'{setup}; exec "$0" doctor --inside {flags}', EXITGATE]
    done = subprocess.run(
        command, env={"PATH": "/usr/bin:/usr/sbin:/bin:/sbin"}, capture_output=True, text=True
    )
    assert words in done.stdout
