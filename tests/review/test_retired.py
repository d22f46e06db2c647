"""The advice on a log whose old files were retired works in the command that gave it."""

import re
import subprocess
from datetime import timedelta
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.audit.logs import Site
from tests.review.commands import audit
from tests.support.gate import EXITGATE, eventually

ADVICE = re.compile(r"retired on purpose, say up to when with (--[a-z]+)")
ACCEPTED = "absent, and taken as retired"


def verify(*flags):
    return audit("verify", *flags).stdout


def report(*flags):
    return audit("report", "-o", "-", *flags).stdout


def ui(*flags):
    def verdict():
        with build_opener(ProxyHandler({})).open(url, timeout=30) as reply:
            said = reply.read().decode()
        return (ADVICE.search(said) or ACCEPTED in said) and said

    with subprocess.Popen([EXITGATE, "audit", "ui", *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip().replace("/?", "/integrity?")
            return eventually(verdict, 60)
        finally:
            process.terminate()


@pytest.mark.parametrize("command", [verify, report, ui])
def test_the_advised_flag_works(command, tmp_path):
    site = Site(tmp_path)
    site.work(site.start()).stop()
    gate = site.work(site.start())
    site.log.unlink()
    site.now += timedelta(days=20)
    site.work(gate).stop()
    where = ("--state", site.state.directory, site.log)
    [flag] = set(ADVICE.findall(command(*where)))
    said = command(flag, "2030-01-10", *where)
    assert ACCEPTED in said and not ADVICE.search(said)
