import pytest

from exitgate.server import reload
from tests.support.gate import InProcessGate
from tests.support.jobs import GateJobs
from tests.support.redis import DURABLE, RedisServer


@pytest.fixture
def quick_polls(monkeypatch):
    monkeypatch.setattr(reload, "POLL_SECONDS", 0.03)


@pytest.fixture(params=["sqlite", "redis"])
def shared(request, keep, tmp_path):
    """The address of a shared store, or None for the state directory's."""
    return keep(RedisServer(tmp_path / "redis", *DURABLE)).address if request.param == "redis" else None


@pytest.fixture
def job_gate(keep, policy_file, origin, quick_polls, shared):
    """Starts a gate for api.test with these clients. Its `jobs` starts and revokes jobs."""

    def start(clients, service=None, **more_services):
        services = {"api": origin.service("api.test", **{"allow": "all", **(service or {})}), **more_services}
        clients = {name: {"services": list(services), **client} for name, client in clients.items()}
        path = policy_file(services, clients=clients)
        (path.parent / "token").write_text("made-up-plain-token")
        gate = keep(InProcessGate(path, store=shared))
        gate.jobs = keep(GateJobs(gate, shared))
        return gate

    return start
