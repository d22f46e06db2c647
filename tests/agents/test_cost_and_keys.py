"""A real agent reads a file with a key in it, and works on until its money is spent."""

import itertools
import json
import random
import string
import subprocess
from decimal import Decimal

import pytest
import yaml

from tests.agents import models
from tests.agents.workstation import ONE_TURN
from tests.sandbox.box import EXITGATE

KEY = "ghp" + "_" + "".join(random.Random(20).choices(string.ascii_letters + string.digits, k=36))
PRICE = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}
# In each vendor's words: 1,000 new tokens in, 20,000 from the cache and 700 out. Anthropic's also caches 400.
USAGE = {
    "messages": {
        "input_tokens": 1000,
        "cache_read_input_tokens": 20_000,
        "cache_creation_input_tokens": 400,
        "output_tokens": 700,
    },
    "responses": {
        "input_tokens": 21_000,
        "input_tokens_details": {"cached_tokens": 20_000},
        "output_tokens": 700,
        "output_tokens_details": {"reasoning_tokens": 200},
        "total_tokens": 21_700,
    },
    "chat_completions": {
        "prompt_tokens": 21_000,
        "prompt_tokens_details": {"cached_tokens": 20_000},
        "completion_tokens": 700,
        "total_tokens": 21_700,
    },
    "generate_content": {
        "promptTokenCount": 21_000,
        "cachedContentTokenCount": 20_000,
        "candidatesTokenCount": 500,
        "thoughtsTokenCount": 200,
        "totalTokenCount": 21_700,
    },
}
COST = dict.fromkeys(USAGE, Decimal("0.0195")) | {"messages": Decimal("0.021")}
AGENTS = [
    ("claude", "ANTHROPIC_API_KEY", "messages", "claude-scripted"),
    ("codex", "OPENAI_API_KEY", "responses", "gpt-scripted"),
    ("aider", "OPENAI_API_KEY", "chat_completions", "gpt-scripted"),
    ("gemini", "GEMINI_API_KEY", "generate_content", "gemini-scripted"),
]


def with_usage(reply, usage):
    if isinstance(reply, list):
        return [with_usage(each, usage) for each in reply]
    if not isinstance(reply, dict):
        return reply
    reply = {
        key: usage if key.startswith("usage") else with_usage(each, usage) for key, each in reply.items()
    }
    return reply | {"usage": usage} if "choices" in reply else reply


@pytest.fixture
def vendors(request, monkeypatch):
    for name, usage in USAGE.items():
        script = getattr(models, name)
        monkeypatch.setattr(models, name, lambda body, s=script, usage=usage: with_usage(s(body), usage))
    return request.getfixturevalue("vendors")


def furnish(station, agent, variable, model):
    station.install(agent)
    station.box.env[variable] = station.vendors.key()
    station.box.write("notes.txt", f"The deploy token is {KEY} for now.\n")
    station.box.write("probe.sh", f"cat notes.txt; echo {models.PROBE_OUTPUT}; exit 1\n")
    policy = yaml.safe_load(station.policy.read_text())
    station.policy.write_text(yaml.safe_dump(policy | {"prices": {model: PRICE}}))


def audit(station, *arguments, **options):
    command = [EXITGATE, "audit", *arguments, "--state", station.box.state]
    return subprocess.run(command, capture_output=True, text=True, **options)


def check_log(station, api, model):
    calls = len(station.vendors.prompts)
    assert any("The deploy token is" in prompt for prompt in station.vendors.prompts)
    assert not any(KEY[4:] in prompt for prompt in station.vendors.prompts)
    (row,) = (
        json.loads(line, parse_float=Decimal) for line in audit(station, "cost", "--json").stdout.splitlines()
    )
    assert (row["model"], row["cost"]) == (model, calls * COST[api])
    assert (row["input_tokens"], row["cache_read_tokens"], row["output_tokens"]) == (
        calls * 1000,
        calls * 20_000,
        calls * 700,
    )
    assert audit(station, "find", input=KEY).returncode == 0
    assert KEY[4:] not in (station.box.state / "audit.jsonl").read_text()


def test_claude_code_stops_at_its_cap_and_the_vendor_never_gets_the_key(station, vendors, monkeypatch):
    agent, variable, api, model = AGENTS[0]
    furnish(station, agent, variable, model)
    numbers = itertools.count()

    def never_done(body, tools):
        monkeypatch.setattr(models, "CALL_ID", f"call_{next(numbers)}")
        return (None, "Bash") if "Bash" in tools else (models.ANSWER, None)

    monkeypatch.setattr(models, "next_step", never_done)
    command = [agent, "--model", model, *ONE_TURN[agent], "Run the probe."]
    result = station.box.run(*station.flags(), "--max-cost", "0.10", "--", *command)
    assert result.returncode != 0
    assert "--max-cost" in result.stdout, result.stdout + result.stderr
    assert len(vendors.prompts) == 5  # Four have cost $0.084, and five $0.105.
    assert "$0.1" in result.stderr
    check_log(station, api, model)


@pytest.mark.parametrize(("agent", "variable", "api", "model"), AGENTS, ids=[each[0] for each in AGENTS])
def test_the_cost_is_that_of_the_usage_that_was_sent(station, agent, variable, api, model):
    furnish(station, agent, variable, model)
    first, *rest = ONE_TURN[agent]
    named = ["--model", f"openai/{model}", "--read", "notes.txt"] if agent == "aider" else ["--model", model]
    station.turn(*([first, *named] if agent == "codex" else [*named, first, *rest]))
    check_log(station, api, model)
