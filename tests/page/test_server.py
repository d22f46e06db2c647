"""The live page's server, with no browser."""

import subprocess
from urllib.parse import urlsplit

import httpx

from tests.page.browser import serving
from tests.review.commands import audit, text
from tests.review.records import denied
from tests.support.gate import EXITGATE


def test_the_server_answers_only_its_own_page(tmp_path):
    (log := tmp_path / "log").write_text(text(denied()))
    with serving(log, "--state", tmp_path) as ui, httpx.Client(trust_env=False) as client:
        url = ui.url
        parts = urlsplit(url)
        own = f"http://{parts.netloc}"

        def status(method, path, query=parts.query, **headers):
            return client.request(method, f"{own}/{path}?id=1&{query}", headers=headers).status_code

        assert parts.hostname == "127.0.0.1"
        for path in ("", "overview", "requests", "waiting", "integrity", "story", "jobs", "gates", "alive"):
            assert [status("GET", path, query) for query in (parts.query, "", "token=é")] == [200, 403, 403]
        assert status("GET", "", Host=f"rebound.test:{parts.port}") == 403
        assert status("GET", "requests", Origin="http://site.test") == 403
        for path in ("approve", "deny", "revoke"):
            assert status("GET", path) == 405
            assert status("POST", path) == status("POST", path, Origin="http://127.0.0.1:1") == 403
            assert [status("POST", path, "", Origin=own), status("POST", path, Origin=own)] == [403, 409]
        for span in ("nan", "-1s", "25h"):
            assert status("POST", "approve", f"{parts.query}&for={span}", Origin=own) == 400
        narrowed = f"{own}/requests?{parts.query}&since=2025-03-04T05:00:00Z&until=2025-03-04T06:00:00Z"
        assert "api.test" in client.get(f"{narrowed}&host=api.test&reason=host_not_allowed").text
        assert "api.test" not in client.get(f"{narrowed}&secret=TOKEN").text
        policy = client.get(url).headers["Content-Security-Policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        taken = subprocess.run([EXITGATE, "audit", "ui", log, "--port", str(parts.port)], capture_output=True)
        assert taken.returncode == 2 and b"Choose another --port" in taken.stderr


def test_a_search_takes_in_what_the_log_has_gained(tmp_path):
    (log := tmp_path / "log").write_text(text(denied()))
    with serving(log, "--state", tmp_path) as ui, log.open("a") as file:
        print(text(denied("2", path="/late")), end="", file=file, flush=True)
        assert "/late" in httpx.get(ui.url.replace("/?", "/requests?"), trust_env=False).text


def test_a_report_never_replaces_its_log(tmp_path):
    (log := tmp_path / "log").write_text(text(denied()))
    assert audit("report", log, "-o", log).exit_code == 2
    assert log.read_text() == text(denied())
