"""Finding requests, which is the same in a report and on the live page."""

import pytest
from selenium.webdriver import Keys

from tests.review.records import denied, request, response

EARLY = "2025-03-04T01:00:00.000000Z"
LOG = (
    request("1", path="/early", time=EARLY, secrets=["ONE"]),
    request("2", host="other.test", path="/elsewhere", time=EARLY),
    request("3", port=8443, path="/odd-port", secrets=["ONE"], time="2025-03-04T05:00:01.000000Z"),
    request("4", path="/v1/client", secrets=["TWO"], query_keys=["q"], time="2025-03-04T05:00:02.000000Z"),
    denied("5", host="paste.test", path="/new"),
)


@pytest.fixture
def opened(either, log_of):
    page = either(*log_of(*LOG))
    assert page.has(".request", 5) and page.has("#traffic", 1)
    return page


@pytest.mark.firefox_too
def test_a_secret_and_a_destination_with_a_port_lead_to_their_requests(opened):
    opened.click("#secrets .secret", "ONE")
    assert opened.shows(".request", "/odd-port", "/early") and opened.in_sight("#requests-title")
    opened.click("#secrets td + td .pick", "api.test:8443")
    assert opened.shows(".request", "/odd-port")
    assert opened.shows(".chip", "host api.test:8443", "secret ONE", "clear all")
    opened.click("#secrets td + td .pick")
    assert opened.shows(".request", "/early")
    opened.click(".denial summary")
    opened.click(".denial [data-pick]")
    assert opened.shows(".request", "/new")


@pytest.mark.firefox_too
def test_a_bar_and_a_host_both_apply_and_each_can_be_cleared(opened):
    opened.click(".bars button")
    assert opened.has(".request", 2)
    opened.click("#new_hosts .pick", "api.test")
    assert opened.shows(".request", "/early")
    assert opened.shows(
        ".chip", "from 2025-03-04 01:00:00 to 2025-03-04 01:05:00", "host api.test", "clear all"
    )
    opened.click(".chip", "from")
    assert opened.shows(".request", "/v1/client", "/odd-port", "/early")
    opened.browser.back()
    opened.click(".chip", "host")
    assert opened.has(".request", 2) and opened.shows(".chip", "from")


@pytest.mark.firefox_too
def test_a_search_finds_values_and_not_labels(opened):
    for typed, found in (
        ("https://api.test/v1/client?q=private", ["/v1/client"]),
        ("api.test:8443", ["/odd-port"]),
        ("client", ["/v1/client"]),
        ("OTHER.test:443", ["/elsewhere"]),
        ("one early", ["/early"]),
        ("nowhere", []),
    ):
        opened.search(typed)
        assert opened.shows("#requests:not([aria-busy=true]) .request", *found)
    assert opened.shows("#none", "No request matches.")


@pytest.mark.firefox_too
def test_filters_and_the_open_row_outlast_a_reload_going_back_and_passing_on(opened):
    def is_as_left():
        assert opened.shows(".request", "/odd-port") and opened.shows(
            ".request[open] .facts", ":8443/odd-port"
        )
        assert opened.shows(".chip", "secret ONE") and opened.shows("#verdict :checked + span", "Allowed")
        assert opened.ask("document.querySelector('#text').value") == "odd"

    opened.click("#secrets .secret", "ONE")
    opened.click("#verdict span", "Allowed")
    opened.search("odd")
    opened.shows(".request", "/odd-port")
    opened.click(".request summary")
    opened.browser.refresh()
    is_as_left()
    address = opened.browser.current_url
    opened.click("#new_hosts .pick", "paste.test")
    assert opened.shows(".request", "/new")
    opened.browser.back()
    is_as_left()
    opened.open(address)
    is_as_left()
    assert opened.in_sight(".request[open] summary")


def test_a_card_leads_past_its_eighth_row(either, log_of):
    page = either(*log_of(*(denied(str(n), host=f"h{n}.test") for n in range(45))))
    for rows in (8, 40):
        assert page.has(".denial", rows) and page.shows("#denials [data-tally]", f"{rows} of 45")
        page.click("#denials [data-more]")
    assert page.has(".denial", 45) and page.shows("#denials .foot")
    assert page.has("#new_hosts tbody tr", 8)


def test_quiet_denials_are_a_count_until_they_are_asked_for(either, log_of):
    quiet = (denied(f"q{n}", host="noise.test", quiet=True) for n in range(3))
    page = either(*log_of(denied(path="/loud"), *quiet))
    assert page.shows(".request", "/loud") and page.shows("#quiet b", "3")
    assert page.shows(".denial", "api.test") and page.shows("#denials .head", "3 quiet denials")
    page.click("#quiet button")
    assert page.shows(".request", *["noise.test"] * 3) and page.shows("#quiet")


def test_an_upload_leads_to_its_one_request(either, log_of):
    page = either(*log_of(request(path="/big"), response(bytes_sent=900), request("2", time=EARLY)))
    page.click("#uploads .pick")
    assert page.shows(".request", "/big")


def test_a_request_whose_origin_failed_has_its_502(gate, origin, either):
    origin.close()
    assert gate.curl("https://api.test/down").status == 502
    reason = gate.wait_for("response")[0]["reason"]
    page = either("--state", gate.state.directory)
    assert page.shows(".request summary", f"502 {reason}")


@pytest.mark.firefox_too
def test_the_keyboard_alone_reaches_bars_denials_filters_and_rows(opened):
    opened.tab_to(".bars button")
    assert opened.shows("#readout", "04 Mar 05:05: 0 allowed, 1 denied")
    opened.press(Keys.HOME, Keys.ENTER)
    assert opened.has(".request", 2)
    opened.tab_to(".chip")
    opened.press(Keys.ENTER)
    assert opened.has(".request", 5)
    opened.press("/", "paste")
    assert opened.shows(".request", "/new")
    opened.tab_to(".request summary")
    opened.press(Keys.ENTER)
    assert opened.shows(".request[open] .facts", "host_not_allowed") and opened.has("summary:focus", 1)
    opened.browser.refresh()
    opened.has(".denial", 1)
    opened.ask("document.querySelector('nav a').focus()")
    opened.tab_to("nav a", "Denials")
    opened.press(Keys.ENTER)
    opened.tab_to(".denial summary")
    opened.press(Keys.SPACE)
    assert opened.shows(".denial pre", 'allow: ["GET /new"]')


def test_no_filter_in_the_address_is_unseen(either, log_of):
    page = either(*log_of(denied(path="/hidden")))
    page.open(f"{page.browser.current_url.partition('#')[0]}#verdict=<b>x")
    assert page.shows("#none", "No request matches") and page.shows(".chip", "verdict <b>x")
    page.click(".chip")
    assert page.shows(".request", "/hidden")
