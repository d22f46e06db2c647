import ssl
import subprocess
import sys
from pathlib import Path

import certifi
import pytest

from exitgate.errors import StartError
from exitgate.network.trust import ensure_ca, system_roots
from exitgate.state import State


def test_an_existing_ca_is_read_without_loading_cryptography(tmp_path):
    pem = ensure_ca(State.open(tmp_path))
    script = (
        "import sys, exitgate.review.tally, exitgate.state as s, exitgate.network.trust as t;"
        "sys.stdout.buffer.write(t.ensure_ca(s.State.open(sys.argv[1])));"
        "assert not {'cryptography', 'pydantic'} & set(sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]) == pem


def test_a_certificate_file_that_holds_the_key_is_never_handed_out(tmp_path):
    state = State.open(tmp_path)
    state.ca_path.write_bytes(ensure_ca(state) + state.ca_key_path.read_bytes())
    with pytest.raises(StartError, match="holds a private key"):
        ensure_ca(state)


def test_the_roots_that_the_environment_names_are_used_or_missed_aloud(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    with pytest.raises(StartError, match="SSL_CERT_FILE"):
        system_roots()
    (tmp_path / "roots.pem").touch()
    assert system_roots() == tmp_path / "roots.pem"


def test_a_system_without_roots_gets_those_of_certifi(monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    bare = ssl.get_default_verify_paths()._replace(cafile=None)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: bare)
    assert system_roots() == Path(certifi.where())
