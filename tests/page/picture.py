"""A sealed log of made-up jobs. `python -m tests.page.picture FILE.png` takes the README's picture of it."""

import random
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from exitgate.audit.heads import HeadFile
from exitgate.audit.records import timestamp
from exitgate.audit.seals import Signer
from exitgate.audit.sinks import FileSink
from exitgate.audit.writer import AuditLog
from tests.page.browser import Page, chromium, emulate, serving
from tests.review.records import denied, request, response
from tests.support.gate import InProcessGate, write_policy
from tests.support.jobs import GateJobs
from tests.support.origin import Origin, tls_context

TASKS = ("flaky-login-test", "bump-parser", "fix-export-crash", "docs-typos", "slow-search", "retry-uploads")
MODELS = {"large-2": 0.021, "small-2": 0.002}
FINDING = {"kind": "aws_access_key", "place": "body", "fingerprint": "5c1f0e7a92b4d3e8", "action": "redact"}


def _exchanges(rng, size):
    """One job's requests, each with its response's fields."""
    code = {"host": "api.code.example", "service": "code", "secrets": ["CODE_TOKEN"]}
    model = {"host": "api.model.example", "service": "model", "secrets": ["MODEL_KEY"], "model_call": True}
    yield request(path="/repos/acme/app/issues/7", **code), {}
    for number in range(size):
        luck, name = rng.random(), rng.choice(list(MODELS))
        if luck < 0.5:
            usage = {
                "input_tokens": 5200,
                "output_tokens": 410,
                "cache_read_tokens": 0,
                "cache_write_tokens": 0,
            }
            found = {"findings": [FINDING]} if luck < 0.002 else {}
            cost = round(MODELS[name] * rng.uniform(0.5, 1.5), 6)
            reply = {"model": name, "usage": usage, "cost": cost, "estimated": False}
            yield (
                request(method="POST", path="/v1/messages", **model, **found),
                reply | {"bytes_sent": 900 * number},
            )
        elif luck < 0.95:
            yield request(host="packages.example", service="packages", path=f"/simple/lib{number}/"), {}
        elif luck < 0.98:
            yield denied(host="telemetry.example", method="POST", path="/events", quiet=True), None
        elif luck < 0.993:
            yield denied(host="paste.example", method="POST", path="/new"), None
        else:
            refused = {"reason": "request_not_allowed", "service": "code", "host": code["host"]}
            yield denied(method="DELETE", path="/repos/acme/app/git/refs/heads/main", **refused), None
    yield request(method="POST", path="/repos/acme/app/pulls", **code), {"status": 201, "bytes_sent": 2100}


def write_history(state):
    """Jobs that overlap, over the last twelve hours."""
    rng, begin, events = random.Random(7), datetime.now(UTC) - timedelta(hours=12), []
    for number, task in enumerate(TASKS):
        job, time = f"{rng.getrandbits(64):016x}", begin + timedelta(minutes=85 * number)
        about = {"params": {"repo": "app"}, "labels": {"task": task}, "started": timestamp(time)}
        expires = timestamp(time + timedelta(hours=8))
        events.append((time, {"event": "job", "job": job, "client": "fixer", "expires": expires, **about}))
        size = rng.randrange(250, 700)
        for offset, (asked, reply) in zip(
            sorted(rng.triangular(0, 250) for _ in range(size + 2)), _exchanges(rng, size), strict=True
        ):
            at, name = time + timedelta(minutes=offset), f"{rng.getrandbits(64):016x}"
            events.append((at, asked | {"id": name, "job": job, "client": "fixer"}))
            if reply is not None:
                events.append((at, response(name, bytes_received=rng.randrange(90_000), **reply)))
        events.append((at, {"event": "job_end", "job": job, "outcome": "revoked"}))
    signer, now = Signer(state.seal_key()), begin
    log = AuditLog(FileSink(state.audit_path, 0), lambda: now)
    log.start({}, signer, HeadFile(state.directory, log.chain, log.destination))
    for now, record in sorted(events, key=lambda event: event[0]):  # noqa: B007
        log.write(record["event"], record)
    log.stop()


@contextmanager
def busy_gate(directory):
    """With that history, a live job and a request that waits."""
    with closing(Origin(tls_context("api.code.example"))) as origin:
        rules = {"allow": "read", "ask": ["PUT /repos/acme/*/pulls/*/merge"], "secrets": ["CODE_TOKEN"]}
        clients = {"fixer": {"services": ["code"], "jobs": {"params": ["repo"], "max_ttl": "2h"}}}
        policy = write_policy(
            directory, {"code": origin.service("api.code.example", **rules)}, clients=clients
        )
        with closing(InProcessGate(policy)) as gate, closing(GateJobs(gate)) as jobs:
            write_history(gate.state)
            job = jobs.start(repo="app", labels={"task": "merge-release"})
            bearer = f"Authorization: Bearer {job.placeholders['CODE_TOKEN']}"
            url = "https://api.code.example/repos/acme/app/pulls/7/merge"
            with subprocess.Popen(gate.curl_command(*job.login, "-H", bearer, "-X", "PUT", url)) as client:
                try:
                    yield gate
                finally:
                    client.kill()


def main(file):
    with (
        tempfile.TemporaryDirectory() as directory,
        busy_gate(Path(directory)) as gate,
        serving("--state", gate.state.directory) as ui,
        chromium() as browser,
    ):
        emulate(browser, 1120, 1098)
        browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
        page = Page(browser).open(ui.url)
        page.shows("#seal", "Log intact")
        page.has("#jobs", 1)
        page.has("[data-answer][aria-disabled=false]", 3)
        browser.save_screenshot(file)


if __name__ == "__main__":
    main(sys.argv[1])
