"""Answering held requests on the live page."""

import signal
import threading

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.review.commands import HOSTILE
from tests.support.gate import InProcessGate, eventually
from tests.support.redis import RedisServer

ARMED = "[data-answer][aria-disabled=false]"
WAITING = "[data-held]:not([data-ended]) .asked"


@pytest.fixture
def services(origin):
    return {"api": origin.service("api.test", allow="read", ask=["POST /**"])}


@pytest.fixture
def gate(start_gate, services):
    return start_gate(services)


@pytest.fixture
def two_waiting(gate, live, send):
    page = live("--state", gate.state.directory)
    first = send(gate, "/first")
    page.shows(WAITING, "/first")
    second = send(gate, "/second")
    page.shows(WAITING, "/first", "/second")
    page.has(ARMED, 6)
    return page, first, second


@pytest.mark.firefox_too
def test_a_double_click_denies_one_request_and_each_message_names_its_own(two_waiting, gate):
    page, first, second = two_waiting
    ActionChains(page.browser).move_to_element(page.find(ARMED, "Deny")).double_click().perform()
    assert page.shows("#toast", "Denied: POST https://api.test/first")
    assert first.reply().reason == "approval_denied"
    ActionChains(page.browser).pause(1.5).click().perform()
    assert page.shows(WAITING, "/second") and page.shows(".outcome", "Denied")
    page.click(ARMED, "Approve once")
    assert page.shows("#toast", "Approved once: POST https://api.test/second")
    assert second.reply().status == 200
    assert page.shows("#approvals tbody .badge", "approved by", "denied by")
    assert [record["via"] for record in gate.records("approval")] == ["ui", "ui"]
    page.click("#sweep")
    assert page.shows("#waiting")


def test_a_request_that_leaves_puts_no_other_under_the_pointer(two_waiting, origin):
    page, first, _ = two_waiting
    ActionChains(page.browser).move_to_element(page.find(ARMED, "Approve once")).perform()
    first.kill()
    assert page.shows(".outcome", "No longer waits")
    page.ask("(lastSweep = -Infinity, tick())")
    ActionChains(page.browser).pause(1.2).click().perform()
    assert page.shows(WAITING, "/second") and page.has("[data-held]", 2)
    ActionChains(page.browser).move_to_element(page.find("footer")).perform()
    assert page.has("[data-held]", 1)
    assert origin.seen == []


@pytest.mark.parametrize("move", ["held.firstElementChild.remove()", "notice('trouble', 'A notice')"])
def test_a_button_that_has_just_moved_does_nothing(two_waiting, origin, move):
    page, *_ = two_waiting
    page.ask(f"({move}, held.lastElementChild.querySelector('.primary').click())")
    assert page.shows("#toast", "Nothing was done")
    assert page.shows("[data-ended]") and origin.seen == []


@pytest.mark.firefox_too
def test_a_request_can_be_approved_while_others_come_and_go(gate, live, send):
    page, done = live("--state", gate.state.directory), threading.Event()
    earlier = send(gate, "/earlier")
    assert page.shows(WAITING, "/earlier")
    wanted = send(gate, "/wanted")
    assert page.shows(WAITING, "/earlier", "/wanted")

    def churn(last=earlier):
        while not done.wait(0.5):
            last.kill()
            last = send(gate, "/noise")

    (thread := threading.Thread(target=churn)).start()
    try:
        eventually(lambda: len(page.texts("[data-held]")) > 4)
        page.click(f"[data-held]:not([data-ended]) {ARMED}.primary")
        assert page.shows("#toast", "Approved once: POST https://api.test/wanted")
        assert wanted.reply().status == 200
    finally:
        done.set()
        thread.join()


@pytest.mark.firefox_too
def test_by_keyboard_a_request_is_approved_for_ten_minutes(gate, live, send):
    page, client = live("--state", gate.state.directory), send(gate, "/again", body=HOSTILE)
    assert page.shows("[data-held] pre", "<img src=x") and page.has(ARMED, 3)
    assert page.ask("document.title") == "(1) exitgate audit"
    page.tab_to(ARMED, "Approve for 10 min")
    page.press(Keys.ENTER, Keys.ENTER)
    assert page.shows("#toast", "Approved for 10 min: POST https://api.test/again")
    assert page.shows(".outcome:focus", "Approved for 10 min")
    assert client.reply().status == send(gate, "/again").reply().status == 200
    assert [record["seconds"] for record in gate.records("approval")] == [600]


def test_a_silent_gate_is_not_said_to_have_let_a_request_go(serve_gate, services, live, send):
    gate = serve_gate(services)
    page, client = live("--state", gate.state.directory), send(gate, "/held")
    assert page.has(ARMED, 3)
    gate.process.send_signal(signal.SIGSTOP)
    try:
        assert page.shows("#silent", "could not be asked") and page.shows(WAITING, "/held")
        eventually(lambda: page.ask("isSteady(document.querySelector('[data-answer=deny]'))"))
        page.click(ARMED, "Deny")
        assert page.shows("#toast", "Deny failed for POST https://api.test/held. The gate did not answer")
    finally:
        gate.process.send_signal(signal.SIGCONT)
    assert page.shows("#silent") and page.shows(WAITING, "/held")
    eventually(lambda: page.ask("isSteady(document.querySelector('.primary'))"))
    page.click(ARMED, "Approve once")
    assert client.reply().status == 200


def test_with_a_store_another_replicas_request_is_answered(keep, policy_file, services, tmp_path, live, send):
    store = keep(RedisServer(tmp_path / "store"))
    gate = keep(InProcessGate(policy_file(services), store=store.address))
    (state := tmp_path / "reviewer").mkdir(mode=0o700)
    (state / "placeholder.key").touch(0o600)
    (state / "placeholder.key").write_bytes((gate.state.directory / "placeholder.key").read_bytes())
    page, client = live(gate.log, "--state", state, "--store", store.url), send(gate, "/fleet")
    page.click(ARMED, "Approve for 10 min")
    assert page.shows("#toast", "Approved for 10 min: POST https://api.test/fleet")
    assert client.reply().status == 200
    assert [(record["via"], record["seconds"]) for record in gate.records("approval")] == [("ui", 600)]
    store.close()
    assert page.shows("#silent", "Held requests cannot be listed")
    assert page.shows("#live-jobs", "Live jobs cannot be listed") and page.shows(".request", "/fleet")
