import asyncio
import json
import ssl
from base64 import b64decode
from itertools import count, product

import pytest
from click.testing import CliRunner
from cryptography import x509
from cryptography.hazmat.primitives.serialization import pkcs12

from exitgate.cli.main import main
from exitgate.network import rotation
from exitgate.network.authority import CertificateAuthority
from exitgate.network.certificates import make_ca
from exitgate.network.trust import pin_ca
from exitgate.sandbox.mounts.system import trust_files_for_image
from exitgate.server.ca_watcher import CaWatcher
from exitgate.state import State
from tests.network.test_authority import strict_handshake

STEPS = [rotation.prepare, rotation.switch, rotation.finish, rotation.replace]


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setattr(rotation, "FOLLOW_SECONDS", 0)
    state = State.open(tmp_path / "state")
    make_ca(state)
    return state


def ca(state, *words):
    return CliRunner().invoke(main, ["ca", *words, "--state", str(state.directory)])


def roles(state):
    return [row["role"] for row in json.loads(ca(state, "status", "--json").stdout)["cas"]]


def certificates(state):
    return x509.load_pem_x509_certificates(state.ca_path.read_bytes())


def test_each_step_names_the_next_and_none_can_be_skipped(state):
    [old] = certificates(state)
    assert "exitgate ca prepare" in ca(state, "status").stdout
    assert ca(state, "switch").exit_code == 2
    assert "exitgate ca switch" in ca(state, "prepare").stdout
    first, new = certificates(state)
    assert (first, roles(state)) == (old, ["signing", "next"])
    assert new.subject != old.subject
    assert [ca(state, step).exit_code for step in ("prepare", "finish")] == [0, 2]
    assert "exitgate ca finish" in ca(state, "switch").stdout
    assert [ca(state, step).exit_code for step in ("switch", "prepare")] == [0, 2]
    assert (certificates(state), roles(state)) == ([new, old], ["signing", "old"])
    ca(state, "switch", "--back")
    assert CertificateAuthority.open(state).certificate == old
    assert [ca(state, step).exit_code for step in ("switch", "finish", "finish")] == [0, 0, 0]
    assert certificates(state) == [new]
    assert state.ca_key_path.read_bytes().count(b"BEGIN") == 1


def test_a_mistyped_directory_gets_no_ca(tmp_path):
    result = ca(State(tmp_path / "typo"), "replace")
    assert (result.exit_code, "There is no CA" in result.stderr) == (2, True)
    assert not (tmp_path / "typo").exists()


def test_added_roots_and_the_files_modes_outlast_a_rotation(state, tmp_path):
    root = make_ca(State.open(tmp_path / "other"))
    state.ca_path.write_bytes(state.ca_path.read_bytes() + root)
    state.ca_key_path.chmod(0o640)
    for step in STEPS[:3]:
        step(state)
    assert state.ca_path.read_bytes().endswith(root)
    assert state.ca_key_path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("writes", [1, 2])
def test_a_step_that_is_cut_short_leaves_a_signer_and_can_be_run_again(state, monkeypatch, writes):
    def dying(*arguments):
        rewrite(*arguments)
        if next(done) == writes:
            raise KeyboardInterrupt

    rewrite = State.rewrite
    for step, left in zip(STEPS, [2, 2, 1, 1], strict=True):
        done = count(1)
        with monkeypatch.context() as patch:
            patch.setattr(State, "rewrite", dying)
            with pytest.raises(KeyboardInterrupt):
                step(state)
        strict_handshake(state, CertificateAuthority.open(state).leaf("a.test"), "a.test")
        step(state)
        assert len(certificates(state)) == state.ca_key_path.read_bytes().count(b"BEGIN") == left


def test_a_copy_signs_whichever_of_its_two_files_comes_first(state, tmp_path):
    copy = State.open(tmp_path / "copy")
    for step in STEPS[:3]:
        before = state.ca_path.read_bytes(), state.ca_key_path.read_bytes()
        step(state)
        after = state.ca_path.read_bytes(), state.ca_key_path.read_bytes()
        for pem, key in product(*zip(before, after, strict=True)):
            copy.ca_path.write_bytes(pem)
            copy.ca_key_path.write_bytes(key)
            strict_handshake(state, CertificateAuthority.open(copy).leaf("a.test"), "a.test")


def test_a_gate_keeps_its_signer_until_the_files_hold_another(state, capsys):
    authority = CertificateAuthority.open(state)
    watcher, leaf = CaWatcher(state, authority), authority.leaf("a.test")
    for spoil in (lambda: state.ca_key_path.write_bytes(b"half"), state.ca_path.unlink):
        spoil()
        for _ in range(2):
            asyncio.run(watcher.poll())
        assert authority.leaf("a.test") is leaf
        assert capsys.readouterr().err.count("keeps the CA") == 1
    assert ca(state, "replace").exit_code == 0
    asyncio.run(watcher.poll())
    strict_handshake(state, authority.leaf("a.test"), "a.test")
    with pytest.raises(ssl.SSLCertVerificationError):
        strict_handshake(state, leaf, "a.test")


def test_a_runs_gate_that_starts_late_signs_with_the_ca_that_its_sandbox_got(state):
    pinned, [old] = pin_ca(state), certificates(state)
    rotation.replace(state)
    assert CertificateAuthority.open(state, pinned=pinned).certificate == old


def test_java_and_chromium_are_given_both_cas(state):
    trust_files_for_image(state.ca_path.read_bytes(), {}, state.directory)  # Fills the cache.
    rotation.prepare(state)
    made = trust_files_for_image(state.ca_path.read_bytes(), {}, state.directory)
    files = {path.name: content for path, content in made.items()}
    java = pkcs12.load_pkcs12(files["cacerts"], None).additional_certs
    assert {entry.certificate for entry in java} == set(certificates(state))
    assert len({entry.friendly_name for entry in java}) == 2
    chromium = json.loads(files["exitgate.json"])["CACertificates"]
    assert [x509.load_der_x509_certificate(b64decode(text)) for text in chromium] == certificates(state)
