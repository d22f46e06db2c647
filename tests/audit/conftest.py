import pytest

from tests.audit.logs import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "default"))
    monkeypatch.delenv("EXITGATE_STATE", raising=False)
    return Site(tmp_path)
