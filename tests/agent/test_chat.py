from pathlib import Path

from demo.scripted.server import Say, shell
from exitgate_agent.errors import ExitStatus
from tests.agent.rig import transcripts


def chat(rig, lines, *replies, flags=()):
    script = [Say(reply) if isinstance(reply, str) else reply for reply in replies]
    return rig.run(*flags, input="\n".join(lines) + "\n", script=script)


def test_each_line_is_a_turn_of_one_conversation(rig):
    done = chat(rig, ["alpha", "", "/etc/hosts is what?", "/usage"], "One.", shell("true"), "Two.")
    assert (done.exit_code, done.stdout) == (0, "One.\nTwo.\n") and "alpha" in rig.sent
    assert "\ntokens: in all 300 in, 2,100 cached, 600 to cache, 150 out, $0.00" in done.stderr


def test_new_starts_afresh_and_keeps_the_old_conversation(rig):
    done = chat(rig, ["alpha", "/new", "beta", "/usage"], "One.", "Two.")
    assert "alpha" not in rig.sent and "tokens: in all 100 in" in done.stderr
    assert ["One." in path.read_text() for path in transcripts()] == [True, False]


def test_edit_cuts_at_a_prompt_and_keeps_what_was_cut(rig):
    lines = ["alpha", "beta", "gamma", "/edit", "/edit 2 delta  too"]
    done = chat(rig, lines, shell("true"), "One.", "Two.", "Three.", "Four.")
    assert "1: alpha\n2: beta\n3: gamma" in done.stderr
    assert [word in rig.sent for word in ("One.", "beta", "gamma", "delta  too")] == [
        True,
        False,
        False,
        True,
    ]
    assert "Three." in transcripts()[0].read_text()


def test_edit_without_text_takes_the_next_line_and_still_names_the_files(claude):
    Path("a.csv").write_text("x\n")
    chat(claude, ["alpha", "/edit 1", "beta", "gamma"], "One.", "Two.", "Three.", flags=["--input", "a.csv"])
    assert "alpha" not in claude.sent and claude.sent.count("inputs/a.csv") == 1


def test_compact_replaces_the_history_with_the_providers_summary(rig):
    done = chat(rig, ["alpha", "/compact", "beta"], "One.", "The summary.", "Two.")
    assert done.stdout == "One.\nTwo.\n" and "The summary." in rig.sent and "One." not in rig.sent
    assert chat(rig, ["gamma"], "Three.", flags=["--resume"]).stdout == "Three.\n" and "Two." in rig.sent


def test_mistakes_and_refusals_do_not_end_the_chat(claude):
    lines = ["/compact", "/edit 4", "/edit x", "/oops", "alpha", "beta", "gamma"]
    done = chat(claude, lines, Say(stop="refusal"), "Two.", Say(stop="refusal"))
    assert (done.exit_code, done.stdout) == (ExitStatus.REFUSAL, "Two.\n")
    for sentence in ("nothing to compact", "no prompt 4", "no prompt x", "The model refused"):
        assert sentence in done.stderr
