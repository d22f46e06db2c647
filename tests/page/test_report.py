"""What a reviewer must not miss, on the screen and on paper."""

import shlex
from datetime import timedelta

import pytest
import yaml
from click.testing import CliRunner

import exitgate
from exitgate.cli.main import main
from tests.audit.logs import Site
from tests.review.commands import text
from tests.review.records import denied, request
from tests.review.test_pasted_suggestions import merged
from tests.support.gate import SECRET, InProcessGate


@pytest.fixture
def edited(gate):
    """The arguments for a log with a changed line, and where that is."""
    gate.curl("https://paste.test/new")
    gate.curl("https://paste.test/again")
    line = gate.records()[0]["seq"]
    # In place, so that a seal that the gate adds meanwhile is not lost as well.
    with gate.log.open("r+b") as file:
        file.seek(file.read().index(b"/new"))
        file.write(b"/old")
    return ("--state", gate.state.directory), f"audit.jsonl:{line}"


def test_a_report_stands_alone_and_holds_no_secret(gate, report, tmp_path):
    gate.curl("-H", gate.bearer, "https://api.test/echo")
    gate.wait_for("response")
    page = report("--state", gate.state.directory)
    assert page.texts("#secrets tbody tr") == ["TOKEN api.test 1"]
    assert page.texts("#seal") == ["Log intact"] and page.texts("#alarm") == []
    assert page.shows("#integrity .foot", "of 1 chain in 1 file, verified at")
    assert page.ask("performance.getEntriesByType('resource').length") == 0
    html = (tmp_path / "report.html").read_text()
    assert SECRET not in html and "fetch(" not in html


@pytest.mark.firefox_too
def test_a_changed_line_is_the_first_thing_seen(edited, either):
    page = either(*edited[0])
    assert page.shows("#alarm", "Log not intact") and page.shows("#alarm li", edited[1])
    assert page.in_sight("#alarm") and page.shows("#seal", "Log not intact")
    page.find("footer")
    assert page.in_sight("#seal a")


def test_a_report_says_so_without_scripts_and_shows_every_row(edited, report, page):
    page.browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        report(*edited[0])
        assert page.ask("document.body.className") == "" and page.ask("document.title").startswith(
            "Not intact"
        )
        assert page.shows("#alarm li", edited[1]) and page.in_sight("#alarm")
        assert page.shows(".request", "/again", "/old") and page.shows("#controls")
        assert 'hosts:["paste.test"]' in page.printed()
    finally:
        page.browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})


def test_a_piped_log_is_said_to_be_unverified(report):
    page = report("-", input=text(denied()))
    assert page.shows("#alarm", "Log not verified. The log came through a pipe")


def test_the_advice_on_retired_files_names_a_flag_that_works(either, tmp_path):
    site = Site(tmp_path)
    site.work(site.start()).stop()
    site.log.unlink()
    site.now += timedelta(days=20)
    site.work(site.start()).stop()
    arguments = (site.log, "--state", site.state.directory)
    page = either(*arguments)
    assert page.shows("#seal", "Log not intact")
    [flag] = {
        word.rstrip(".") for word in shlex.split(page.texts("#alarm li")[0].replace("'", "")) if "--" in word
    }
    assert either(*arguments, flag, "2030-01-10").shows("#seal", "Log intact")


def test_lines_copied_from_a_report_made_without_the_policy_pass_check_and_revive_nothing(
    start_gate, origin, report
):
    gate = start_gate({"old": origin.service("api.test", expires="2020-01-01")})
    for host in ("api.test", "new.test"):
        assert gate.curl(f"https://{host}/x").status == 403
    page = report("--state", gate.state.directory)
    for host in ("api.test", "new.test"):
        page.click(".denial summary", host)
    assert page.shows(".denial pre", "new.test")
    page.ask("navigator.clipboard.writeText = async (text) => (window.copied = text)")
    page.click("[data-copy]")
    assert page.shows("#toast", "Copied")
    document = merged(yaml.safe_load(gate.policy_file.read_text()), yaml.safe_load(page.ask("copied")))
    (pasted := gate.directory / "pasted.yaml").write_text(yaml.safe_dump(document))
    assert CliRunner().invoke(main, ["check", str(pasted)]).exit_code == 0
    policy = exitgate.load_policy(pasted)
    verdicts = [policy.explain("GET", f"https://{host}/x").verdict for host in ("api.test", "new.test")]
    assert verdicts == ["deny", "allow"]


def test_lines_that_could_clash_with_another_clients_service_are_not_given(keep, policy_file, origin, report):
    inner = {"hosts": ["inner.test"], "allow": "read", "private": ["10.0.0.0/8"]}
    clients = {name: {"token": {"file": name}, "services": [name]} for name in ("one", "two")}
    path = policy_file({"one": inner, "two": origin.service("api.test")}, clients=clients)
    for name in clients:
        (path.parent / name).write_text(f"made-up-token-of-{name}")
    gate = keep(InProcessGate(path))
    for host in ("inner.test", "new.test"):
        assert gate.curl("-U", "two:made-up-token-of-two", f"https://{host}/x").status == 403
    page = report("--state", gate.state.directory)
    page.click(".denial summary", "inner.test")
    assert page.shows(".denial .inside", "-p FILE") and page.shows(".denial pre")
    page = report("--state", gate.state.directory, "-p", path)
    [lines] = page.ask("[...document.querySelectorAll('.denial pre')].map(it => it.textContent)")
    assert "new.test" in lines
    (pasted := path.with_name("pasted.yaml")).write_text(
        yaml.safe_dump(merged(yaml.safe_load(path.read_text()), yaml.safe_load(lines)))
    )
    assert CliRunner().invoke(main, ["check", str(pasted)]).exit_code == 0


@pytest.mark.firefox_too
def test_everything_is_printed(either, log_of):
    long = "/" + "long" * 60 + "end"
    refused = (denied(f"d{n}", host=f"h{n}.test", path=f"/refused{n}") for n in range(12))
    page = either(
        *log_of(request(path=long), *refused, *(request(f"r{n}", path=f"/row{n}.") for n in range(60)))
    )
    assert page.has(".request", 50) and page.has(".denial", 8)
    paper = page.printed()
    wanted = [long, *(f"/row{n}." for n in range(60)), *(f'allow:["GET/refused{n}"]' for n in range(12))]
    assert [each for each in wanted if each not in paper] == []
    assert page.shows("details[open]") and page.has(".request", 50)


@pytest.mark.firefox_too
def test_a_link_to_requests_that_a_report_leaves_out_says_why(report, log_of):
    later = [request(str(n), time=f"2025-03-05T00:00:{n:02}Z") for n in range(10)]
    page = report(*log_of(denied("old"), request("gone", host="gone.test"), *later), "--rows", "3")
    assert page.shows(".request", "00:00:09", "00:00:08", "deny")
    page.click("#new_hosts .pick", "gone.test")
    assert page.shows("#none", "leaves out 9") and page.shows("#cut", "--rows 12") and page.in_sight("#none")


def test_a_report_says_how_to_get_the_rest_of_a_card(report, log_of):
    page = report(*log_of(*(denied(str(n), host=f"h{n}.test") for n in range(5))), "--top", "2")
    assert page.has(".denial", 2) and page.shows("#denials .foot", "--top 5")
