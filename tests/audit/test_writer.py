import json
import os
import re
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from hashlib import sha256

import pytest

from exitgate.audit.writer import AuditLog, AuditUnavailable
from exitgate.errors import StartError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "logs/audit.jsonl"


@pytest.fixture
def log(path):
    with closing(AuditLog.open(path)) as log:
        yield log


def chain_lengths(lines):
    """Checks every link on the way."""
    heads = {}
    for line in lines:
        record = json.loads(line)
        seq, prev = heads.get(record["chain"], (0, "0" * 64))
        assert (record["seq"], record["prev"]) == (seq + 1, prev)
        heads[record["chain"]] = seq + 1, sha256(line).hexdigest()
    return [seq for seq, _ in heads.values()]


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_record_is_in_the_private_file_when_write_returns(log, path):
    seen = []
    log.observers.append(seen.append)
    log.write("request", {"path": "/é\n\x7f😀", "seq": 99})
    record = json.loads(path.read_bytes())
    assert seen == [record]
    assert list(record) == ["v", "event", "time", "chain", "seq", "prev", "path"]
    assert (record["v"], record["seq"], record["chain"], record["path"]) == (1, 1, log.chain, "/é\n\x7f😀")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", record["time"])
    assert re.fullmatch(rb"[ -~]+\n", path.read_bytes())
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_lone_surrogate_is_spelled_out_for_strict_parsers(log, path):
    log.write("request", {"query_keys": ["\\\udc80"]})
    assert json.loads(path.read_bytes())["query_keys"] == [r"\\udc80"]


def test_threads_and_gates_that_share_a_file_keep_whole_lines_and_chains(log, path):
    with closing(AuditLog.open(path)) as other, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda gate: gate.write("request", {"path": "x" * 5000}), [log, other] * 1000))
    assert chain_lengths(path.read_bytes().splitlines()) == [1000, 1000]


@pytest.mark.parametrize("room", [0, 30])
def test_a_full_disk_refuses_records_and_the_chain_goes_on_when_there_is_room(log, path, room):
    log.write("start", {})
    seen = []
    log.observers.append(seen.append)
    with room_for(path.stat().st_size + room):
        for _ in range(2):
            with pytest.raises(AuditUnavailable):
                log.write("request", {})
    log.write("stop", {})
    first, *torn, last = path.read_bytes().splitlines()
    assert [len(line) for line in torn] == ([room] if room else [])
    assert chain_lengths([first, last]) == [2]
    assert [record["event"] for record in seen] == ["stop"]


def test_a_tail_torn_before_start_or_by_another_gate_is_left_on_its_own_line(tmp_path):
    path = tmp_path / "audit.jsonl"
    path.write_bytes(b'{"v":1,"ev')
    with closing(AuditLog.open(path)) as log, path.open("ab", buffering=0) as other:
        log.write("start", {})
        other.write(b'{"v":1,"ev')
        log.write("stop", {})
    lines = path.read_bytes().splitlines()
    assert lines[::2] == [b'{"v":1,"ev'] * 2
    assert chain_lengths(lines[1::2]) == [2]


@pytest.mark.parametrize(
    "remove",
    [
        lambda path: path.unlink(),
        lambda path: shutil.rmtree(path.parent),
        lambda path: path.rename(path.with_suffix(".1")),
        lambda path: (path.rename(path.with_suffix(".1")), path.touch(0o644)),
        lambda path: os.truncate(path, 0),
    ],
)
def test_records_follow_the_path_when_the_file_is_taken_away(log, path, remove):
    log.write("start", {})
    before = path.read_bytes()
    remove(path)
    log.write("stop", {})
    assert chain_lengths((before + path.read_bytes()).splitlines()) == [2]
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("level", ["file", "directory"])
def test_a_link_put_in_the_logs_place_is_not_followed(log, path, tmp_path, level):
    victim = tmp_path / "elsewhere/audit.jsonl"
    victim.parent.mkdir()
    victim.touch()
    link, target = (path, victim) if level == "file" else (path.parent, victim.parent)
    link.rename(tmp_path / "moved")
    link.symlink_to(target)
    with pytest.raises(AuditUnavailable, match="symbolic link"):
        log.write("request", {})
    assert victim.read_bytes() == b""


def test_standard_output_carries_the_chain(capfdbinary):
    with closing(AuditLog.open(None)) as log:
        log.write("start", {})
        log.write("stop", {})
    assert chain_lengths(capfdbinary.readouterr().out.splitlines()) == [2]


def test_a_pipe_without_a_reader_takes_no_records(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(StartError):
        AuditLog.open(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with closing(AuditLog.open(pipe)) as log:
        log.write("start", {})
        assert chain_lengths(os.read(reader, 999).splitlines()) == [1]
        os.close(reader)
        with pytest.raises(AuditUnavailable, match="Broken pipe"):
            log.write("stop", {})


@pytest.mark.parametrize(("name", "cause"), [(".", "Is a directory"), ("file/log", "Not a directory")])
def test_a_log_that_cannot_be_opened_stops_start_up(tmp_path, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(StartError, match=cause):
        AuditLog.open(tmp_path / name)


def test_a_bad_value_and_a_closed_log_are_refused(log, path):
    with pytest.raises(AuditUnavailable, match="not JSON"):
        log.write("request", {"path": b"/"})
    log.close()
    with pytest.raises(AuditUnavailable, match="closed"):
        log.write("stop", {})
    assert path.read_bytes() == b""
