"""The real gate's seals, from a writable state directory and from a read-only one."""

from exitgate.audit.verify.check import verify
from exitgate.server import chain, lifecycle
from exitgate.state import State
from tests.support.gate import eventually


def test_a_gate_seals_what_is_new_and_nothing_while_idle(start_gate, monkeypatch):
    monkeypatch.setattr(lifecycle, "SEAL_SECONDS", 0.01)
    gate = start_gate({})
    gate.curl("https://unlisted.test/")
    gate.wait_for("seal")
    [chain] = verify([gate.log], gate.state.directory).chains
    assert (chain.status, chain.unsealed) == ("running", 0)
    ticks = []
    seal = gate.setup.audit.seal
    monkeypatch.setattr(gate.setup.audit, "seal", lambda: ticks.append(seal()))
    eventually(lambda: len(ticks) > 3)
    assert len(gate.records("seal")) == 1


def test_replicas_with_a_read_only_state_share_a_key_and_verify_says_what_is_lost(
    start_gate, monkeypatch, capsys
):
    def read_only(*_):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(State, "writable", False)
    monkeypatch.setattr(chain, "HeadFile", read_only)
    gate = start_gate({})
    gate.close()
    assert "cut end from a crash" in capsys.readouterr().err
    assert not list(gate.state.directory.glob("seal.*"))
    report = verify([gate.log], gate.state.directory)
    assert report.intact and ["read-only" in text for text in report.unproved] == [True]
