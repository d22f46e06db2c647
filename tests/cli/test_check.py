from pathlib import Path

import pytest
from click.testing import CliRunner

from exitgate.cli.main import main

SOUND = """version: 1
secrets: {S: {file: not-there}}
services:
  api:
    hosts: [a.test]
    allow: read
    deny: [/admin/**]
    secrets: [S]
tests:
  - {request: GET https://a.test/x, expect: allow}
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(*texts, flags=()):
        names = [f"{number}.yaml" for number in range(len(texts))]
        for name, text in zip(names, texts, strict=True):
            Path(name).write_text(text)
        return CliRunner().invoke(main, ["check", *flags, *names], catch_exceptions=False)

    return check


def test_a_policy_with_every_key_is_sound_with_no_secret_at_hand(check):
    result = check((Path(__file__).parents[1] / "policy/every_key.yaml").read_text(), flags=["--strict"])
    assert (result.exit_code, result.stdout) == (
        0,
        "0.yaml: ok: 6 services, 1 client with jobs, 3 of 3 tests passed, 0 warnings\n",
    )


def test_a_failure_gives_its_line_what_happened_and_the_rule_that_decided(check):
    result = check(SOUND.replace("/x", "/admin"))
    first, why, *_ = result.stdout.splitlines()
    assert result.exit_code == 1
    assert first.startswith("0.yaml:10: error: ") and "expected allow, got deny (denied_by_rule)" in first
    assert "'/admin/**' (0.yaml:7)" in why


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("GET https://a.test/, expect: allow, secrets: []", "expected the secrets [], got [S]"),
        ("GET https://b.test/, expect: deny, service: api", "expected the service api, got none"),
        ("PUT https://a.test/, expect: deny, reason: denied_by_rule", "got deny (request_not_allowed)"),
        ("GET https://a.test/, expect: ask", "expected ask, got allow"),
    ],
)
def test_each_thing_that_a_test_states_is_checked(check, test, message):
    result = check(f"{SOUND}  - {{request: {test}}}\n")
    assert result.exit_code == 1 and message in result.stdout and "1 of 2 tests passed" in result.stdout


def test_tests_run_at_today_s_date(check):
    result = check(SOUND.replace("    allow:", "    expires: 2001-01-01\n    allow:"))
    assert result.exit_code == 1 and "0.yaml:4: warning: the service 'api' expired" in result.stdout


def test_a_warning_fails_only_a_strict_check(check):
    risky = SOUND.replace("[a.test]", '[a.test, "http://a.test"]')
    assert [check(risky, flags=flags).exit_code for flags in ([], ["--strict"])] == [0, 1]


def test_a_denial_test_that_forgot_its_client_is_warned_of(check):
    shared = SOUND.replace("expect: allow", "expect: deny") + "clients: {c: {token: {env: C}, services: api}}"
    assert "names no client" in check(shared).stdout
    assert "0 warnings" in check(shared.replace("deny}", "deny, reason: unknown_client}")).stdout


def test_every_file_is_checked_and_the_worst_status_stands(check):
    result = check(SOUND.replace("hosts", "host"), SOUND.replace("/x", "/admin"), SOUND)
    assert result.exit_code == 2 and "0.yaml:5:5: error" in result.stderr
    assert "1.yaml: failed" in result.stdout and "2.yaml: ok" in result.stdout


def test_a_test_s_text_cannot_drive_the_terminal(check):
    result = check(SOUND + '  - {request: "PUT https://a.test/\\e]0;x\\a", expect: allow}\n')
    assert result.exit_code == 1 and "\x1b" not in result.stdout and "\\x1b" in result.stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            SOUND.replace("not-there", "not-there, in: [header:x-forwarded-host]"),
            "0.yaml:2:37: error: the gate",
        ),
        (SOUND.replace("not-there", "not-there, in: [header:X_Original_URL]"), "removes this header"),
        (SOUND + "clients:", "`clients` is empty"),
    ],
)
def test_a_flaw_that_a_gate_only_warns_of_is_an_error(check, text, message):
    result = check(text)
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


def test_a_test_knows_of_foreign_credentials(check):
    test = '  - {request: "GET https://a.test/?key=abc", expect: %s}'
    assert check(SOUND + test % "allow").exit_code == 1
    assert check(SOUND + test % "deny, reason: foreign_credential").exit_code == 0


@pytest.mark.parametrize(
    ("more", "status"), [("token: {env: B}", 0), ("token: {env: B}, budget: {requests: 5, per: day}", 1)]
)
def test_a_policy_from_before_budgets_is_warned_of_shares_and_still_passes_strict(tmp_path, more, status):
    file = tmp_path / "policy.yaml"
    file.write_text(
        "version: 1\nservices: {api: {hosts: [api.test], allow: read, rate: 9/min}}\n"
        f"clients: {{a: {{services: [api], token: {{env: A}}}}, b: {{services: [api], {more}}}}}\n"
    )
    result = CliRunner().invoke(main, ["check", "--strict", str(file)])
    assert result.exit_code == status and "warning: the service 'api' has one `rate`" in result.stdout


def test_params_that_would_share_a_variable_are_an_error(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(
        "version: 1\nservices: {api: {hosts: [api.test], allow: read}}\n"
        "clients: {a: {services: [api], jobs: {params: [pull-id, PULL_ID]}}}\n"
    )
    result = CliRunner().invoke(main, ["check", str(file)])
    assert result.exit_code == 2 and "EXITGATE_PARAM_PULL_ID" in result.stderr


def test_a_secret_from_a_job_needs_a_client_with_jobs(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(SOUND.replace("file: not-there", "from_job: true"))
    result = CliRunner().invoke(main, ["check", str(file)])
    assert result.exit_code == 2 and "add a client with `jobs`" in result.stderr
