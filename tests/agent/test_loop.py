import os
import signal
import threading
import time
from pathlib import Path

import pytest

from demo.scripted.server import Raw, Say, shell
from exitgate_agent.cost import BuiltInPrice, Usage
from exitgate_agent.errors import ExitStatus
from exitgate_agent.tools.shell import ShellTool
from tests.agent.rig import PRICES, events, transcripts


@pytest.fixture
def priced():
    Path("prices.yaml").write_text(PRICES)
    return "--model", "m", "--prices", "prices.yaml"


def test_the_answer_goes_to_stdout_and_progress_to_stderr(rig):
    script = [
        shell("mkdir outputs; echo $((6 * 7)) | tee outputs/n.txt", text="Let me see."),
        Say("It is so."),
    ]
    done = rig.run("work it out", script=script)
    assert (done.exit_code, done.stdout) == (0, "It is so.\n")
    for progress in ("  Let me see.\n", "[1] $ mkdir", "[1] | 42\n", "output: outputs/n.txt (3 bytes)"):
        assert progress in done.stderr
    [(text, is_error)] = rig.results
    assert "42\n" in text and not is_error


def test_json_gives_only_events_on_stdout(rig):
    done = rig.run("go", "--json", script=[shell("echo hi"), Say("Done.")])
    kinds = list(dict.fromkeys(event["event"] for event in events(done)))
    assert kinds[-7:] in (
        ["usage", "call", "output", "result", "text", "answer", "end"],
        ["text", "usage", "call", "output", "result", "answer", "end"],
    )
    assert events(done, "answer")[0]["text"] == "Done."
    assert events(done)[-1] == {
        "event": "end",
        "status": "done",
        "outputs": {},
        "transcript": str(*transcripts()),
    }
    assert done.stderr == ""


def test_both_providers_tokens_are_counted_once_and_priced_by_kind(rig, priced):
    done = rig.run("go", "--json", *priced, script=[shell("true"), Say("Done.")])
    last = events(done, "usage")[-1]
    assert last["step"] == {"input": 100, "cache_read": 700, "cache_write": 200, "output": 50, "cost": 0.0107}
    assert last["total"] == {kind: 2 * count for kind, count in last["step"].items()}


def test_the_step_limit_stops_with_every_call_answered_and_resume_goes_on(rig):
    done = rig.run("go", "--max-steps", 2, script=[shell("echo a"), shell("echo b"), Say("Done.")])
    assert done.exit_code == ExitStatus.LIMIT and "--max-steps" in done.stderr and "--resume" in done.stderr
    assert rig.run("--resume").stdout == "Done.\n"
    assert [is_error for _, is_error in rig.results] == [False, False]


def test_built_in_prices_are_applied_to_each_request_by_itself(claude):
    model = "claude-sonnet-4-5"  # It charges more a token above 200,000 in one request.
    price = BuiltInPrice("anthropic", model)
    done = claude.run("go", "--json", "--model", model, "--max-cost", 0.004, script=[shell("true")] * 3)
    assert done.exit_code == ExitStatus.LIMIT
    assert [event["total"]["cost"] for event in events(done, "usage")] == [0.00201, 0.00402]
    assert claude.run("--resume", "--max-cost", 0.004).exit_code == ExitStatus.LIMIT
    assert price.of_many(Usage(input=10**6)) == pytest.approx(3)
    assert price.of(Usage(input=10**6)) > 3


def test_the_cost_limit_counts_the_whole_conversation(claude, priced):
    done = claude.run("go", *priced, "--max-cost", 0.02, script=[shell("true")] * 3)
    assert done.exit_code == ExitStatus.LIMIT and "$0.0214" in done.stderr
    assert claude.run("--resume", *priced, "--max-cost", 0.02).exit_code == ExitStatus.LIMIT
    assert len(claude.api.requests) == 2


def test_the_time_limit_ends_a_stream_that_hangs(rig):
    stall = threading.Event()
    done = rig.run("go", "--max-time", 0.3, script=[shell("touch ran", stall=stall)])
    stall.set()
    assert done.exit_code == ExitStatus.LIMIT and "--max-time" in done.stderr
    assert not Path("ran").exists()


def test_the_time_limit_ends_a_command(claude):
    done = claude.run("go", "--max-time", 1, script=[shell("sleep 100")])
    assert done.exit_code == ExitStatus.LIMIT and "--max-time" in done.stderr


def test_the_history_is_compacted_at_the_threshold_and_the_full_one_is_kept(rig):
    script = [shell("echo early"), Say("The summary."), Say("Done.")]
    done = rig.run("go", "--json", "--compact-at", 1050, script=script)
    assert done.exit_code == 0
    assert "The summary." in rig.sent and "early" not in rig.sent
    assert events(done, "usage")[-1]["total"]["output"] == 150
    assert ["early" in path.read_text() for path in transcripts()] == [True, False]


def test_below_the_threshold_nothing_is_compacted(claude):
    assert claude.run("go", "--compact-at", 1051, script=[shell("true"), Say("Done.")]).stdout == "Done.\n"


@pytest.mark.parametrize("failure", [Say(""), Raw(404, {"error": {"message": "No such thing"}})])
def test_the_work_goes_on_when_compaction_fails(rig, failure):
    done = rig.run(
        "go", "--compact-at", 1, script=[shell("echo early"), failure, shell("true"), Say("Done.")]
    )
    assert done.stdout == "Done.\n" and "without compaction" in done.stderr and "early" in rig.sent


def test_an_empty_reply_ends_the_turn_and_is_not_sent_back(rig):
    done = rig.run("go", script=[Say()])
    assert (done.exit_code, done.stdout) == (0, "")
    assert rig.run("--resume", "and then?", script=[Say("Done.")]).stdout == "Done.\n"


def test_nothing_that_the_model_or_a_command_prints_can_drive_the_terminal(claude):
    script = [
        shell("printf '\\033[2J\\xc2\\x9b\\rfake' #\r\x1b[1A", text="\x1b]0;x\x07"),
        Say("a\x1b[31m\u202eb"),
    ]
    done = claude.run("go", script=script)
    assert not set("\x1b\x07\x9b\r\u202e") & set(done.stdout + done.stderr)
    assert done.stdout == "a\\x1b[31m\\u202eb\n" and "\n[1] | fake\n" in done.stderr


@pytest.mark.parametrize("name", ["INT", "TERM"])
def test_a_signal_kills_the_running_command_and_saves_its_output(claude, name):
    done = claude.run("go", script=[shell(f"echo early; kill -{name} {os.getpid()}; sleep 100")])
    assert done.exit_code == ExitStatus.INTERRUPTED and "--resume" in done.stderr
    claude.run("--resume", script=[Say("Done.")])
    [(text, is_error)] = claude.results
    assert is_error and "early" in text and "was interrupted" in text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_that_does_not_wake_the_main_thread_still_kills_the_command(claude, number):
    def signal_this_thread():
        Path("started").read_text()
        time.sleep(0.05)  # For the main thread to fall asleep.
        signal.pthread_kill(threading.get_ident(), number)

    os.mkfifo("started")
    threading.Thread(target=signal_this_thread, daemon=True).start()
    done = claude.run("go", script=[shell("echo > started; sleep 20; touch finished")])
    assert done.exit_code == ExitStatus.INTERRUPTED and not Path("finished").exists()


def test_a_signal_while_a_commands_thread_starts_loses_no_output(claude, monkeypatch):
    start, run = threading.Thread.start, ShellTool.run

    def run_and_linger(*arguments):
        result = run(*arguments)
        time.sleep(0.3)  # An agent that has lost this thread saves meanwhile.
        return result

    def start_and_be_signalled(thread):
        start(thread)
        if thread.name.startswith("ThreadPoolExecutor"):
            Path("started").read_text()
            signal.raise_signal(signal.SIGTERM)

    os.mkfifo("started")
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", start_and_be_signalled)
        patch.setattr(ShellTool, "run", run_and_linger)
        done = claude.run("go", script=[shell("echo early; echo > started; sleep 100")])
    assert done.exit_code == ExitStatus.INTERRUPTED
    claude.run("--resume", script=[Say("Done.")])
    [(text, is_error)] = claude.results
    assert is_error and "early" in text
