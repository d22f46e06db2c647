"""A review keeps a copy of the log in $TMPDIR while it runs."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.review.commands import text
from tests.review.records import denied
from tests.support.gate import EXITGATE, eventually

ENDLESS = "SELECT sum(hash(range)) FROM range(1_000_000_000_000)"


@contextmanager
def reviewing(tmp_path, *arguments, under=()):
    """It is reading its input, and has made its copy."""
    with subprocess.Popen(
        [*under, EXITGATE, "audit", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as process:
        try:
            process.stdin.write(text(denied()) * 1000 + "junk\n")
            process.stdin.flush()
            eventually(lambda: any(file.stat().st_size for file in tmp_path.glob("*/*.jsonl")))
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (["summary"], signal.SIGTERM),
        (["report", "-o", "-"], signal.SIGHUP),
        (["sql", "FROM requests"], signal.SIGTERM),
    ],
    ids=["summary", "report", "sql"],
)
def test_a_signal_ends_a_command_that_is_reading_and_leaves_no_copy(tmp_path, command, ending):
    with reviewing(tmp_path, *command, "-") as process:
        process.send_signal(ending)
        assert (process.wait(30), process.stdout.read(), process.stderr.read()) == (-ending, "", "")
    assert list(tmp_path.iterdir()) == []


def test_a_signal_ends_a_long_query_and_leaves_no_copy(tmp_path):
    with reviewing(tmp_path, "sql", ENDLESS, "-") as process:
        process.stdin.close()
        assert "1 line could not be read.\n" in process.stderr
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_under_nohup_a_summary_outlives_its_terminal(tmp_path):
    with reviewing(tmp_path, "summary", "-", under=["nohup"]) as process:
        process.send_signal(signal.SIGHUP)
        assert process.communicate(timeout=30)[0].startswith("1,000 requests")


def test_under_nohup_the_page_outlives_its_terminal(tmp_path):
    (log := tmp_path / "log").write_text(text(denied()))
    with subprocess.Popen(["nohup", EXITGATE, "audit", "ui", log], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"http://127.0.0.1:")
            process.send_signal(signal.SIGHUP)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1.5)
        finally:
            process.terminate()
    assert process.returncode == 0
