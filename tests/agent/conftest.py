import os
from contextlib import ExitStack

import pytest

from demo.api import serving
from exitgate_agent import failures
from tests.sandbox.conftest import box, used_state  # noqa: F401
from tests.support.origin import origin_ca


@pytest.fixture(scope="session")
def one_ca(tmp_path_factory):
    origin_ca().cert_pem.write_to_path(path := tmp_path_factory.mktemp("ca") / "ca.pem")
    return path


@pytest.fixture(autouse=True)
def workspace(tmp_path_factory, monkeypatch, one_ca):
    """No key, address or proxy of the person who runs the tests is ever used."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    monkeypatch.setenv("SSL_CERT_FILE", str(one_ca))  # Each client would load the system's whole bundle.
    monkeypatch.setattr(failures, "BACKOFF_SECONDS", (0, 0, 0))
    monkeypatch.chdir(directory := tmp_path_factory.mktemp("workspace"))
    return directory


@pytest.fixture
def make_rig(monkeypatch):
    from tests.agent.rig import APIS, BASE_PATHS, KEY, Rig

    with ExitStack() as stack:

        def make(provider, *flags):
            api = APIS[provider](KEY)
            port = stack.enter_context(serving(api.handler, "", None))
            monkeypatch.setenv(f"{provider.upper()}_API_KEY", KEY)
            monkeypatch.setenv(
                f"{provider.upper()}_BASE_URL", f"http://127.0.0.1:{port}{BASE_PATHS[provider]}"
            )
            return Rig(provider, api, flags)

        yield make


@pytest.fixture(params=["anthropic", "openai"])
def rig(request, make_rig):
    return make_rig(request.param)


@pytest.fixture
def claude(make_rig):
    return make_rig("anthropic")


@pytest.fixture
def gpt(make_rig):
    return make_rig("openai")
