"""The scanner alone. Every key is made up, and assembled at run time so that no scanner flags this file."""

import base64
import json
import random
import string
import subprocess
import sys
import textwrap
from urllib.parse import quote, quote_plus

import pytest

from exitgate.credentials.job_keyring import job_keyring
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.scan.fingerprints import fingerprint, fingerprints_of
from exitgate.credentials.scan.kinds import KINDS, known_keys_in
from exitgate.credentials.scan.scanner import AHEAD, BLOCK, Scanner
from exitgate.credentials.sources import Secret
from exitgate.policy.jobs import JOB_PARAM
from exitgate.policy.loader import PolicyError, load_policy
from exitgate.policy.loader.ceiling import within

KEY = bytes(32)
OWN = "made-up/value+0123456789"
HEX, UPPER = "0123456789abcdef", string.ascii_uppercase + string.digits


def chars(count, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(count).choices(alphabet, k=count))


GITHUB = "ghp_" + chars(36)
SAMPLES = [
    ("aws_access_key_id", "", "AKIA" + chars(16, UPPER)),
    ("aws_secret_access_key", "aws_secret_access_key = ", chars(19) + "/+" + chars(19)),
    ("aws_secret_access_key", '"SecretAccessKey": "', chars(40)),
    ("github_token", "", GITHUB),
    ("github_token", "", f"github_pat_{chars(22)}_{chars(59)}"),
    ("gitlab_token", "", "glpat-" + chars(20)),
    ("anthropic_key", "", f"sk-ant-api03-{chars(93)}AA"),
    ("openai_key", "", "sk-proj-" + chars(156)),
    ("openai_key", "", "sk-" + chars(48)),
    ("openrouter_key", "", "sk-or-v1-" + chars(64, HEX)),
    ("groq_key", "", "gsk_" + chars(52)),
    ("xai_key", "", "xai-" + chars(80)),
    ("google_api_key", "", "AIza" + chars(35)),
    ("google_oauth_secret", "", "GOCSPX-" + chars(28)),
    ("google_access_token", "", "ya29." + chars(200)),
    ("slack_token", "", f"xoxb-{'12' * 6}-{'34' * 6}-{chars(24)}"),
    ("slack_webhook", "hooks.slack.com/services/", f"T{chars(8, UPPER)}/B{chars(10, UPPER)}/{chars(24)}"),
    ("stripe_key", "", "sk_live_" + chars(99)),
    ("stripe_webhook_secret", "", "whsec_" + chars(32)),
    ("npm_token", "", "npm_" + chars(36)),
    ("pypi_token", "", "pypi-AgE" + chars(150)),
    ("huggingface_token", "", "hf_" + chars(34)),
    ("docker_token", "", "dckr_pat_" + chars(27)),
    ("vault_token", "", "hvs." + chars(90)),
    ("digitalocean_token", "", "dop_v1_" + chars(64, HEX)),
    ("sendgrid_key", "", f"SG.{chars(22)}.{chars(43)}"),
    ("shopify_token", "", "shpat_" + chars(32, HEX)),
    ("age_secret_key", "", "AGE-SECRET-KEY-1" + chars(58, UPPER)),
    ("exitgate_job_token", "", "exitgate_job_" + chars(64, HEX)),
]
LINES = textwrap.wrap(base64.b64encode(random.Random(1).randbytes(1210)).decode(), 64)
PEM = ["-----BEGIN RSA PRIVATE" + " KEY-----", *LINES, "-----END RSA PRIVATE" + " KEY-----"]
PATTERNS = {
    "employee": r"\bEMP-[0-9]+",
    "mail": r"[a-zé]+@corp\.example",
    "word": r"passwd=\s*\S+",
    "slow": "(q+)+!",
    "jwt": r"eyJ[\w.-]+",
}
"""Most tests share them, since each set takes long to compile."""
ENCODINGS = [
    str,
    json.dumps,
    lambda text: json.dumps(json.dumps(text)),
    lambda text: json.dumps(text).replace("/", "\\/").replace("+", "\\u002B"),
    lambda text: quote(text, safe=""),
    lambda text: quote(text, safe="").replace("_", "%5F").replace("-", "%2d"),
]


def policy_with(scan=None, **keys):
    service = {"hosts": "a.test", "allow": "all", "secrets": list(keys.get("secrets", []))}
    return load_policy(
        {"version": 1, "services": {"api": service | ({"scan": scan} if scan else {})}, **keys}
    )


def keyring_of(policy):
    keyring = Keyring.of(policy, KEY, tokens=False, earlier=None, guard=lambda source: None)
    keyring.require_values()
    return keyring


def scanner_of(policy):
    keyring = keyring_of(policy)
    keyring.shared_forms().compile()
    return Scanner(policy, keyring, KEY)


@pytest.fixture
def scanner(monkeypatch):
    monkeypatch.setenv("OWN", OWN)
    return scanner_of(policy_with(secrets={"OWN": {"env": "OWN"}}, patterns=PATTERNS))


def overwritten(scanner, text):
    data = bytearray(text.encode())
    for find in scanner.find(bytes(data)):
        data[find.start : find.end] = b"*" * (find.end - find.start)
    return data.decode()


def kinds(scanner, text):
    return [find.kind for find in scanner.find(text.encode())]


def test_every_kind_is_found_with_one_fingerprint_however_it_is_escaped(scanner):
    assert {kind for kind, _, _ in SAMPLES} == {kind.name for kind in KINDS}
    more = [("secret:OWN", "", OWN), ("employee", "", "EMP-12345"), ("mail", "", "zoé@corp.example")]
    for kind, before, key in SAMPLES + more:
        for encode in ENCODINGS:
            text = encode(f"one\n{before}{key}\ntwo")
            found = [(find.kind, find.fingerprint) for find in scanner.find(text.encode())]
            assert found == [(kind, fingerprint(KEY, key.encode()))], text
            assert found[0][1] in fingerprints_of(KEY, encode(key) + "\n")
            if (kind, before, key) in SAMPLES:
                [known] = known_keys_in("é" + text)
                assert known.kind == kind
                assert ("é" + text)[known.start : known.end] in encode(key)


def test_a_key_that_is_all_of_the_data_is_found(scanner):
    for kind, before, key in SAMPLES:
        assert kinds(scanner, before + key) == [kind]


def test_a_secret_in_base64_has_the_fingerprint_of_its_value(scanner):
    [find] = scanner.find(base64.b64encode(f"me:{OWN}".encode()))
    assert find.fingerprint == fingerprint(KEY, OWN.encode()) != fingerprint(b"other", OWN.encode())


@pytest.mark.parametrize("before", ["", "+", "-", "# ", "{:6}\t", "{:6}→", "keys/id.pem:{}:"])
@pytest.mark.parametrize(
    "lines", [PEM, PEM[:9], [*PEM[:9], PEM[9][:20]]], ids=["whole", "cut", "cut in a line"]
)
def test_the_body_of_a_private_key_is_found_as_tools_show_it(scanner, before, lines):
    shown = "\n".join(before.format(number) + line for number, line in enumerate(lines))
    for encode in [*ENCODINGS, quote_plus]:
        [find] = scanner.find(encode(shown).encode())
        assert find.fingerprint in fingerprints_of(KEY, "\n".join(PEM))
    left = json.loads(overwritten(scanner, json.dumps({"file": shown, "next": "kept"})))
    assert left["next"] == "kept"
    assert not any(line[:8] in left["file"] for line in lines if line in LINES or len(line) == 20)


def test_a_private_key_in_separate_strings_is_found_across_blocks(scanner):
    left = overwritten(scanner, " " * (BLOCK - 1400) + json.dumps(PEM))
    assert not any(line in left for line in LINES)


def test_overwriting_keeps_json_valid(scanner):
    edge = "\n" + base64.b64encode(b"a" + OWN.encode()).decode()[2:]
    values = [PEM, "\r\n".join(PEM), f"\\{GITHUB}\\", f'"{GITHUB}"', "passwd=abc\\", "passwd=é", edge]
    for value in values:
        left = json.loads(overwritten(scanner, json.dumps([value, "kept"], separators=(",", ":"))))
        assert left[1] == "kept"
        assert "***" in str(left[0])
        assert not any(line in str(left) for line in LINES)


def test_examples_and_look_alikes_are_no_finds(scanner):
    texts = [
        "AKIA" + "IOSFODNN7EXAMPLE",
        "aws_secret_access_key=wJalrXUtnFEMI/K7MDENG/bPxRfiCY" + "EXAMPLEKEY",
        "ghp_" + "x" * 36,
        "sk_test_" + "4eC39HqLyjWDarjtT1zdp7dc",
        f"X-Amz-Credential=AKIA{chars(16, UPPER)}%2F20300101%2Fus-east-1",
        "task-" + chars(48),
        "TEMP-123",
        f"{PEM[0]}\n...\n{PEM[-1]}",
        "\n".join(PEM).replace("RSA PRIVATE", "PUBLIC"),
    ]
    assert [text for text in texts if kinds(scanner, text)] == []


def test_placeholders_are_no_finds_and_a_jobs_own_secret_is_one(monkeypatch):
    monkeypatch.setenv("OWN", OWN)
    secrets = {
        "A": {"env": "OWN", "prefix": "ghp_", "length": 40},
        "B": {"env": "OWN", "jwt": '{"sub": "me"}'},
        "C": {"from_job": True, "prefix": "sk-ant-api03-"},
    }
    clients = {"ci": {"jobs": {}, "services": "api"}}
    policy = policy_with(secrets=secrets, clients=clients, patterns=PATTERNS)
    shared, value = keyring_of(policy), "only-this-jobs-value"
    one = job_keyring(shared, KEY, "ci", ((JOB_PARAM, "1"),), {"C": Secret(value.encode())}, None)
    other = job_keyring(shared, KEY, "ci", ((JOB_PARAM, "2"),), {}, None)
    scanner = Scanner(policy, one, KEY)
    for placeholder in [*one.issued["ci"].values(), *other.issued["ci"].values()]:
        assert kinds(scanner, json.dumps(f"\n{placeholder}")) == []
        assert kinds(scanner, f"passwd={placeholder} next") == []
        assert kinds(scanner, f"{PEM[0]} {placeholder}") == []
        assert kinds(scanner, placeholder + GITHUB) == ["github_token"]
    assert kinds(scanner, value) == ["secret:C"]
    assert kinds(Scanner(policy, other, KEY), value) == []

    shared.remember("A", Secret(b"a-value-after-rotation"))
    assert kinds(scanner, "a-value-after-rotation") == ["secret:A"]


@pytest.mark.parametrize("seed", range(3))
def test_any_chunking_gives_the_same_finds(scanner, seed):
    rng = random.Random(seed)
    keys = [GITHUB, OWN, "EMP-" + "7" * 300, "\n".join(PEM), "\\n".join(PEM)]
    data = b""
    for block in range(1, 5):  # A key across the edge of each block, and one just after it.
        key = rng.choice(keys).encode()
        data = data.ljust(block * BLOCK - rng.randrange(len(key) + 1)) + key + b" " + GITHUB.encode()
    expected = scanner.find(data)
    assert len(expected) == 8

    stream = scanner.stream()
    for _ in range(2):  # A stream that has been flushed takes the next message.
        cuts = sorted(rng.choices(range(len(data)), k=rng.choice([1, 10, 3000])))
        results = [stream.feed(data[a:b]) for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)]
        sent, found = b"", []
        for released, finds in [*results, stream.flush()]:
            assert all(0 <= find.start < find.end <= len(released) for find in finds)
            found += [find._replace(start=find.start + len(sent), end=find.end + len(sent)) for find in finds]
            sent += released
        assert (sent, found) == (data, expected)


def test_what_is_held_back_does_not_tell_a_good_guess_from_a_bad_one(scanner):
    for guess in (OWN[:-1], "z" * (len(OWN) - 1)):
        for at in (BLOCK - 5, BLOCK + AHEAD - len(guess)):
            data = (b" " * at + guess.encode()).ljust(BLOCK + AHEAD)
            assert scanner.stream().feed(data) == (data[:BLOCK], [])


def test_a_pattern_that_would_backtrack_for_ever_does_not(scanner):
    assert kinds(scanner, "q" * 200_000) == []
    assert kinds(scanner, "q" * 5000 + "!") == ["slow"]


def test_many_matches_in_one_block_are_all_found_whole(scanner):
    words = ["EMP-" + "1" * length for length in [*range(1, 150), 300, 600, 5]]
    assert overwritten(scanner, " ".join(words)) == " ".join("*" * len(word) for word in words)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("patterns: {a: 'EMP-[0-9'}", "cannot be used"),
        ("patterns: {a: '[0-9]*'}", "empty string"),
        ("patterns: {a: ''}", "empty string"),
        (r"patterns: {a: '\b'}", "empty string"),
        (r"patterns: {a: '(a)\1'}", "back-references"),
        ("patterns: {a: 'a(?=b)'}", "cannot be used"),
        ("patterns: {a: 'a{99999}'}", "smaller bound"),
        ("patterns: {a: 'a.{250}b'}", "too complex"),
        ("patterns: {a: [0-9]}", "in quotes"),
        ("patterns: {'a b': c}", "name"),
        (f"not_secrets: [{GITHUB}]", "16 hex digits"),
    ],
    ids=range(11),
)
def test_a_bad_pattern_or_excuse_is_an_error_with_its_line(tmp_path, line, said):
    (tmp_path / "policy.yaml").write_text(f"version: 1\n{line}\n")
    with pytest.raises(PolicyError, match=rf"policy\.yaml:2:.*{said}") as caught:
        load_policy(tmp_path / "policy.yaml")
    assert GITHUB not in str(caught.value)


def test_a_team_excuses_only_what_its_ceiling_does_not_scan_for():
    text = f"{GITHUB} EMP-1 TEAM-1"
    excuses = [fingerprint(KEY, word.encode()) for word in text.split()]
    team = policy_with(patterns={"id": "TEAM-[0-9]"}, not_secrets=excuses)
    patterns = {"id": "EMP-[0-9]"}
    assert kinds(scanner_of(team), text + " TEAM-2") == ["id"]
    assert kinds(scanner_of(within(team, policy_with(patterns=patterns))), text) == ["id"]
    assert kinds(scanner_of(within(team, policy_with("deny", patterns=patterns))), text) == [
        "github_token",
        "id",
    ]
    assert kinds(scanner_of(within(team, policy_with("deny", not_secrets=excuses))), text) == []


def test_the_logs_search_does_not_import_hyperscan():
    code = "import sys, exitgate.credentials.scan.scanner; print(*sys.modules)"
    assert "hyperscan" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
