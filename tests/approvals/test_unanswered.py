"""An answer that was not taken says why."""

import os
import signal

from exitgate.approvals import client
from exitgate.approvals.client import AnswerOutcome, ApprovalClient
from tests.approvals.test_held import URL, Person


def test_a_silent_or_dead_gate_is_not_taken_for_a_request_that_was_answered(
    serve_gate, origin, keep, monkeypatch
):
    gate = serve_gate({"api": origin.service("api.test", allow="read", ask=["POST /**"], secrets=["TOKEN"])})
    person, gates = keep(Person(gate)), ApprovalClient(gate.state.directory, len)
    person.send("-d", "1", URL)
    held = person.sees()["id"]

    def fails(request_id, outcome, sentence):
        assert gates.answer(request_id, approve=False) is outcome and not outcome
        for command in ("show", "approve", "deny"):
            result = person.types(command, request_id)
            assert result.exit_code == 1 and sentence in result.stderr

    fails("other", AnswerOutcome.NOT_WAITING, "it was answered")
    assert (gates.survey().replied, gates.survey().silent) == (1, 0)
    monkeypatch.setattr(client, "_PATIENCE_SECONDS", 0.05)
    gate.process.send_signal(signal.SIGSTOP)
    os.waitpid(gate.process.pid, os.WUNTRACED)  # Its threads stop a moment after the signal is sent.
    fails(held, AnswerOutcome.NO_REPLY, "may still be waiting")
    assert (gates.survey().replied, gates.survey().silent) == (0, 1)
    listed = person.types("list")
    assert listed.exit_code == 0 and "Nothing is waiting at a gate" not in listed.stderr
    gate.process.kill()
    gate.process.wait()
    monkeypatch.undo()
    fails(held, AnswerOutcome.NO_GATE, "no gate that holds requests is running")
