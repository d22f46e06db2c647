import re
from pathlib import Path

import pytest

import exitgate_agent
from demo.scripted.server import Say
from exitgate_agent.cost import load_price
from exitgate_agent.errors import AgentExit, ExitStatus
from tests.agent.rig import PRICES


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        ([" "], "The task is empty"),
        (["--resume"], "nothing to resume"),
        (["go", "--model", "m", "--max-cost", "1"], "needs --prices"),
        (["go", "--max-time", "nan"], "not a number"),
        (["go", "--confirm", "("], "not a regular expression"),
        (["go", "--input", "absent.csv"], "absent.csv is not a file"),
        (["go", "--skill", "absent"], "absent/SKILL.md is missing"),
        (["go", "--skill", "a@1"], "needs --skill-source"),
        (["go", "--skill", "a@1", "--skill-source", "absent"], "absent/a/1.json"),
        (["go", "--prices", "absent.yaml"], "cannot be read"),
        (["--resume-from", Path(__file__).parent / "samples/openai-v1.json"], "cannot change model"),
    ],
)
def test_bad_usage_is_a_sentence_before_any_request(claude, arguments, sentence):
    done = claude.run(*arguments)
    assert done.exit_code == ExitStatus.USAGE and sentence in done.stderr and not claude.api.requests


def test_an_input_is_copied_and_named_and_stays_out_of_the_prompt(claude, tmp_path):
    (source := tmp_path / "my\ndata.csv").write_text("private rows")
    for _ in range(2):
        assert claude.run("go", "--input", source, script=[Say("Done.")]).exit_code == 0
    assert Path("inputs/my\ndata.csv").read_text() == "private rows" and "private rows" not in claude.sent
    assert claude.api.requests[-1]["messages"][0]["content"][0]["text"].endswith(
        "\n- 'inputs/my\\ndata.csv' (12 bytes)"
    )
    source.write_text("other rows")
    assert "differs" in claude.run("go", "--input", source).stderr
    assert Path("inputs/my\ndata.csv").read_text() == "private rows"


def test_a_task_that_is_not_utf_8_can_be_sent(claude):
    assert claude.run("caf\udce9", script=[Say("Done.")]).exit_code == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_price_list_is_read_as_editors_save_it(encoding):
    (path := Path("prices.yaml")).write_text(PRICES, encoding, newline="\r\n")
    assert load_price(path, "m").output == 100


@pytest.mark.parametrize(
    ("old", "new", "sentence"),
    [
        ("m:", "n:", "no prices for m. It lists: n"),
        ("version: 1", "version: 2", "version: Input should be 1"),
        ("cache_read", "cached", "models.m.cache_read: Field required"),
        ("100", "-1", "models.m.output"),
        ("100", ".nan", "models.m.output"),
        ("100", "yes", "models.m.output"),
        ("}", "", "cannot be read"),
    ],
)
def test_a_bad_price_list_names_the_cause(old, new, sentence):
    (path := Path("prices.yaml")).write_text(PRICES.replace(old, new))
    with pytest.raises(AgentExit, match=sentence):
        load_price(path, "m")


def test_the_agent_imports_nothing_from_the_gate():
    sources = "".join(path.read_text() for path in Path(exitgate_agent.__file__).parent.rglob("*.py"))
    assert not re.search(r"(from|import) exitgate\b", sources)


def test_the_manual_has_every_exit_status():
    manual = (Path(__file__).parents[2] / "docs/agent.md").read_text()
    assert [
        status for status in ExitStatus if f"| {status.value} | `{status.name.lower()}` |" not in manual
    ] == []
