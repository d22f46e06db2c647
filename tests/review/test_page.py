"""`audit report` and `audit ui` in Chromium, over the log of a real gate."""

import signal
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from tests.review.browser import chromium, emulate
from tests.review.commands import HOSTILE, audit, text
from tests.review.records import denied, request, response
from tests.support.gate import EXITGATE, SECRET, Reply, eventually


class Page:
    def __init__(self, browser):
        self.browser = browser

    def texts(self, selector):
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter(it => it.checkVisibility()).map(it => it.innerText.replace(/\\s+/g, " ").trim())"""
        return self.browser.execute_script(script, selector)

    def shows(self, selector, *wanted):
        """Waits until there is one element for each of the texts, which holds it."""

        def found():
            texts = self.texts(selector)
            return len(texts) == len(wanted) and all(map(str.__contains__, texts, wanted))

        return eventually(found)

    def click(self, selector):
        self.browser.find_element(By.CSS_SELECTOR, selector).click()

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def ask(self, expression):
        return self.browser.execute_script(f"return {expression}")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    emulate(browser, 1280)
    browser.get_log("browser")
    yield Page(browser)
    browser.get("about:blank")


@pytest.fixture
def report(page, tmp_path):
    def open_report(*arguments, input=None):
        assert audit("report", "-o", tmp_path / "report.html", *arguments, input=input).exit_code == 0
        page.browser.get((tmp_path / "report.html").as_uri())
        return page

    return open_report


@contextmanager
def serving(*arguments):
    with subprocess.Popen(
        [EXITGATE, "audit", "ui", *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0


@contextmanager
def served(*arguments):
    with serving(*arguments) as process:
        yield process.stdout.readline().strip()


def test_a_report_answers_the_reviewer_and_works_by_keyboard(gate, report, tmp_path):
    gate.curl("-H", gate.bearer, "https://api.test/echo")
    gate.curl("https://other.test/page")
    denial = gate.curl("https://paste.test/new")
    gate.wait_for("response", 2)
    page = report("--state", gate.state.directory)
    assert page.texts("#secrets tbody tr") == ["TOKEN api.test 1"]
    assert page.texts("#seal") == ["Log intact"]
    assert page.shows(".request", "paste.test/new", "other.test/page", "api.test/echo")
    page.click("#secrets .pick")
    assert page.shows(".request", "api.test/echo")
    page.click(".denial summary")
    assert 'allow: ["GET /new"]' in page.texts(".denial pre")[0]
    page.click(".denial [data-pick]")
    assert page.shows(".chip", "host paste.test", "reason host_not_allowed")
    page.press(Keys.TAB, Keys.ENTER, "paste", *[Keys.TAB] * 2, Keys.ENTER)
    assert page.shows(".request[open] .facts", denial.headers["x-exitgate-request-id"])
    page.press("/", "nowhere")
    assert page.shows("#none", "No request matches.")
    assert page.ask("performance.getEntriesByType('resource').length") == 0
    assert page.browser.get_log("browser") == []
    assert SECRET not in (tmp_path / "report.html").read_text()


def test_a_bar_of_the_timeline_shows_its_requests(report):
    log = text(request(path="/early", time="2025-03-04T01:00:00Z"), denied("2", path="/late"))
    page = report("-", input=log)
    page.ask("document.querySelector('.bars [tabindex=\"0\"]').focus()")
    assert page.shows("#readout", "04 Mar 05:05: 0 allowed, 1 denied")
    page.press(Keys.HOME, Keys.ENTER)
    assert page.shows(".request", "/early")
    assert page.texts("#seal") == ["Log not verified"]
    up, down = page.ask("[...document.querySelectorAll('.bars rect')].map(it => it.getBBox().height)")
    assert up == down


def test_hostile_text_stays_text_and_fits_a_narrow_window(report):
    fields = dict.fromkeys(("client", "method", "path", "service", "detail"), HOSTILE)
    fields |= {"host": '">' + HOSTILE + "w" * 200, "secrets": [HOSTILE]}
    log = text(
        request(**fields),
        response(masked=1, bytes_sent=1),
        denied("2", **fields | {"secrets": []}),
        request("3"),
    )
    page = report("-", input=log + "junk\n")
    page.click("#secrets .pick")
    assert page.shows(".request", "allow")
    page.ask("document.querySelectorAll('details').forEach(it => it.open = true)")
    assert page.ask("[document.title, document.images.length, document.scripts.length]") == [
        "exitgate audit",
        0,
        1,
    ]
    assert r"\x1b[2J\u202e\n{{7*7}}" in page.texts("#secrets .secret")[0]
    assert not {"\x1b", "\u202e"} & set(page.ask("document.body.textContent"))
    assert page.shows(".notice.warn", "1 line of the log could not be read")
    emulate(page.browser, 360, scheme="dark")
    assert page.ask("document.documentElement.scrollWidth") <= 360


def test_a_report_says_what_it_leaves_out_and_keeps_old_denials(report):
    later = [request(str(n), time=f"2025-03-05T00:00:{n:02}Z") for n in range(10)]
    page = report("-", "--rows", "3", input=text(denied("old"), *later))
    assert page.shows(".request", "00:00:09", "00:00:08", "deny")
    assert "3 of 11" in page.texts("#requests .foot")[0]


def test_a_report_of_an_edited_log_says_so(gate, report):
    gate.curl("https://paste.test/new")
    gate.curl("https://paste.test/again")
    gate.log.write_text(gate.log.read_text().replace("/new", "/old"))
    page = report("--state", gate.state.directory)
    assert page.texts("#seal") == ["Log not intact"]
    assert "audit.jsonl:" in page.texts(".remarks li")[0]


def test_a_report_never_replaces_its_log(tmp_path):
    (log := tmp_path / "log").write_text(text(denied()))
    assert audit("report", log, "-o", log).exit_code == 2
    assert log.read_text() == text(denied())


def test_the_live_page_follows_the_gate_and_answers_what_waits(start_gate, origin, page):
    gate = start_gate({"api": origin.service("api.test", allow="read", ask=["POST /**"])})
    with served("--state", gate.state.directory) as url:
        page.browser.get(url)
        assert page.shows("#traffic", "No requests yet")
        for answer, status in (("approve", 200), ("deny", 403)):
            command = gate.curl_command("-i", "-m", "30", "-d", HOSTILE, f"https://api.test/{answer}")
            with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
                assert page.shows("[data-held]", f"POST https://api.test/{answer}")
                assert page.shows("[data-held] pre", "<img src=x")
                assert page.shows(f"[data-answer={answer}]:not([aria-disabled=true])", answer.title())
                page.click(f"[data-answer={answer}]")
                assert Reply.parse(client.communicate()[0]).status == status
            gate.log.rename(f"{gate.log}-2025010{status // 100}")
        assert page.shows("#approvals tbody .badge", "denied by", "(ui)")
        assert page.shows(".request", "api.test/deny", "api.test/approve")
        page.press("/", "TEST/APPROVE")
        assert page.shows(".request", "api.test/approve")
        page.click("#verdict [value=deny] + span")
        assert page.shows("#none", "No request matches")
        assert page.shows("#seal", "Log intact")
        page.click("#period [value=yesterday] + span")
        assert page.shows("#traffic", "No request matches")
        assert page.browser.get_log("browser") == []
    assert page.shows("#trouble", "out of date")


HOLD_SEARCHES = """(() => {
    const real = fetch, held = new Promise((release) => (window.release = release));
    window.searches = [];
    window.fetch = async (url, options) => {
        const text = new URL(url, location).searchParams.get("text");
        if (url.startsWith("/requests") && text) await (searches.push(text), held);
        return real(url, options);
    };
})()"""


def test_a_slow_search_shows_that_the_table_is_stale_and_skips_what_was_typed_meanwhile(tmp_path, page):
    (log := tmp_path / "log").write_text(text(denied(path="/quick"), denied("2", path="/quiet")))
    faded = "getComputedStyle(document.querySelector('#requests')).opacity < 0.6"
    with served(log, "--state", tmp_path) as url:
        page.browser.get(url)
        assert page.shows(".request", "/qui", "/qui")
        page.ask(HOLD_SEARCHES)
        page.press("/", "q")
        assert eventually(lambda: page.ask(faded))
        for key in "uic":
            page.press(key)
            page.ask("new Promise((wake) => setTimeout(wake, 200))")
        assert page.ask("searches") == ["q"]
        page.ask("release()")
        assert page.shows(".request", "/quick")
        assert set(page.ask("searches")) == {"q", "quic"}
        assert eventually(lambda: not page.ask(faded))


def test_a_page_whose_server_hangs_says_so_and_recovers(tmp_path, page):
    (log := tmp_path / "log").write_text(text(denied(path="/old")))
    with serving(log, "--state", tmp_path) as process:
        page.browser.get(process.stdout.readline().strip())
        assert page.shows(".request", "/old")
        page.ask(
            "(patient = AbortSignal.timeout, AbortSignal.timeout = () => patient.call(AbortSignal, 300), 0)"
        )
        process.send_signal(signal.SIGSTOP)
        try:
            page.press("/", "new")
            assert page.shows("#trouble", "does not answer")
            page.ask("(AbortSignal.timeout = patient, 0)")
            log.write_text(text(denied(path="/old"), denied("2", path="/new")))
        finally:
            process.send_signal(signal.SIGCONT)
        assert page.shows(".request", "/new")
        assert page.shows("#trouble")


def test_a_search_takes_in_what_the_log_has_gained(tmp_path):
    (log := tmp_path / "log").write_text(text(denied()))
    with served(log, "--state", tmp_path) as url, log.open("a") as file:
        print(text(denied("2", path="/late")), end="", file=file, flush=True)
        assert "/late" in httpx.get(url.replace("/?", "/requests?"), trust_env=False).text


def test_a_notice_that_moves_the_approve_button_disarms_it(start_gate, origin, page):
    gate = start_gate({"api": origin.service("api.test", ask=["POST /**"])})
    break_the_overview = """new Promise((done) => {
        const real = fetch, state = () => document.querySelector("[data-answer=approve]").ariaDisabled;
        window.fetch = (url, options) => real(url.replace("/overview", "/nowhere"), options);
        const notice = document.querySelector("#trouble");
        new MutationObserver(() => done(state())).observe(notice, { childList: true });
    })"""
    command = gate.curl_command("-m", "30", "-d", "x", "https://api.test/")
    with (
        served("--state", gate.state.directory) as url,
        subprocess.Popen(command, stdout=subprocess.PIPE) as client,
    ):
        page.browser.get(url)
        assert page.shows("[data-answer=approve]:not([aria-disabled=true])", "Approve")
        disabled = page.ask(break_the_overview)
        client.terminate()
    assert disabled == "true"


def test_the_server_answers_only_its_own_page(tmp_path):
    (log := tmp_path / "log").write_text(text(denied()))
    with served(log, "--state", tmp_path) as url, httpx.Client(trust_env=False) as client:
        parts = urlsplit(url)
        own = f"http://{parts.netloc}"

        def status(method, path, query=parts.query, **headers):
            return client.request(method, f"{own}/{path}?id=1&{query}", headers=headers).status_code

        assert parts.hostname == "127.0.0.1"
        for path in ("", "overview", "requests", "waiting", "integrity"):
            assert [status("GET", path, query) for query in (parts.query, "", "token=é")] == [200, 403, 403]
        assert status("GET", "", Host=f"rebound.test:{parts.port}") == 403
        assert status("GET", "requests", Origin="http://site.test") == 403
        assert status("GET", "approve") == 405
        assert status("POST", "approve") == status("POST", "approve", Origin="http://127.0.0.1:1") == 403
        assert (status("POST", "approve", "", Origin=own), status("POST", "approve", Origin=own)) == (
            403,
            409,
        )
        narrowed = f"{own}/requests?{parts.query}&since=2025-03-04T05:00:00Z&until=2025-03-04T06:00:00Z"
        assert "api.test" in client.get(f"{narrowed}&host=api.test&reason=host_not_allowed").text
        assert "api.test" not in client.get(f"{narrowed}&secret=TOKEN").text
        policy = client.get(url).headers["Content-Security-Policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        taken = subprocess.run([EXITGATE, "audit", "ui", log, "--port", str(parts.port)], capture_output=True)
        assert taken.returncode == 2 and b"Choose another --port" in taken.stderr
