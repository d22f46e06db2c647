"""`run --max-cost`, with a real sandbox."""

import json

import pytest

import exitgate
from tests.jobs.test_caps import PRICES, REPLY
from tests.support.gate import write_policy

SCRIPT = """for each in 1 2 3 4; do
  curl -s -o reply -w '%{http_code} ' --json '{"model": "made-up", "max_tokens": 1000}' https://api.test/v1/messages
done"""


@pytest.fixture
def policy(box, origin):
    origin.default = lambda handler: handler.reply(
        json.dumps(REPLY).encode(), fields=[("Content-Type", "application/json")]
    )
    services = {"api": origin.service("api.test", allow=["model /v1/messages", "POST /v1/responses"])}
    return lambda **more: write_policy(box.root, services, prices=PRICES, **more)


def test_a_plain_run_stops_at_its_cap_with_no_store_and_is_warned_of_a_way_round(box, policy):
    done = box.run("-p", policy(), "--max-cost", "0.15", "--", "sh", "-c", SCRIPT)
    assert done.stdout == "200 200 402 402 "
    assert "api.test/v1/responses pass uncounted" in done.stderr
    assert "the run's cap of $0.15 (--max-cost): $0.20 is spent" in box.requests()[-1]["detail"]
    assert not (box.state / "jobs.db").exists()


def test_a_run_that_is_a_job_keeps_to_its_cap_and_to_its_clients_budget(box, policy):
    path = policy(
        clients={"fixer": {"services": ["api"], "jobs": {}, "budget": {"cost": 0.4, "per": "month"}}}
    )
    keywords = {"client": "fixer", "state": box.state, "cwd": box.work, "capture_output": True, "text": True}
    runs = [exitgate.run(["sh", "-c", SCRIPT], policy=path, max_cost=0.1 + 0.2, **keywords) for _ in range(2)]
    assert [run.stdout for run in runs] == ["200 200 200 402 ", "200 402 402 402 "]
    assert "the client's budget of $0.40" in runs[1].requests[-1].detail


def test_a_cap_that_could_count_nothing_or_is_no_amount_starts_nothing(box):
    done = box.run("--allow", "api.test", "--max-cost", "5", "--", "echo", "started")
    assert (done.returncode, done.stdout) == (2, "")
    assert "only calls under a `model` rule" in done.stderr
    with pytest.raises(exitgate.UserError, match=r"--max-cost.*US dollars"):
        exitgate.run(["true"], max_cost=-1, state=box.state)
