import sys
import threading
from pathlib import Path
from typing import get_args

import pytest
from anthropic.types.beta import BetaStopReason

from demo.scripted.server import Raw, Say, shell
from exitgate_agent.errors import ExitStatus
from exitgate_agent.providers.anthropic import STOP_REASONS
from tests.agent.rig import BASE_PATHS, transcripts


def test_every_stop_reason_that_the_sdk_knows_has_an_ending():
    assert set(STOP_REASONS) == set(get_args(BetaStopReason))


@pytest.mark.parametrize(
    ("provider", "stop", "status"),
    [
        ("anthropic", "max_tokens", ExitStatus.LIMIT),
        ("anthropic", "model_context_window_exceeded", ExitStatus.LIMIT),
        ("anthropic", "server_timeout", ExitStatus.LIMIT),
        ("anthropic", "refusal", ExitStatus.REFUSAL),
        ("anthropic", "schema_enforcement_failed", ExitStatus.REFUSAL),
        ("anthropic", "something_new", ExitStatus.API_ERROR),
        ("openai", "max_output_tokens", ExitStatus.LIMIT),
        ("openai", "reasoning_deadline_exceeded", ExitStatus.LIMIT),
        ("openai", "incomplete_call", ExitStatus.LIMIT),
        ("openai", "refusal", ExitStatus.REFUSAL),
        ("openai", "content_filter", ExitStatus.REFUSAL),
        ("openai", "invalid_prompt", ExitStatus.API_ERROR),
        ("openai", "cancelled", ExitStatus.API_ERROR),
    ],
)
def test_a_reply_that_stops_for_another_reason_runs_nothing_and_is_dropped(make_rig, provider, stop, status):
    done = make_rig(provider).run("go", script=[shell("touch ran", text="Well", stop=stop)])
    assert (done.exit_code, done.stdout) == (status, "")
    assert not Path("ran").exists() and "touch ran" not in transcripts()[0].read_text()


@pytest.mark.parametrize(
    ("flags", "asks"),
    [([], True), (["--model", "claude-fable-5-1"], True), (["--model", "claude-haiku-4-5"], False)],
)
def test_notes_between_calls_are_asked_for_and_shown_where_they_come_as_thinking(claude, flags, asks):
    done = claude.run("go", *flags, script=[shell("true", update="First a look."), Say("Done.")])
    assert (done.exit_code, done.stdout) == (0, "Done.\n")
    assert ("thinking" in claude.api.requests[0], "  First a look.\n" in done.stderr) == (asks, asks)


def test_reasoning_is_replayed_without_being_asked_for(make_rig):
    rig = make_rig("openai")
    assert rig.run("go", script=[shell("true"), Say("Done.")]).exit_code == 0
    assert ("include" in rig.api.requests[-1], "encrypted_content" in rig.sent) == (False, True)


@pytest.mark.parametrize("stop", ["end_turn", "stop_sequence"])
def test_calls_in_a_finished_reply_do_not_run(claude, stop):
    assert claude.run("go", script=[shell("touch ran", stop=stop)]).exit_code == 0
    assert claude.run("--resume", "more", script=[Say("Done.")]).exit_code == 0
    assert not Path("ran").exists()


@pytest.mark.parametrize("stop", ["pause_turn", "compaction"])
def test_a_pause_is_sent_back_with_no_new_message(claude, stop):
    assert claude.run("go", script=[Say("So far", stop=stop), Say("Done.")]).stdout == "Done.\n"
    assert [message["role"] for message in claude.api.requests[-1]["messages"]] == ["user", "assistant"]


def test_pauses_are_bounded(claude):
    done = claude.run("go", script=[Say("So far", stop="pause_turn")] * 9)
    assert done.exit_code == ExitStatus.LIMIT and len(claude.api.requests) == 6


def test_a_stream_that_breaks_off_runs_nothing_and_is_asked_for_again(rig):
    done = rig.run("go", script=[shell("touch ran", broken=True), Say("Done.")])
    assert done.stdout == "Done.\n" and "is incomplete" in done.stderr
    assert not Path("ran").exists() and rig.api.requests[0] == rig.api.requests[1]


def test_anthropic_has_its_default_model_and_caching_on(claude):
    claude.run("go", script=[Say("Done.")])
    [request] = claude.api.requests
    assert (request["model"], request["cache_control"]) == ("claude-opus-5-5", {"type": "ephemeral"})


def test_openai_gets_the_native_shell_with_the_skills(gpt):
    gpt.run("go", script=[Say("Done.")])
    native, job = gpt.api.requests[0]["tools"]
    assert (native["type"], job["name"]) == ("shell", "job")
    assert [skill["name"] for skill in native["environment"]["skills"]] == ["spreadsheets"]


def test_a_flag_offers_openai_the_shell_as_a_function(gpt):
    assert gpt.call("shell", {"command": "echo hi"}, "--shell-function") == (
        "Exit code 0.\nstdout:\nhi\n",
        False,
    )
    assert {tool["type"] for tool in gpt.api.requests[0]["tools"]} == {"function"}
    assert '"name": "spreadsheets"' in gpt.api.requests[0]["instructions"]


def test_native_commands_run_in_order_each_with_its_outcome(gpt):
    commands = ["echo a > f; echo oh >&2; exit 3", "\0", "cat f; seq 100", "sleep 100", "touch late"]
    gpt.call("shell", {"commands": commands, "timeout_ms": 1000, "max_output_length": 20})
    item = gpt.api.requests[-1]["input"][-1]
    assert [each["outcome"].get("exit_code", "timeout") for each in item["output"]] == [3, 126, 0] + [
        "timeout"
    ] * 2
    assert item["output"][0]["stderr"] == "oh\n" and item["max_output_length"] == 20
    assert item["output"][2]["stdout"].startswith("a\n1\n2\n3\n4\n\n... 274 chars truncated")
    assert not Path("late").exists()


BUSY = {"error": {"message": "Slow down"}}
STREAM = {"Content-Type": "text/event-stream"}


@pytest.mark.parametrize(
    ("reply", "tries", "sentence"),
    [
        (Raw(429, BUSY), 4, "is limiting requests (429): Slow down."),
        (Raw(429, BUSY, {"Retry-After": "3600"}), 1, "a wait of 3,600 s"),
        (Raw(429, BUSY, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), 1, "try again later"),
        (Raw(529, BUSY, {"x-should-retry": "false"}), 1, "(529): Slow down."),
        (Raw(502, "<html>"), 4, "(502): Bad Gateway."),
        (Raw(400, {"error": {"message": "Too long"}}), 1, "(400): Too long."),
        (Raw(200, "<html>", {"Content-Type": "text/html"}), 4, "was not a stream"),
        (Raw(200, 'event: error\ndata: {"error": {"message": "Overloaded"}}\n\n', STREAM), 4, "Overloaded"),
        (Raw(200, "event: message_start\ndata: {oops\n\n", STREAM), 4, "is incomplete"),
    ],
)
def test_a_failed_request_is_a_sentence(rig, reply, tries, sentence):
    done = rig.run("go", script=[reply] * 4)
    assert (done.exit_code, len(rig.api.requests)) == (ExitStatus.API_ERROR, tries)
    assert sentence in done.stderr


def test_a_short_retry_after_is_waited_for(rig, monkeypatch):
    waits = []
    monkeypatch.setattr("exitgate_agent.failures.time.sleep", waits.append)
    assert rig.run("go", script=[Raw(429, BUSY, {"Retry-After": "7"}), Say("Done.")]).stdout == "Done.\n"
    assert waits == [7]


def test_a_server_that_is_silent_times_out(rig):
    stall = threading.Event()
    done = rig.run("go", "--request-timeout", 0.1, script=[Say("Well", stall=stall)] * 4)
    stall.set()
    assert done.exit_code == ExitStatus.API_ERROR and "The connection to 127.0.0.1 failed" in done.stderr


def test_a_wrong_key_is_a_sentence(rig):
    rig.api.key = "another"
    done = rig.run("go")
    assert done.exit_code == ExitStatus.API_ERROR and "rejected the key (401)" in done.stderr


def test_a_missing_key_is_a_sentence(rig, monkeypatch):
    monkeypatch.delenv(variable := f"{rig.provider.upper()}_API_KEY")
    done = rig.run("go")
    assert done.exit_code == ExitStatus.USAGE and f"{variable} is not set" in done.stderr
    assert list(Path().iterdir()) == []


def test_a_missing_sdk_gives_the_install_line(rig, monkeypatch):
    monkeypatch.delitem(sys.modules, f"exitgate_agent.providers.{rig.provider}", raising=False)
    monkeypatch.setitem(sys.modules, rig.provider, None)
    done = rig.run("go")
    assert done.exit_code == ExitStatus.USAGE and f"tool install '.[{rig.provider}]'" in done.stderr


def test_a_denial_by_the_gate_is_a_sentence_with_the_policys_lines(rig, gate, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", gate.url)
    monkeypatch.setenv("SSL_CERT_FILE", gate.ca)
    monkeypatch.setenv(f"{rig.provider.upper()}_BASE_URL", f"https://unlisted.test{BASE_PATHS[rig.provider]}")
    done = rig.run("go")
    assert done.exit_code == ExitStatus.API_ERROR and len(gate.records()) == 1
    assert "The gate refused a request to unlisted.test: host_not_allowed" in done.stderr
    assert 'allow: ["POST /v1/' in done.stderr


@pytest.mark.parametrize(("name", "value"), [("API_KEY", "made-up\n"), ("BASE_URL", "http://127.0.0.1:port")])
def test_a_malformed_variable_is_named(rig, monkeypatch, name, value):
    monkeypatch.setenv(variable := f"{rig.provider.upper()}_{name}", value)
    done = rig.run("go")
    assert done.exit_code == ExitStatus.USAGE and variable in done.stderr and "made-up" not in done.stderr
