import asyncio
import base64
import os
from urllib.parse import quote

import pytest

from exitgate.credentials import sources
from exitgate.credentials.keyring import Keyring
from exitgate.credentials.mask.masker import REMEMBERED_VALUES
from exitgate.errors import StartError
from exitgate.policy.secrets import EnvSource, FieldSource, FileSource, SecretSpec
from exitgate.reasons import Reason, Refusal

KEY = bytes(32)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "token"


def from_file(file, **shape):
    return Keyring.open({"T": SecretSpec("T", FileSource(file), **shape)}, KEY)


def value(keyring):
    return asyncio.run(keyring.values(["T"]))["T"].reveal()


@pytest.mark.parametrize("saved", [b"%b", b"%b\n", b"%b\r\n", b"\xef\xbb\xbf%b\r\n", b" %b \n\n"])
def test_a_file_as_people_save_it_gives_the_bare_value(file, saved):
    file.write_bytes(saved % "made up välue".encode())
    assert value(from_file(file)) == "made up välue".encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"madeup-one\nmadeup-two\n", "line break"),
        (b"madeup-one\rmadeup-two", "line break"),
        (b"madeup\0value", "control character"),
        (b"madeup\tvalue", "control character"),
        ("madeup-value".encode("utf-16"), "not UTF-8"),
        (b"\n", "is empty"),
        (b"madeup", "shorter than 8"),
        (b"madeup" * 1400, "longer than 8192"),
        (b"madeup-value" + b" " * 20_000 + b"more", "longer than 8192"),
        (b"madeup-stand-in", "holds the placeholder of T"),
    ],
    ids=lambda parameter: parameter if isinstance(parameter, str) else "",
)
def test_a_bad_value_stops_start_up_and_is_not_quoted(file, content, cause):
    file.write_bytes(content)
    with pytest.raises(StartError, match=f"secret T .*{cause}") as caught:
        from_file(file, placeholder="madeup-stand-in")
    assert "madeup" not in str(caught.value)


def test_every_bad_source_is_named_at_once(tmp_path, monkeypatch):
    monkeypatch.delenv("UNSET", raising=False)
    monkeypatch.setenv("EMPTY", "")
    os.mkfifo(tmp_path / "pipe")
    causes = {
        EnvSource("UNSET"): "the variable UNSET is not set",
        EnvSource("EMPTY"): "the variable EMPTY is empty",
        FileSource(tmp_path / "absent"): "No such file",
        FileSource(tmp_path): "Is a directory",
        FileSource(tmp_path / "pipe"): "not a regular file",
    }
    with pytest.raises(StartError) as caught:
        Keyring.open({f"S{n}": SecretSpec(f"S{n}", source) for n, source in enumerate(causes)}, KEY)
    for n, (line, cause) in enumerate(zip(str(caught.value).splitlines(), causes.values(), strict=True)):
        assert f"S{n}" in line
        assert cause in line


def test_a_value_does_not_print(file):
    file.write_text("madeup-value")
    keyring = from_file(file)
    secret = asyncio.run(keyring.values(["T"]))["T"]
    assert "madeup" not in f"{secret} {secret!r} {vars(keyring)}"


def test_after_a_rotation_the_new_value_is_used_and_both_are_masked(file):
    file.write_text("madeup-first")
    keyring = from_file(file)
    masker = keyring.masker(frozenset(["T"]))
    stream = masker.stream()
    assert keyring.redact("madeup-first") == "{T}"
    file.write_text("madeup-later")
    assert value(keyring) == b"madeup-later"
    assert masker.mask(b"madeup-first madeup-later") == (b"************ ************", 2)
    assert stream.feed(b"madeup-later\n") == b"************\n"
    assert keyring.redact("madeup-first madeup-later") == "{T} {T}"


def test_only_the_latest_values_are_remembered(file):
    file.write_text("madeup-000")
    keyring = from_file(file)
    for number in range(1, REMEMBERED_VALUES + 1):
        file.write_text(f"madeup-{number:03}")
        value(keyring)
    assert keyring.redact("madeup-000 madeup-001") == "madeup-000 {T}"


def test_a_file_that_goes_bad_is_unavailable_until_it_is_mended(file):
    file.write_text("madeup-first")
    keyring = from_file(file)
    for spoil in (lambda: file.write_text(""), file.unlink):
        spoil()
        with pytest.raises(Refusal) as caught:
            value(keyring)
        assert caught.value.reason == Reason.SECRET_UNAVAILABLE
        assert str(file) not in caught.value.why
    assert keyring.redact("madeup-first") == "{T}"
    file.write_text("madeup-later")
    assert value(keyring) == b"madeup-later"


def test_a_masker_knows_only_the_secrets_of_its_host(open_keyring):
    keyring = open_keyring(A=("madeup-aaa", {}), B=("madeup-bbb", {}))
    assert keyring.masker(frozenset(["A"])).mask(b"madeup-aaa madeup-bbb")[0] == b"********** madeup-bbb"


@pytest.mark.parametrize("lead", ["", "/", "/é", "/%4", "/abc", "\udcff"])
def test_redaction_names_values_and_placeholders_among_a_hundred_secrets(open_keyring, lead):
    keyring = open_keyring(**{f"S{n}": (f"madeup/{n:03}+Value{n}Xyz", {}) for n in range(100)})
    secret, placeholder = "madeup/042+Value42Xyz", keyring.issued[None]["S42"]
    for text in (
        secret,
        quote(secret, safe=""),
        base64.b64encode(secret.encode()).decode(),
        placeholder,
        placeholder.lower(),
        "".join(f"%{byte:02X}" for byte in placeholder.upper().encode()),
    ):
        assert keyring.redact(f"{lead}{text}.x") == lead + "{S42}.x"
    assert keyring.redact(lead + placeholder[:-1]) == lead + placeholder[:-1]


def test_redaction_leaves_nothing_of_values_that_overlap(open_keyring):
    keyring = open_keyring(A=("madeup-one-two", {}), B=("one-two-three", {}), C=("madeup-one", {}))
    assert keyring.redact("<madeup-one-two-three>") == "<{A}{B}>"


def test_secrets_that_share_a_file_come_from_one_reading(file, monkeypatch):
    file.write_text('{"id": "madeup-id-1", "key": "madeup-key-1"}')
    specs = {name: SecretSpec(name, FieldSource(FileSource(file), name)) for name in ("id", "key")}
    keyring, read = Keyring.open(specs, KEY), sources.content

    def read_and_rotate(source):
        content = read(source)
        file.write_bytes(content.replace(b"-1", b"-2"))
        return content

    monkeypatch.setattr(sources, "content", read_and_rotate)
    found = asyncio.run(keyring.values(specs))
    assert [secret.reveal() for secret in found.values()] == [b"madeup-id-1", b"madeup-key-1"]
