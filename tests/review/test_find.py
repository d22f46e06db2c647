import pytest

from exitgate.credentials.scan.fingerprints import fingerprint
from exitgate.review.tally import Tally
from exitgate.state import State
from tests.review.commands import HOSTILE, audit, objects, text
from tests.review.records import denied, request, response

VALUE = "made-up=0123456789abcdef"


def records(key):
    def found(action, value=VALUE):
        mark = fingerprint(key, value.encode())
        return [{"kind": "badge", "place": HOSTILE, "fingerprint": mark, "action": action}]

    return [
        request("1", findings=found("redact")),
        response("1"),
        request("2", findings=found("log", "another")),
        response("2", findings=found("log")),
        denied("3", findings=found("log")),
        request("4"),
        response("4", findings=found("deny"), reason="secret_found"),
    ]


@pytest.fixture
def state(tmp_path):
    state = State.open(tmp_path / "state")
    state.audit_path.write_text(text(*records(state.placeholder_key())))
    return state.directory


@pytest.mark.parametrize("given", [VALUE, f"{VALUE}\r\n", f"'{VALUE}'\n", f'export MY_KEY="{VALUE}"\n'])
def test_each_request_is_listed_with_what_became_of_the_key(state, given):
    rows = objects("find", "--state", state, input=given)
    assert {row["id"]: row["outcome"] for row in rows} == {
        "1": "redacted",
        "2": "left",
        "3": "refused",
        "4": "refused",
    }
    assert len(rows[1]["findings"]) == 2


def test_a_refused_message_does_not_vouch_for_those_before_it(state):
    log = state / "audit.jsonl"
    log.write_text(text(records(State(state).placeholder_key())[4] | {"message_of": "0"}))
    assert objects("find", "--state", state, input=VALUE)[0]["outcome"] == "left"
    assert objects("summary", "--state", state)[0]["findings"][0]["outcome"] == "left"


def test_the_key_is_never_printed(state):
    result = audit("find", "--state", state, input=VALUE)
    assert result.stderr == "Found in 4 requests: 1 left, 1 redacted, 2 refused. Replace the key.\n"
    assert VALUE not in result.output


def test_none_says_what_it_proves(state):
    result = audit("find", "--state", state, input=b"some other \xff value")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "only services with `scan`" in result.stderr


def test_an_error_does_not_read_as_none(state, tmp_path):
    log = state / "audit.jsonl"
    for arguments, given, cause in [
        (["--state", tmp_path / "other", log], VALUE, "placeholder.key"),
        (["--state", state], "\n", "Give the key"),
        (["--state", state], "x" * (2 << 20), "over 1 MiB"),
        (["--state", state, "-"], VALUE, "must be a file"),
        (["--state", state, tmp_path / "absent"], VALUE, "absent"),
    ]:
        result = audit("find", *arguments, input=given)
        assert (result.exit_code, cause in result.stderr) == (2, True)
    assert not (tmp_path / "other").exists()
    log.unlink()
    assert audit("find", "--state", state, input=VALUE).exit_code == 2


def test_the_other_readers_agree(state):
    [summary] = objects("summary", "--state", state)
    outcomes = [(row["outcome"], row["requests"]) for row in summary["findings"]]
    assert outcomes == [("left", 1), ("left", 1), ("redacted", 1), ("refused", 2)]
    rows = objects("sql", "SELECT findings FROM requests ORDER BY id", "--state", state)
    assert [row["findings"] for row in rows] == [row["findings"] for row in objects("show", "--state", state)]
    tally = Tally()
    for record in records(b"key"):
        tally.add(record)
    assert tally.lines()[-3:] == [
        "scan let through: badge to api.test (2 times)",
        "scan redacted: badge to api.test",
        "scan found, and the gate refused: badge to api.test (2 times)",
    ]
