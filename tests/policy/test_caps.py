"""`cost` in a budget, and the warnings about calls that it would not count."""

import pytest

import exitgate
from exitgate.policy.lint.caps import cap_warnings
from exitgate.policy.loader import load_policy
from exitgate.policy.loader.ceiling import within

MODEL = "model /v1/messages"


@pytest.fixture
def load(tmp_path):
    def load(service="{preset: anthropic@2}", budget="cost: 5"):
        clients = f"clients:\n  a: {{services: [api], jobs: {{budget: {{{budget}}}}}}}"
        (tmp_path / "policy.yaml").write_text(f"version: 1\nservices:\n  api: {service}\n{clients}\n")
        return load_policy(tmp_path / "policy.yaml")

    return load


@pytest.mark.parametrize(
    ("text", "cost"),
    [("$5", 5 * 10**9), ("5.00", 5 * 10**9), ("0", 0), (".5", 5 * 10**8), ("0.000000001", 1)],
)
def test_dollars_are_read_exactly(load, text, cost):
    assert load(budget=f"cost: {text}").clients["a"].jobs.budget.cost == cost


@pytest.mark.parametrize(
    "text", ["-1", "'1,5'", ".nan", "1e99", "1000001", "€5", "$", "true", "0.0000000001"]
)
def test_anything_else_is_an_error_with_its_line(load, text):
    with pytest.raises(exitgate.PolicyError, match=r"policy.yaml:5.*`cost`"):
        load(budget=f"cost: {text}")


@pytest.mark.parametrize(
    ("service", "words"),
    [
        ("{hosts: [api.anthropic.com], allow: all}", "model calls to api.anthropic.com/v1/messages"),
        (f"{{hosts: [llm.test], allow: [{MODEL}, POST /v1/*]}}", "model calls to llm.test/v1/complete"),
        (f"{{hosts: [llm.test], allow: [{MODEL}, WS /v1/realtime]}}", "in a WebSocket"),
        ("{hosts: [llm.test], allow: ['model /v1/**']}", "batches"),
        ("{hosts: ['api.openai.com:443'], tcp: true, allow: all}", "raw tunnel"),
    ],
)
def test_a_way_round_a_cap_is_warned_of(load, service, words):
    (found,) = cap_warnings(load(service))
    assert words in found.message
    assert found.line == 3
    assert not list(cap_warnings(load(service, "requests: 5")))


@pytest.mark.parametrize(
    "service",
    [
        "{preset: anthropic@2}",
        "{preset: openai@1}",
        "{preset: openai@2}",
        "{hosts: [code.test], allow: all}",
        f"{{hosts: [llm.test], allow: [{MODEL}, read, POST /v1/messages]}}",
    ],
)
def test_counted_calls_and_other_hosts_get_no_warning(load, service):
    assert not list(cap_warnings(load(service)))


@pytest.mark.parametrize("budget", ["cost: 6", "requests: 5"])
def test_a_team_cannot_raise_or_drop_a_ceilings_cap(load, budget):
    ceiling = load()
    assert within(load(budget="cost: $5.00"), ceiling).clients["a"].jobs.budget.cost == 5 * 10**9
    with pytest.raises(exitgate.PolicyError, match="as in the ceiling"):
        within(load(budget=budget), ceiling)
