"""A smoke test of the wire against a real model on this machine.

It has passed with llama.cpp build 9222 and HuggingFaceTB/SmolLM2-135M-Instruct. That shows streaming, a
function call and its replay, and not thinking, compaction or the native shell. So small a model makes calls
only after the examples in the template. Convert it with llama.cpp's `convert_hf_to_gguf.py`, and then:

    llama-server -m model.gguf --host 127.0.0.1 --port 8089 --api-key made-up-local-key --temp 0 \\
        --jinja --chat-template-file tests/agent/samples/small-model.jinja &
    export LOCAL_MODEL_ADDRESS=127.0.0.1:8089 LOCAL_MODEL_KEY=made-up-local-key
    .venv/bin/pytest tests/agent/test_local_model.py
"""

import json
import os

import pytest

from tests.support.gate import write_policy

ADDRESS, KEY = os.environ.get("LOCAL_MODEL_ADDRESS"), os.environ.get("LOCAL_MODEL_KEY", "")
PATHS = {"anthropic": "", "openai": "/v1"}


@pytest.mark.skipif(not ADDRESS, reason="LOCAL_MODEL_ADDRESS does not name a running model server")
@pytest.mark.parametrize("provider", PATHS)
def test_a_real_model_runs_a_command_through_the_gate(box, tmp_path, provider):
    name = f"{provider.upper()}_API_KEY"
    service = {"hosts": ["http://model.test"], "allow": "all", "secrets": [name], "connect_to": ADDRESS}
    policy = write_policy(tmp_path, {"model": service}, {name: {"value": KEY}})
    base = f"{provider.upper()}_BASE_URL=http://model.test{PATHS[provider]}"
    agent = ["exitgate-agent", "--provider", provider, "--model", "local", "--shell-function", "--json"]
    limits = ["--max-steps", "2", "--max-tokens", "200"]
    done = box.run("-p", policy, "--env", base, "--", *agent, *limits, "Run: touch made.txt")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert (box.work / "made.txt").exists(), done.stdout + done.stderr
    # The second request replays the call and its result. A small model may never know when to stop.
    assert [event["step"]["output"] > 0 for event in events if event["event"] == "usage"] == [True, True]
    assert events[-1]["status"] in ("done", "limit")
