"""In the usual log, record 1 is `start`; 5, 9, 13 and 14 are seals; and 15 is `stop`."""

import gzip
import os
import shutil
from datetime import timedelta
from itertools import product

import pytest

from exitgate.audit.rotated import rotated_files
from exitgate.audit.seals import Signer
from exitgate.audit.verify.check import verify
from exitgate.errors import UserError
from tests.audit.logs import rechained, report, run
from tests.review.commands import objects

FORGER = Signer(b"f" * 32)


@pytest.fixture
def lines(site):
    site.work(site.start()).stop()
    return site.lines


def edited(lines, seq):
    return [*lines[: seq - 1], lines[seq - 1].replace(b"deny", b"allow"), *lines[seq:]]


def without(lines, *events):
    return [line for line in lines if not any(b'"event":"%b"' % event in line for event in events)]


def first(site, *flags):
    finding = report(*flags, site.log)["findings"][0]
    return finding["kind"], finding["seq"], finding["line"]


def test_an_untouched_log_is_intact_and_each_form_says_what_it_proved(site, lines):
    whole, by_key = site.verify(), run("--key", site.state.seal_public_path, site.log)
    bare = run(site.log)
    assert [result.exit_code for result in (whole, by_key, bare)] == [0, 0, 0]
    assert whole.stdout.startswith("The log is intact.\n") and "Not proved" not in whole.stdout
    assert "Not proved: that no whole chain" in by_key.stdout and "who sealed" not in by_key.stdout
    assert "Not proved: who sealed it" in bare.stdout
    assert [run("--strict", site.log).exit_code, site.verify("--strict").exit_code] == [1, 0]


TAMPERINGS = {
    "edit": (lambda lines: edited(lines, 7), ("edited", 7, 7)),
    "edit after a seal": (lambda lines: edited(lines, 6), ("edited", 6, 6)),
    "remove": (lambda lines: lines[:6] + lines[8:], ("removed", 7, 7)),
    "remove the first": (lambda lines: lines[1:], ("removed", 1, 1)),
    "remove the last": (lambda lines: lines[:-1], ("cut", 15, 14)),
    "swap": (lambda lines: [*lines[:6], lines[7], lines[6], *lines[8:]], ("reordered", 8, 7)),
    "repeat": (lambda lines: [*lines[:7], *lines[6:]], ("inserted", 7, 8)),
    "foreign line": (lambda lines: [*lines[:7], b'{"event":"request"}', *lines[7:]], ("inserted", None, 8)),
    "almost JSON": (lambda lines: [*lines, lines[1][:-1] + b",}"], ("edited", None, 16)),
    "a whole record that looks torn": (
        lambda lines: [*lines[:7], lines[1] + b"1", *lines[7:]],
        ("edited", None, 8),
    ),
    "a record behind a carriage return": (
        lambda lines: [*lines[:7], b'{"v":\r{ ' + lines[1][1:], *lines[7:]],
        ("edited", None, 8),
    ),
    "huge line": (lambda lines: [b"x" * 3_000_000, *lines], ("inserted", None, 1)),
    "new hashes": (lambda lines: rechained(edited(lines, 7)), ("forged", 6, 9)),
    "no seals": (lambda lines: rechained(without(lines, b"seal")), ("forged", 2, 11)),
    "second key": (lambda lines: rechained(edited(lines, 7), FORGER, after=5), ("forged", 6, 9)),
    "after stop": (lambda lines: rechained([*lines, lines[1]]), ("forged", 16, 15)),
}


@pytest.mark.parametrize("with_state", [True, False])
@pytest.mark.parametrize("name", TAMPERINGS)
def test_the_first_record_in_doubt_is_named(site, lines, name, with_state):
    tamper, expected = TAMPERINGS[name]
    site.save(tamper(lines))
    assert first(site, *["--state", site.state.directory] * with_state) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"}", b"} "),
        (b"}", b"}\r"),
        (b"}", b"}1"),
        (b'{"v"', b' {"v"'),
        (b'"v":1', b'"v":2'),
        (b'"v":1', b'"v":"1"'),
        (b'"seq":2', b'"seq":2.0'),
        (b'"seq":2', b'"seq":0'),
        (b'"seq":2', b'"seq":' + b"9" * 5000),
        (b'"chain":"', b'"chain":"' + b"c" * 300),
        (b'"prev"', b'"other"'),
        (b"deny", b"\xff"),
        (b"deny", b"\x1b"),
        (b'"deny"', b"[" * 100_000),
    ],
    ids=range(14),
)
def test_a_malformed_end_is_found_though_no_hash_follows_it(site, lines, old, new):
    site.save(lines[:2])
    assert report(site.log)["intact"]
    site.save([lines[0], lines[1].replace(old, new)])
    assert first(site)[1:] == (None, 2)


def test_whatever_the_gate_can_write_is_a_record(site):
    gate = site.start()
    for value in ("\ud800", "\udcff\U0001f600", "\\ud800", '\0"\n{"v":', 10**40, -1e308):
        gate.write("request", {"path": value})
    gate.stop()
    assert site.verify("--strict").exit_code == 0


def test_no_changed_byte_goes_unnoticed(site):
    site.work(site.start(), seals=1).stop()
    whole = site.log.read_bytes()
    for at in range(0, len(whole), 3):
        site.log.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert not verify([site.log], site.state.directory).intact, at


def test_a_log_that_is_signed_anew_fails_against_the_public_key(site, lines):
    site.save(rechained(edited(lines, 7), FORGER))
    assert FORGER.key in run(site.log).stdout
    for flags in (["--key", site.state.seal_public_path], ["--state", site.state.directory]):
        assert first(site, *flags) == ("forged", 1, 1)


def test_stripped_seals_do_not_pass_for_a_crash(site, lines):
    site.save(rechained(without(lines, b"seal", b"stop")))
    assert first(site) == ("forged", 2, 2)


def test_a_late_timer_does_not_look_like_stripped_seals(site, keep):
    gate = keep(site.start())
    for seconds in (0, 60, -600):
        site.now += timedelta(seconds=seconds)
        gate.write("request", {})
    assert report(site.log)["intact"]


@pytest.mark.parametrize("end", ["stop", "close", None])
def test_every_cut_of_the_tail_is_found_with_the_state(site, keep, end):
    gate = keep(site.work(site.start()))
    gate.write("request", {})
    if end:
        getattr(gate, end)()
    found = report("--state", site.state.directory, site.log)
    status = {"stop": "intact", "close": "crashed", None: "running"}[end]
    assert (found["intact"], found["chains"][0]["status"], found["unproved"]) == (True, status, [])
    lines = site.lines
    for kept in range(len(lines)):
        site.log.write_bytes(b"".join(line + b"\n" for line in lines[:kept]) + lines[kept][:40])
        assert first(site, "--state", site.state.directory)[:2] == ("cut" if kept else "missing", kept + 1)


def test_without_the_state_a_cut_log_is_not_called_intact(site, lines):
    site.save(lines[:10])
    result = run(site.log)
    assert result.stdout.startswith("No tampering found, but the log's end is not proved.")
    assert (result.exit_code, run("--strict", site.log).exit_code) == (0, 1)


def test_a_log_in_its_state_directory_is_checked_against_the_heads_there(site):
    site.log = site.state.audit_path
    site.work(site.start()).stop()
    assert "who sealed" in run(site.log).stdout
    site.save(site.lines[:10])
    assert first(site) == ("cut", 11, 10)


def test_a_cut_copy_is_found_through_the_state_directory_that_its_start_names(site, start_gate, tmp_path):
    gate, copy = start_gate({}), tmp_path / "copy"
    shutil.copy(gate.log, copy)
    gate.curl("https://unlisted.test/")
    assert [chain["status"] for chain in report(copy)["chains"]] == ["open"]
    gate.close()
    assert [finding["kind"] for finding in report(copy)["findings"]] == ["cut"]
    shutil.copy(gate.log, copy)
    found = report(copy)
    assert (found["intact"], found["key_trusted"], len(found["unproved"])) == (True, False, 2)


@pytest.mark.parametrize("killed", [True, False])
def test_an_unsealed_end_can_be_neither_edited_nor_extended(site, keep, killed):
    gate = keep(site.start())
    gate.write("request", {"verdict": "deny"})
    if killed:
        gate.close()
    lines = site.lines
    site.save(edited(lines, 2))
    assert first(site, "--state", site.state.directory) == ("edited", 2, 2)
    site.save(rechained([*lines, lines[1]]))
    assert first(site, "--state", site.state.directory) == ("forged", 3, 3)


def test_a_gate_that_dies_between_a_record_and_its_head_has_only_crashed(site, monkeypatch):
    gate = site.start()
    monkeypatch.setattr("exitgate.audit.heads.HeadFile.advance", lambda *_: None)
    gate.write("request", {})
    gate.close()
    assert site.verify("--strict", site.log).exit_code == 0


def test_a_record_torn_at_any_byte_is_no_tampering(site, keep):
    gate = keep(site.start())
    gate.write("request", {"path": '/é"', "a": [None, True, False], "b": -1.5e-7})
    start, line = site.lines
    site.save([start, *(line[:cut] for cut in range(1, len(line))), line[:50] + line])
    result = site.verify()
    assert (result.exit_code, f"{len(line)} torn lines" in result.stdout) == (0, True), result.stdout


def test_any_torn_writes_may_share_a_line(site, keep):
    gate = keep(site.start())
    gate.write("job", {"path": '/é"{', "labels": {"v": "1"}, "a": [None, {}], "b": -1.5e-7})
    start, line = site.lines
    short = [line[:cut] for cut in range(1, 8)]
    pairs = [line[:cut] + other for cut in range(1, len(line)) for other in short]
    triples = [b"".join(three) for three in product(short, repeat=3)]
    site.save([start, *pairs, *triples, b'{{"v' + line + b'{"{"v"'])
    found = report("--state", site.state.directory, site.log)
    assert (found["findings"], found["records"]) == ([], 2)


@pytest.mark.parametrize("torn", [b"{", b'{"v', b'{"v":1,{"v"{'])
def test_a_torn_write_hides_no_edit_or_insertion_on_its_line(site, lines, torn):
    changed = edited(lines, 7)[6]
    for middle in (
        changed,
        lines[6][:-1],
        lines[6] * 2,
        lines[6] + b"x",
        lines[6] + b'{"v":1}',
        b"{x" + lines[6],
    ):
        for line in (middle + torn, torn + middle + torn):
            site.save([*lines[:6], line, *lines[7:]])
            assert report(site.log)["findings"], line


@pytest.mark.parametrize("between", [b"", b"\n{", b'{{"v', b'{"v"\n', b'{"v":\n', b'{"v":1,"event":"req'])
def test_records_that_share_a_line_are_noted_and_none_is_hidden_from_review(site, lines, between):
    site.log.write_bytes(between.join(lines) + b"\n")
    result = site.verify()
    assert (result.exit_code, "torn line" in result.stdout) == (0, True), result.stdout
    for command in (["show"], ["sql", "FROM attempts"]):
        assert sorted(row["seq"] for row in objects(*command, site.log)) == [2, 3, 4, 6, 7, 8, 10, 11, 12]


def test_a_missing_chain_is_found_in_a_copy_too_but_not_sought_in_another_log(site, lines, tmp_path):
    site.work(site.start()).stop()
    (copy := tmp_path / "copy").write_bytes(b"\n".join(lines))
    [finding] = report("--state", site.state.directory, copy)["findings"]
    assert finding["kind"] == "missing"
    site.log.unlink()
    assert [site.verify().exit_code, run("--state", site.state.directory).exit_code] == [1, 1]
    site.log = tmp_path / "other.jsonl"
    site.start().stop()
    assert "2 chains in other logs" in site.verify().stdout and site.verify().exit_code == 0


def test_gates_that_share_a_rotated_log_verify_gzipped_and_in_any_order(site):
    gates = [site.start(rotate_bytes=2000) for _ in range(2)]
    for gate in gates * 3:
        site.work(gate)
    for gate in gates:
        gate.stop()
    files = rotated_files(site.log)
    assert len(files) > 5
    files[1].with_name(f"{files[1].name}.gz").write_bytes(gzip.compress(files[1].read_bytes()))
    assert site.verify("--strict", site.log).exit_code == 0
    files[1].unlink()
    files = [site.log, *reversed(rotated_files(site.log))]
    assert site.verify("--strict", *files, site.log).exit_code == 0
    assert "A file was left out" in site.verify(*files[:3], *files[4:]).stdout
    os.truncate(files[-2], 100)
    assert "damaged or cut short" in site.verify().stdout


def test_old_files_are_retired_with_since_and_newer_ones_are_not(site):
    site.work(site.start()).stop()
    gate = site.work(site.start())
    site.log.unlink()
    site.now += timedelta(days=20)
    site.work(gate).stop()
    assert site.verify().exit_code == 1
    assert site.verify("--since", "2030-01-10", site.log).exit_code == 0
    assert site.verify("--since", "2029-12-31", site.log).exit_code == 1
    site.save(site.lines[1:])
    assert site.verify("--since", "2030-01-10", site.log).exit_code == 1


def test_logs_of_an_earlier_key_still_verify(site, lines):
    (site.state.directory / "seal.key").unlink()
    signer = Signer(site.state.seal_key())
    signer.publish(site.state)
    site.start(signer=signer).stop()
    assert len({chain["key"] for chain in report(site.log)["chains"]}) == 2
    assert site.verify("--strict", site.log).exit_code == 0


def test_text_from_the_log_cannot_drive_the_terminal(site, lines):
    site.save([lines[1].replace(b'"chain":"', b'"chain":"\\u001b[2J\\n')])
    output = site.verify().stdout
    assert "\\x1b[2J\\n" in output and "\x1b" not in output


def test_bad_input_is_named(site, lines, tmp_path):
    shutil.copy(site.log, tmp_path / "seal.txt")
    (tmp_path / "log.xz").write_bytes(b"\xfd7zXZ\0")
    for arguments, cause in [
        ([tmp_path / "absent"], "No such file"),
        ([tmp_path], "Is a directory"),
        ([tmp_path / "log.xz"], "not with gzip"),
        (["--state", tmp_path / "absent", site.log], "no state directory"),
        (["--state", tmp_path, site.log], "holds no seal.pub"),
        (["--key", tmp_path / "seal.txt", site.log], "no Ed25519 public key"),
        ([], "no audit log"),
    ]:
        with pytest.raises(UserError, match=cause):
            run(*arguments)
    assert run("--since", "soon", site.log).exit_code == 2
