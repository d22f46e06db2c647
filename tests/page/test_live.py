"""The live page stays current, and says when it is not."""

import signal

import pytest

from tests.review.commands import text
from tests.review.records import denied, request
from tests.support.gate import eventually


@pytest.mark.firefox_too
@pytest.mark.parametrize(("how", "words"), [("terminate", "stopped at"), ("kill", "ended without stopping")])
def test_a_dead_gate_and_then_a_dead_server_are_in_sight_from_the_table(serve_gate, origin, live, how, words):
    gate = serve_gate({"api": origin.service("api.test")})
    gate.curl("https://api.test/kept")
    gate.curl("https://paste.test/new")
    page = live("--state", gate.state.directory)
    assert page.shows(".request", "paste.test/new", "api.test/kept")
    assert page.has("#new_hosts", 1) and page.texts("#top .notice") == []
    page.find("#requests .request")
    getattr(gate.process, how)()
    assert page.shows("#gates", words) and page.in_sight("#gates")
    page.ui.terminate()
    assert page.shows("#trouble", "out of date") and page.in_sight("#trouble")
    assert page.ask("scrollY") > 0
    page.click("#new_hosts .pick", "api.test")
    assert page.shows("#toast", "does not answer")
    assert page.texts(".chip") == [] and page.ask("document.querySelector('#text').matches(':disabled')")
    assert page.shows(".request", "paste.test/new", "api.test/kept")
    page.click(".request summary", "/kept")
    assert page.shows(".request[open] .facts", "https://api.test/kept")


def test_a_page_whose_server_hangs_says_so_and_recovers(log_of, live):
    page = live(*log_of(denied(path="/old")))
    assert page.shows(".request", "/old")
    page.ui.send_signal(signal.SIGSTOP)
    try:
        assert page.shows("#trouble", "does not answer")
        log_of(denied(path="/old"), denied("2", path="/new", time="2025-03-05T00:00:00Z"))
    finally:
        page.ui.send_signal(signal.SIGCONT)
    assert page.shows(".request", "/new", "/old")
    assert page.shows("#trouble")


def test_the_page_follows_a_log_from_before_it_exists_and_across_a_rotation(gate, live):
    page = live("--state", gate.state.directory)
    assert page.shows("#traffic", "No requests yet")
    gate.curl("https://api.test/one")
    assert page.shows(".request", "/one")
    gate.log.rename(f"{gate.log}-20250101")
    gate.curl("https://api.test/two")
    assert page.shows(".request", "/two", "/one")
    assert page.shows("#seal", "Log intact")
    page.click("#period span", "Yesterday")
    assert page.shows("#traffic", "No request matches") and page.shows("#none", "No request matches")


@pytest.mark.firefox_too
def test_an_open_row_pauses_the_table_and_the_page_says_so(gate, live):
    gate.curl("https://api.test/first")
    page = live("--state", gate.state.directory)
    page.click(".request summary")
    assert page.shows("#paused", "paused while a request is open") and page.in_sight("#paused")
    gate.curl("https://api.test/second")
    assert page.shows(".tiles > :first-child", "Requests 2")
    assert page.shows(".request", "/first")
    page.click(".request summary")
    assert page.shows(".request", "/second", "/first") and page.shows("#paused")
    page.click(".request summary")
    gate.curl("https://api.test/third")
    page.click("#paused button")
    assert page.shows(".request", "/third", "/second", "/first") and page.shows(".request[open]")


def test_selected_text_pauses_the_page_and_it_says_so(gate, live):
    gate.curl("https://api.test/first")
    page = live("--state", gate.state.directory)
    page.find(".request")
    page.ask("getSelection().selectAllChildren(document.querySelector('#table h2'))")
    assert page.shows("#paused", "while text is selected")
    gate.curl("https://api.test/second")
    page.ask("load('requests')")
    assert page.shows(".request", "/first")
    page.click("#paused button")
    assert page.shows(".request", "/second", "/first")


def test_a_passed_on_address_finds_its_open_row_after_many_newer_requests(log_of, live):
    log, *flags = log_of(request(path="/wanted"))
    page = live(log, *flags)
    page.click(".request summary")
    assert page.has("#paused", 1)
    address = page.browser.current_url
    with log.open("a") as file:
        file.write(text(*(request(f"n{n}", time="2025-03-05T00:00:00Z") for n in range(60))))
    assert page.open(address).shows(".request[open]", "/wanted")


def test_the_address_cannot_change_the_token_or_act(log_of, live):
    page = live(*log_of(request(path="/kept")))
    page.open(f"{page.ui.url}#token=other&rows.requests=-1&rows.x=1e99&open=%22%5D&paused=junk&revoke=1&x=y")
    assert page.shows(".request", "/kept") and page.shows("#trouble")
    page.click("#new_hosts .pick")
    assert page.has(".chip", 1)
    token = page.ui.url.partition("token=")[2]
    assert token not in page.ask("location.hash + document.documentElement.outerHTML + document.cookie")
    assert page.ask("localStorage.length + sessionStorage.length") == 0
    asked = page.ask("performance.getEntriesByType('resource').map(it => it.name)")
    assert asked and all(url.count("token=") == 1 and url.endswith(token) for url in asked)


HOLD_SEARCHES = """(() => {
    const real = fetch, held = new Promise((release) => (window.release = release));
    window.searches = [];
    window.fetch = async (url, options) => {
        const text = new URL(url, location).searchParams.get("text");
        if (url.startsWith("/requests") && text) await (searches.push(text), held);
        return real(url, options);
    };
})()"""


def test_a_slow_search_shows_that_the_table_is_stale_and_skips_what_was_typed_meanwhile(log_of, live):
    page = live(*log_of(denied(path="/quick"), denied("2", path="/quilt")))
    faded = "getComputedStyle(document.querySelector('#requests')).opacity < 0.6"
    assert page.shows(".request", "/qui", "/qui")
    page.ask(HOLD_SEARCHES)
    page.press("/", "q")
    assert eventually(lambda: page.ask(faded) and page.ask("searches.length"))
    page.press("uic")
    assert page.ask("searches") == ["q"]
    page.ask("release()")
    assert page.shows(".request", "/quick")
    assert set(page.ask("searches")) == {"q", "quic"}
    assert eventually(lambda: not page.ask(faded))


def test_the_table_leads_past_its_two_thousandth_row(log_of, live):
    times = (f"2025-03-04T05:{n // 60:02}:{n % 60:02}Z" for n in range(2010))
    page = live(*log_of(*(request(str(n), path=f"/n{n}.", time=time) for n, time in enumerate(times))))
    for rows in (50, 250, 1250):
        assert page.shows("#requests [data-tally]", f"{rows:,} of 2,010")
        page.click("#requests [data-more]")
    assert page.shows("#requests [data-tally]", "2,000 of 2,010") and page.shows("#requests [data-more]")
    page.click("[data-before]")
    assert page.shows(".request", *(f"/n{n}." for n in range(9, -1, -1)))
    assert page.shows("#paused", "older requests")
    page.click("#paused button")
    assert page.shows("#requests [data-tally]", "50 of 2,010")


def test_a_page_that_was_hidden_gives_the_age_of_its_rows(log_of, live):
    page = live(*log_of(request(path="/kept")))
    assert page.shows(".request", "/kept")
    page.ask("void Object.defineProperty(document, 'hidden', { value: true })")
    eventually(lambda: page.ask("!loading.size"))
    page.ask("void (Date = class extends Date { constructor() { super('2099-01-01T00:00:00Z') } })")
    page.ask("heartbeat()")
    page.ui.terminate()
    assert page.shows("#trouble", "out of date") and "2099" not in page.texts("#trouble")[0]
