"""Caps on cost: a burst goes over by one call at most, and a call whose end is lost is not free."""

import asyncio
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from exitgate.jobs.budgets import reserved_counter
from exitgate.jobs.caps import Cap, Ledger, Reservation
from exitgate.jobs.store import StoreUnavailable
from exitgate.jobs.store.background import BackgroundStore
from exitgate.jobs.store.opening import open_store
from exitgate.policy.money import MAX_COST
from exitgate.reasons import OVER_BUDGET, Refusal
from exitgate.state import State
from tests.support.gate import InProcessGate, eventually, exchange
from tests.support.jobs import GateJobs

PATHS = {
    "anthropic": "/v1/messages",
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "gemini": "/v1beta/models/made-up:generateContent",
}
COUNT = "/v1/messages/count_tokens"
PRICES = {"made-up": {"input": 0, "output": 1000}}
"""So a call reserves $1, and costs $0.10."""
REPLY = {"type": "message", "model": "made-up", "usage": {"input_tokens": 5, "output_tokens": 100}}


@pytest.fixture
def vendor(plain):
    """It answers while `open` is set."""

    def answer(handler):
        plain.open.wait(30)
        handler.reply(json.dumps(REPLY).encode(), fields=[("Content-Type", "application/json")])

    plain.open, plain.default = threading.Event(), answer
    plain.open.set()
    rules = [f"model {path}" for path in (*PATHS.values(), COUNT)]
    plain.services = {"api": plain.service("http://api.test", allow=[*rules, "POST /other"])}
    yield plain
    plain.open.set()


def settings(job=None, client=None):
    fixer = {"services": ["api"], "jobs": {} if job is None else {"budget": {"cost": job}}}
    fixer |= {} if client is None else {"budget": {"cost": client, "per": "month"}}
    return {"prices": PRICES, "clients": {"fixer": fixer}}


@pytest.fixture
def capped(keep, policy_file, vendor, quick_polls, shared):
    def start(**caps):
        gate = keep(InProcessGate(policy_file(vendor.services, **settings(**caps)), store=shared))
        gate.jobs = keep(GateJobs(gate, shared))
        return gate

    return start


def request(job, path="/v1/messages", model="made-up"):
    body = json.dumps({"model": model, "max_tokens": 1000, "messages": []})
    head = f"POST http://api.test{path} HTTP/1.1\r\nHost: api.test\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n{job.header}\r\n{body}".encode()


def call(gate, job, *arguments, **keywords):
    with gate.connect() as sock:
        return exchange(sock, request(job, *arguments, **keywords))


def cost(gate, job):
    return gate.jobs.manager.describe(gate.policy, gate.jobs.manager.job(job.id))["budget"]["cost"]


def test_a_burst_at_two_gates_takes_turns_and_goes_over_by_one_call(capped, keep, vendor):
    gate = capped(job="$0.45")
    gates, job = [gate, keep(InProcessGate(gate.policy_file, store=gate.setup.store))], gate.jobs.start()
    with ThreadPoolExecutor(12) as pool:
        statuses = Counter(pool.map(lambda number: call(gates[number % 2], job).status, range(12)))
    assert statuses == {200: 5, 402: 7}
    assert len(vendor.seen) == 5
    assert cost(gate, job) == {"limit": 0.45, "spent": 0.5}
    assert [call(gate, job, path).status for path in ("/other", COUNT)] == [200, 200]
    eventually(lambda: cost(gate, job)["spent"] == 0.6)  # This vendor bills for counting tokens.
    assert call(gate, gate.jobs.start()).status == 200


@pytest.mark.parametrize("shared", [None])
def test_naming_a_free_model_is_no_way_round_a_cap(capped, vendor):
    gate = capped()
    gate.save(vendor.services, **settings(job=0.1) | {"prices": PRICES | {"free": {"input": 0, "output": 0}}})
    job = gate.jobs.start()
    assert call(gate, job, model="free").status == 200
    gate.wait_for("response")
    assert call(gate, job, model="free").status == 402


def test_a_wait_is_bounded_and_holds_up_no_other_job(capped, vendor, monkeypatch):
    monkeypatch.setattr("exitgate.gate.caps.WAIT_SECONDS", 0.5)
    gate = capped(job=1.5)
    job = gate.jobs.start()
    vendor.open.clear()
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(call, gate, each) for each in (job, job, job, gate.jobs.start())]
        late = next(as_completed(calls)).result()
        eventually(lambda: len(vendor.seen) == 3)
        assert cost(gate, job)["spent"] == 0
        vendor.open.set()
    assert (late.status, late.headers["retry-after"]) == (429, "1")
    assert json.loads(late.body)["error"]["type"] == "rate_limit_error"
    assert OVER_BUDGET not in late.text
    eventually(lambda: cost(gate, job)["spent"] == 0.2)


def test_revoking_a_job_ends_its_wait_for_another_jobs_call(capped, vendor):
    gate = capped(client=1)
    first, second = gate.jobs.start(), gate.jobs.start()
    vendor.open.clear()
    with ThreadPoolExecutor(2) as pool:
        going = pool.submit(call, gate, first)
        eventually(lambda: vendor.seen)
        waiting = pool.submit(call, gate, second)
        gate.wait_for("job", 2)
        gate.jobs.revoke(second.id)
        assert waiting.result().reason == "unknown_client"
        vendor.open.set()
        assert going.result().status == 200
    assert len(vendor.seen) == 1


@pytest.mark.parametrize("shared", [None])
def test_a_reload_adds_and_lowers_a_cap_and_each_vendors_shape_says_so(capped, vendor):
    gate = capped()
    job = gate.jobs.start()
    assert call(gate, job, model="unheard-of").status == 200
    gate.save(vendor.services, **settings(client=5))
    unpriced = call(gate, job, model="unheard-of")
    assert unpriced.status == 402
    assert '"unheard-of": {input:' in json.loads(unpriced.body)["error"]["message"]
    assert "unheard-of" not in json.dumps(gate.records())
    assert call(gate, job, COUNT, "unheard-of").status == call(gate, job).status == 200
    gate.save(vendor.services, **settings(client=0.1))
    errors = {api: json.loads(call(gate, job, path).body)["error"] for api, path in PATHS.items()}
    sentence = (
        f"{OVER_BUDGET} the client's budget of $0.10 each month (clients.fixer.budget): $0.20 is spent."
    )
    assert all(sentence in error["message"] for error in errors.values())
    assert gate.records()[-1]["detail"].startswith(sentence)
    assert errors["anthropic"]["type"] == "billing_error"
    assert errors["chat"]["code"] == errors["responses"]["code"] == "budget_exhausted"
    assert errors["gemini"]["code"] == 402


@pytest.fixture
def ledger(shared, tmp_path, keep):
    return Ledger(BackgroundStore(keep(open_store(State.open(tmp_path / "state"), shared))))


def test_a_call_whose_end_is_lost_counts_as_spent_and_a_long_one_does_not(ledger, monkeypatch):
    store, start = ledger.counters.store, ledger.counters.now()
    caps = [Cap("made-up", 10, start + 600, "the cap")]

    def down(batch):
        raise StoreUnavailable("it is down")

    async def scenario():
        long = Reservation(ledger, 10)
        await long.make("a", lambda: caps)
        monkeypatch.setattr(store, "now", lambda: start + 60)
        renewed = reserved_counter("made-up", store.now())
        await asyncio.to_thread(eventually, lambda: store.spent([renewed]) == [10])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(Reservation(ledger, 1).make("a", lambda: caps), 0.05)
        with monkeypatch.context() as outage:
            outage.setattr(store, "spend", down)
            long.settle(1)
            await asyncio.wait([ledger.counters.spend([])])
        monkeypatch.setattr(store, "now", lambda: start + 70)
        with pytest.raises(Refusal, match=OVER_BUDGET):
            await Reservation(ledger, 1).make("a", lambda: caps)

    asyncio.run(asyncio.wait_for(scenario(), 20))


def test_the_largest_cap_is_exact_to_a_billionth_whatever_a_call_reserves(ledger):
    caps = [Cap("made-up", MAX_COST, ledger.counters.now() + 600, "the cap")]

    async def scenario():
        for real in (MAX_COST - 1, 1):
            reservation = Reservation(ledger, 10**40)
            await reservation.make("a", lambda: caps)
            reservation.settle(real)
        with pytest.raises(Refusal, match=r"\$1,000,000.00 is spent"):
            await Reservation(ledger, 1).make("a", lambda: caps)

    asyncio.run(asyncio.wait_for(scenario(), 20))
