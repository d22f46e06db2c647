"""A reviewer on another machine has the log, seal.pub and exported heads, and no state directory."""

import shutil

import pytest
from click.testing import CliRunner

from exitgate.cli.main import main
from tests.audit.logs import Site, rechained, report, run


def heads(site, *logs):
    return CliRunner().invoke(main, ["audit", "heads", "--state", str(site.state.directory), *map(str, logs)])


def export(site, name="heads.json"):
    """The reviewer's flags."""
    path = site.log.with_name(name)
    path.write_text(heads(site).stdout)
    return ["--key", site.state.seal_public_path, "--heads", path]


def kinds(*arguments):
    return [finding["kind"] for finding in report(*arguments)["findings"]]


def test_with_heads_a_shipped_log_passes_and_a_cut_or_missing_chain_does_not(site):
    for _ in range(2):
        site.work(site.start()).stop()
    flags, lines = export(site), site.lines
    shutil.rmtree(site.state.directory / "chains")
    assert run("--strict", *flags[:2], site.log).exit_code == 1
    result = run("--strict", *flags, site.log)
    assert (result.exit_code, "up to when the heads were exported" in result.stdout) == (0, True)
    for left, expected in ((lines[15:], ["missing"]), (lines[:-2], ["cut"]), ([], ["missing"] * 2)):
        site.save(left)
        assert kinds(*flags, site.log) == expected


def test_each_replica_needs_its_export_and_each_export_its_log(site, tmp_path):
    other = Site(tmp_path / "other")
    for each in (site, other):
        each.work(each.start()).stop()
    flags = [*export(site), *export(other)]
    assert run("--strict", *flags, site.log, other.log).exit_code == 0
    assert run("--strict", *flags[:-2], site.log, other.log).exit_code == 1
    assert kinds(*flags, site.log) == ["missing"]


def test_an_export_proves_nothing_later_than_itself(site, keep):
    gate = site.work(keep(site.start()))
    old = export(site)
    assert run("--strict", *old, site.log).exit_code == 0
    site.work(gate).write("request", {})
    result = run("--strict", *old, site.log)
    assert (result.exit_code, "The log goes on" in result.stdout) == (1, True)
    assert run("--strict", *old, "--heads-since", "1h", site.log).exit_code == 0
    assert run("--strict", *old, "--heads-since", "2999-01-01", site.log).exit_code == 1
    assert run("--strict", *export(site, "new.json"), *old, site.log).exit_code == 0
    site.start().stop()
    assert run("--strict", *old, "--heads-since", "1h", site.log).exit_code == 1


def test_an_unsealed_end_that_the_export_knew_cannot_be_changed(site, keep):
    gate = keep(site.start())
    gate.write("request", {"verdict": "deny"})
    flags = [*export(site), "--heads-since", "1h"]
    start, line = site.lines
    changed = line.replace(b"deny", b"allow")
    site.save([start, changed])
    assert kinds(*flags, site.log) == ["edited"]
    site.save(rechained([start, changed, changed]))
    assert run("--strict", *flags, site.log).exit_code == 1


def test_nothing_may_follow_a_crashed_gates_head(site):
    site.work(site.start()).close()
    flags = export(site)
    assert run("--strict", *flags, site.log).exit_code == 0
    site.save(rechained([*site.lines, site.lines[-2]]))
    assert kinds(*flags, site.log) == ["forged"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.replace('"seq": 15', '"seq": 5'), "does not hold"),
        (lambda text: text.replace('"key": "', '"key": "A'), "not signed by a trusted key"),
        (lambda text: text.replace('heads": 1', 'heads": 2'), "newer"),
        (lambda text: text[:-20], "cut short"),
        (lambda text: "[]", "is not what"),
    ],
)
def test_a_spoilt_export_is_refused(site, spoil, cause):
    site.work(site.start()).stop()
    flags = export(site)
    flags[-1].write_text(spoil(flags[-1].read_text()))
    result = CliRunner().invoke(main, ["audit", "verify", *map(str, flags), str(site.log)])
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_an_export_can_be_of_one_log_but_not_of_nothing(site, tmp_path):
    assert "keeps no heads" in heads(site).stderr
    site.start().stop()
    site.log = tmp_path / "second.jsonl"
    site.start().stop()
    assert [heads(site, *logs).stdout.count('"chain"') for logs in ([], [site.log])] == [2, 1]
    assert heads(site, tmp_path / "typo").exit_code == 2
