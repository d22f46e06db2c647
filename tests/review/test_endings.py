"""A review keeps a copy of the log in $TMPDIR while it runs."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.review.commands import text
from tests.review.records import denied
from tests.support.gate import EXITGATE, eventually

# DuckDB does not return to Python from within this join.
ENDLESS = (
    "SELECT count(*) FROM records a, records b, records c, records d WHERE hash(a.id, b.id, c.id, d.id) = 1"
)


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
        process_group=0,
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
        os.killpg(process.pid, ending)  # As timeout(1) and a terminal do.
        assert (process.wait(30), process.stdout.read(), process.stderr.read()) == (-ending, "", "")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("ending", "code", "said"), [(signal.SIGTERM, -signal.SIGTERM, ""), (signal.SIGINT, 1, "Aborted!")]
)
def test_a_signal_ends_a_long_query_and_leaves_no_copy(tmp_path, ending, code, said):
    with reviewing(tmp_path, "sql", ENDLESS, "-") as process:
        process.stdin.close()
        assert "1 line could not be read.\n" in process.stderr
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.send_signal(ending)
        assert (process.wait(20), process.stderr.read().strip()) == (code, said)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_a_page_that_is_starting_and_leaves_no_copy(tmp_path, ending):
    (log := tmp_path / "log").write_text(text(denied()) * 20_000)
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [EXITGATE, "audit", "ui", log],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(scratch)},
    ) as process:
        try:
            eventually(lambda: any(scratch.glob("exitgate-*")))
            process.send_signal(ending)
            assert b"Traceback" not in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert (process.returncode, list(scratch.iterdir())) == (0, [])


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_command_removes_its_copy_at_its_end_and_on_ctrl_c(tmp_path, interrupted):
    with reviewing(tmp_path, "summary", "-") as process:
        process.send_signal(signal.SIGINT) if interrupted else process.stdin.close()
        assert process.wait(30) == interrupted
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_command_alone_leaves_no_copy_and_no_traceback(tmp_path, ending):
    with reviewing(tmp_path, "summary", "-") as process:
        process.send_signal(ending)
        assert "Traceback" not in process.stderr.read()
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_ends_a_command_whose_errors_nobody_reads(tmp_path):
    with reviewing(tmp_path, "summary", "-") as process:
        pipe = os.open(f"/proc/{process.pid}/fd/2", os.O_WRONLY | os.O_NONBLOCK)
        with suppress(BlockingIOError):
            while os.write(pipe, b"." * 4096):
                pass
        os.close(pipe)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 1


def test_the_copy_is_for_its_owner_alone(tmp_path):
    with reviewing(tmp_path, "summary", "-"):
        assert [directory.stat().st_mode & 0o777 for directory in tmp_path.iterdir()] == [0o700]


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
