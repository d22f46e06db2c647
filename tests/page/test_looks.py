"""Hostile text, a phone's width, and both colour schemes."""

import pytest

from tests.page.browser import emulate
from tests.page.picture import busy_gate
from tests.review.commands import HOSTILE
from tests.review.records import SHARED, denied, request, response

OPEN_ALL = "document.querySelectorAll('details').forEach(it => it.open = true)"
# A card hides what overflows it, so the page's own width does not tell.
OVERFLOWING = """[document.documentElement, ...document.querySelectorAll(".card, .notice, #top")]
    .filter(it => it.scrollWidth > it.clientWidth + 1).map(it => it.id || it.className || it.tagName)"""
FAINT_TEXT = """(() => {
    const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
    const luminance = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
            .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (it) => {
        const colour = getComputedStyle(it).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(it.parentElement) : colour;
    };
    return [...document.body.querySelectorAll("*")]
        .filter((it) => it.checkVisibility() && [...it.childNodes].some((node) => node.data?.trim()))
        .filter((it) => {
            const [a, b] = [getComputedStyle(it).color, behind(it)].map(luminance);
            return Math.max(a / b, b / a) < 4.5;
        }).map((it) => it.outerHTML);
})()"""


def test_hostile_text_stays_text_and_fits_a_phone(either, log_of):
    nasty = '">' + HOSTILE + "w" * 200
    fields = dict.fromkeys(("client", "method", "path", "service", "detail", "host", "job"), nasty)
    found = [{"kind": nasty, "place": nasty, "fingerprint": nasty, "action": "log"}]
    about = {"job": nasty, "client": nasty, "labels": {nasty: nasty}, "params": {nasty: nasty}}
    log, *flags = log_of(
        {**SHARED, "event": "job", "started": SHARED["time"], **about},
        request(secrets=[nasty], findings=found, model_call=True, **fields),
        response(masked=1, bytes_sent=1, model=nasty, cost=1, estimated=False),
        denied("2", **fields),
        request("3"),
    )
    log.write_text(log.read_text() + "junk\n")
    page = either(log, *flags)
    page.click("#jobs .pick")
    assert page.has(".story", 1) and page.has(".request", 2)
    page.click("#secrets .secret")
    assert page.shows(".request", "allow")
    assert page.shows("#overview .notice", "1 line of the log could not be read")
    for selector in ("#secrets .secret", "#jobs .label", ".story .label", "#findings td", "#cost td"):
        assert r"\x1b[2J\u202e\n{{7*7}}" in page.texts(selector)[0]
    page.ask(OPEN_ALL)
    assert page.ask("[document.images.length, document.scripts.length]") == [0, 1]
    assert page.ask("document.title").endswith("exitgate audit")
    assert not {"\x1b", "\u202e"} & set(page.ask("document.body.textContent"))
    for width in (1280, 360):
        emulate(page.browser, width)
        assert page.ask(OVERFLOWING) == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_view_fits_a_phone_and_has_enough_contrast(tmp_path, live, scheme):
    with busy_gate(tmp_path) as gate:
        page = live("--state", gate.state.directory)
        emulate(page.browser, 360, 740, scheme)
        page.click("#jobs tr:last-child .pick")
        assert page.has(".story", 1) and page.has("[data-held]", 1) and page.has("#live", 1)
        page.ask(OPEN_ALL)
        assert page.ask(OVERFLOWING) == []
        assert page.ask(FAINT_TEXT) == []
        dark = page.ask("getComputedStyle(document.body).backgroundColor") == "rgb(15, 18, 23)"
        assert dark == (scheme == "dark")


def test_a_denial_is_drawn_no_smaller_than_an_allowed_request(report, log_of):
    page = report(*log_of(request(time="2025-03-04T01:00:00Z"), denied("2")))
    up, down = page.ask("[...document.querySelectorAll('.bars rect')].map(it => it.getBBox().height)")
    assert up == down
