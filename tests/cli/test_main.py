import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from exitgate.cli.main import main
from tests.sandbox.box import EXITGATE


def test_tab_completes_commands_and_flags_in_bash():
    script = """eval "$(exitgate completion bash)"
    tab() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMPREPLY=(); _exitgate_completion exitgate; }
    tab exitgate audit ver; echo "${COMPREPLY[@]}"
    tab exitgate run --report; echo "${COMPREPLY[@]}"
    """
    env = {"PATH": f"{Path(EXITGATE).parent}:/usr/bin:/bin"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True) == "verify\n--report-only\n"


def test_on_macos_run_names_the_ways_that_work(monkeypatch):
    CliRunner().invoke(main, ["run", "--help"])  # Its imports see the real platform.
    monkeypatch.setattr(sys, "platform", "darwin")
    result = CliRunner().invoke(main, ["run", "--", "true"])
    assert result.exit_code == 125 and "--image" in result.stderr and "exitgate serve" in result.stderr


@pytest.mark.parametrize("seconds", ["nan", "inf", "-1"])
def test_a_time_is_a_real_number_of_seconds(seconds):
    result = CliRunner().invoke(main, ["run", "--idle-timeout", seconds, "--", "true"])
    assert result.exit_code == 2 and "--idle-timeout" in result.stderr


def test_no_temporary_directory_is_an_error_and_no_traceback(tmp_path, monkeypatch):
    (tmp_path / "log").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "none"))
    result = CliRunner().invoke(main, ["audit", "summary", str(tmp_path / "log")])
    assert result.exit_code == 2 and "No such file or directory" in result.stderr
