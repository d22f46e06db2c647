"""A test runs in Chromium, and with the mark `firefox_too` also in Firefox."""

import subprocess
from contextlib import ExitStack

import pytest

from tests.page.browser import Page, chromium, emulate, firefox, serving
from tests.review.commands import audit, text
from tests.support.gate import Reply


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("firefox_too"):
        metafunc.parametrize("browser_name", ["chromium", "firefox"])


@pytest.fixture
def browser_name():
    return "chromium"


@pytest.fixture(scope="session")
def browsers():
    """Starts each on first need."""
    started = {}
    with ExitStack() as stack:

        def get(name):
            if name not in started:
                started[name] = stack.enter_context({"chromium": chromium, "firefox": firefox}[name]())
            return started[name]

        yield get


@pytest.fixture
def page(browsers, browser_name):
    """In Chromium, the test fails on an error in the script, or on a breach of the content policy."""
    browser = browsers(browser_name)
    if browser_name == "chromium":
        emulate(browser, 1280)
    yield Page(browser)
    browser.get("about:blank")
    if browser_name == "chromium":
        assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture
def report(page, tmp_path):
    def open_report(*arguments, input=None):
        assert audit("report", "-o", tmp_path / "report.html", *arguments, input=input).exit_code == 0
        return page.open((tmp_path / "report.html").as_uri())

    return open_report


@pytest.fixture
def live(page):
    """Opens the live page, whose process is then `page.ui`."""
    with ExitStack() as stack:

        def open_live(*arguments):
            page.ui = stack.enter_context(serving(*arguments))
            return page.open(page.ui.url)

        yield open_live


@pytest.fixture(params=["report", "live"])
def either(request, page):
    return request.getfixturevalue(request.param)


@pytest.fixture
def log_of(tmp_path):
    """The arguments for a log of these records."""

    def write(*records):
        (tmp_path / "log").write_text(text(*records))
        return tmp_path / "log", "--state", tmp_path / "no-state"

    return write


@pytest.fixture
def send():
    """Starts a POST through a gate. Its `reply` waits for the end."""
    with ExitStack() as stack:

        def start(gate, path, *more, body="x"):
            command = gate.curl_command("-i", "-d", body, *more, f"https://api.test{path}")
            client = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(client.kill)
            client.reply = lambda: Reply.parse(client.communicate(timeout=30)[0])
            return client

        yield start
