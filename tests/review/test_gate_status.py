"""Whether a gate is writing the log."""

import shutil
import signal

import pytest

from exitgate.review.query.gates import gate_status
from tests.audit.logs import Site
from tests.review.databases import watching


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.mark.parametrize(("ending", "state"), [(signal.SIGTERM, "stopped"), (signal.SIGKILL, "killed")])
def test_a_real_gates_end_is_known_before_the_log_is_read_again(serve_gate, ending, state):
    gate = serve_gate({})
    with watching(gate.state.audit_path) as database:
        assert gate_status(database, gate.state.directory).state == "running"
        gate.process.send_signal(ending)
        gate.process.wait(30)
        assert gate_status(database, gate.state.directory).state == state
        database.refresh()
        assert gate_status(database, gate.state.directory).state == state


def test_it_follows_the_gates_of_one_log(site):
    with watching(site.log) as database:

        def state():
            database.refresh()
            return gate_status(database, site.state.directory).state

        assert state() == "none"
        first, second = site.start(), site.start()
        first.close()
        assert state() == "running"
        site.work(second).stop()
        assert state() == "stopped"
        site.work(site.start()).close()
        assert state() == "killed"


def test_a_copy_has_no_gate_while_the_original_does(site, tmp_path):
    gate = site.work(site.start())
    shutil.copy(site.log, tmp_path / "copy.jsonl")
    with watching(tmp_path / "copy.jsonl") as copy, watching(site.log) as original:
        assert gate_status(copy, site.state.directory).state == "unknown"
        assert gate_status(original, site.state.directory).running == {gate.chain}
        gate.stop()
        original.refresh()
        assert gate_status(original, tmp_path / "elsewhere").state == "stopped"


def test_the_state_directory_is_found_from_the_log(serve_gate, tmp_path):
    (tmp_path / "logs").mkdir()
    serve_gate({}, "--audit", tmp_path / "logs/gate.jsonl")
    with watching(tmp_path / "logs/gate.jsonl") as database:
        assert gate_status(database, tmp_path / "default").state == "running"
