"""What the live page says while the log changes under it."""

import subprocess
import threading
from types import SimpleNamespace

import pytest

from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.summary import summarise
from exitgate.review.web import integrity, page
from exitgate.review.web.integrity import IntegrityMonitor, IntegrityStatus, VerifyProcess
from exitgate.review.web.queries import MAX_BARS, RequestListing, timeline
from tests.review.databases import append, loaded
from tests.review.records import request
from tests.support.gate import eventually


class Watched:
    """A monitor whose clock and verdicts the test decides."""

    def __init__(self):
        self.now, self.verdict, self.go = 1000, None, threading.Semaphore(0)
        self.monitor = IntegrityMonitor(self)

    def check(self):
        assert self.go.acquire(timeout=10)
        return IntegrityStatus(self.verdict, time="2025-03-04T05:06:07.000000Z")

    def verify(self, verdict, after):
        """The state while a changed log is verified, and the status at the end."""
        self.now, self.verdict = self.now + after, verdict
        before = self.monitor.latest(self.now)
        self.go.release()
        eventually(lambda: self.monitor.latest(self.now) is not before)
        eventually(lambda: not self.monitor._running.locked())
        return before.state, self.monitor.latest(self.now)


@pytest.fixture
def watched(monkeypatch):
    watched = Watched()
    monkeypatch.setattr(integrity, "time", SimpleNamespace(monotonic=lambda: watched.now))
    assert watched.verify("intact", 0)[1].state == "intact"
    return watched


def test_a_page_that_is_opened_later_is_not_given_an_old_intact(watched):
    assert watched.verify("intact", 6)[0] == "intact"
    assert watched.verify("broken", 3600)[0] == "checking"
    assert watched.verify("broken", 3600)[0] == "broken"


def test_a_log_that_is_put_back_does_not_vouch_for_what_was_read_meanwhile(watched):
    watched.verify("broken", 6)
    for _ in range(2):
        _, status = watched.verify("intact", 6)
        assert status.state == "unchecked" and "2025-03-04T05:06:07" in status.why


def test_a_verifier_that_cannot_start_gives_no_verdict(monkeypatch):
    def refuse(*_, **__):
        raise OSError(24, "Too many open files")

    monkeypatch.setattr(subprocess, "Popen", refuse)
    status = VerifyProcess([]).check()
    assert status.state == "unchecked" and "Too many open files" in status.why


def test_the_timeline_agrees_with_its_totals_when_the_log_grows_between_them(tmp_path):
    with loaded(tmp_path, request(time="2025-03-04T05:00:00.000000Z")) as database:
        totals = summarise(database, RequestFilter(), 1).totals
        append(database, request("2", time="2025-03-04T09:00:00.000000Z"))
        bars = timeline(database, RequestFilter(), totals).bars
        assert len(bars) <= MAX_BARS and sum(bar.allowed for bar in bars) == 1


@pytest.mark.parametrize(("total", "command"), [(100_000, "report --rows 100000"), (100_001, "show")])
def test_the_way_to_every_request_is_a_command_that_works(total, command):
    html = page.render("requests", listing=RequestListing([], total), quiet=0, live=False)
    assert f"<code>exitgate audit {command}</code>" in html
