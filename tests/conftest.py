import gc
import itertools
import os
import signal
from contextlib import ExitStack, closing
from functools import partial

import pytest
import trustme
from hypothesis import settings

from exitgate import collector
from exitgate.network import system
from tests.support.gate import InProcessGate, ServedGate, write_policy
from tests.support.http2 import Http2Origin
from tests.support.mitmdump import InProcessMitmdump
from tests.support.origin import Origin, tls_context

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full-size", action="store_true", help="move gibibytes, and soak at length")


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since the tests wait for about a quarter of their time."""
    return (os.cpu_count() or 1) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and the tests last for the whole run, so the cycle collector need not go over them."""
    with collector.paused():
        collected = yield
        gc.freeze()
    return collected


@pytest.fixture(scope="session", autouse=True)
def no_signal_is_ignored():
    """A script's background job ignores SIGINT and SIGQUIT, and nohup SIGHUP. What a test starts would too.

    A handler is not inherited, and one that does nothing still lets this process outlive its terminal.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def keep():
    """Closes what it is given when the test ends, last first."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def origin(keep):
    """HTTP/1.1 over TLS, as api.test."""
    return keep(Origin(tls_context("api.test")))


@pytest.fixture
def other(keep):
    """HTTP/1.1 over TLS, as other.test."""
    return keep(Origin(tls_context("other.test")))


@pytest.fixture
def plain(keep):
    return keep(Origin())


@pytest.fixture
def origin2(keep):
    """HTTP/2 over TLS, as api.test."""
    return keep(Http2Origin(tls_context("api.test", alpn=["h2"])))


@pytest.fixture
def policy_file(tmp_path):
    """Writes a policy, with its secrets and the origins' CA, into a directory of its own."""
    numbers = itertools.count()

    def write(services, secrets=None, **more):
        directory = tmp_path / f"gate{next(numbers)}"
        directory.mkdir()
        return write_policy(directory, services, secrets, **more)

    return write


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "engine" in metafunc.fixturenames and "both_engines" in marks and "embedded_only" not in marks:
        metafunc.parametrize("engine", ["embedded", "mitmdump"])


@pytest.fixture
def engine():
    return "embedded"


@pytest.fixture(scope="session")
def mitmproxy_confdir(tmp_path_factory):
    """With an elliptic CA, which mitmproxy loads much more quickly than its own."""
    directory, ca = tmp_path_factory.mktemp("mitmproxy"), trustme.CA()
    (directory / "mitmproxy-ca.pem").write_bytes(ca.private_key_pem.bytes() + ca.cert_pem.bytes())
    return directory


@pytest.fixture
def start_gate(keep, policy_file, engine, mitmproxy_confdir):
    start = InProcessGate if engine == "embedded" else partial(InProcessMitmdump, confdir=mitmproxy_confdir)
    return lambda services, secrets=None, **settings: keep(start(policy_file(services, secrets), **settings))


@pytest.fixture
def serve_gate(keep, policy_file):
    return lambda services, *flags, **more: keep(ServedGate(policy_file(services), *flags, **more))


@pytest.fixture
def gate(start_gate, origin, other):
    """api.test may have the secret TOKEN, and other.test is allowed without it."""
    return start_gate(
        {"api": origin.service("api.test", secrets=["TOKEN"]), "other": other.service("other.test")}
    )


@pytest.fixture(params=["--http1.1", "--http2"])
def version(request):
    """A flag for curl."""
    return request.param


@pytest.fixture
def lookups(monkeypatch):
    """Every name resolves to loopback, and is noted."""
    names = []

    async def lookup(name):
        names.append(name)
        return ["127.0.0.1"]

    monkeypatch.setattr(system, "lookup", lookup)
    return names
