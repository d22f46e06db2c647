"""Logs that a release wrote, with the public part of their state directory. A sample is never rewritten.

In `v1`, one gate's log was rotated from outside and the gate was stopped. The next gate was killed.
"""

import shutil
from pathlib import Path

import pytest

from tests.audit.logs import report
from tests.review.commands import objects


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(Path(__file__).parent / "samples" / "v1", tmp_path / "state")


def test_a_version_1_log_is_proved_whole(state):
    found = report("--state", state)
    assert (found["intact"], found["unproved"], found["key_trusted"]) == (True, [], True)
    assert [(chain["status"], chain["records"]) for chain in found["chains"]] == [
        ("intact", 11),
        ("crashed", 2),
    ]


def test_version_1_heads_still_show_what_was_cut(state):
    (state / "audit.jsonl").write_bytes(b"")
    assert [finding["kind"] for finding in report("--state", state)["findings"]] == ["cut", "missing"]


def test_a_version_1_log_is_reviewed_whole(state):
    shown = [(row["path"], row["verdict"]) for row in objects("show", "--state", state)]
    assert shown == [("/echo", "allow"), ("/caf%C3%A9", "deny"), ("/merge", "allow"), ("/again", "deny")]
    [found] = objects("summary", "--state", state)
    assert (found["bad_lines"], found["totals"]["masked"], found["totals"]["bytes_sent"]) == (0, 1, 5)
    assert [(row["secret"], row["host"]) for row in found["secrets"]] == [("TOKEN", "api.test")]
    assert [row["outcome"] for row in found["approvals"] + found["policy_changes"]] == ["approved", "loaded"]
