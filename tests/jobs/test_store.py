"""What every store must do, and what is particular to the one in the state directory."""

import resource
import shutil
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from exitgate.jobs.job import Job, new_token
from exitgate.jobs.sealing import Sealer
from exitgate.jobs.store import Charge, StoredJob, StoreUnavailable, opening
from exitgate.jobs.store.sqlite import SqliteStore
from exitgate.state import State
from tests.support.gate import eventually

KEY = bytes(32)
LATER = 2.0**32


@pytest.fixture
def open_store(keep, tmp_path, shared):
    """Each call gives another connection to the same store."""
    return lambda: keep(opening.open_store(State(tmp_path), shared))


def stored(name, expires=LATER):
    return StoredJob(name, expires, b"\0facts\xff", b"\0secrets\xff")


def test_a_job_is_there_until_it_is_revoked_or_expires(open_store):
    store, other = open_store(), open_store()
    mark = other.sweep()
    for job in (stored("a"), stored("b"), stored("old", store.now() - 1)):
        store.add_job(job)
    assert (other.job("a"), other.job("old"), other.job("none")) == (stored("a"), None, None)
    assert sorted(other.jobs()) == [stored("a"), stored("b")]
    assert other.sweep() == mark
    assert [store.revoke(name) for name in ("a", "a", "old")] == [True, False, False]
    assert other.sweep() != mark
    assert other.job_ids() == {"b"}


def test_an_items_charges_are_all_made_or_none(open_store):
    store = open_store()
    one, much = Charge("requests", 1, 2, LATER), Charge("upload", 2**50, 2**50 + 1, LATER)
    assert store.spend([[one, much], [one, much], [one], [one]]) == [None, much, None, one]
    assert store.spent(["upload", "none", "requests"]) == [2**50, 0, 2]
    assert store.spend([[Charge("requests", -5, None, LATER)]]) == [None]
    assert store.spent(["requests"]) == [0]


def test_a_counter_is_forgotten_after_its_end(open_store):
    store = open_store()
    store.spend([[Charge("old", 1, 1, store.now() - 3600)]])
    store.sweep()
    assert store.spent(["old"]) == [0]


def test_many_connections_to_a_new_store_count_exactly(open_store):
    def spend(store):
        return sum(store.spend([[Charge("shared", 1, 100, LATER)]]) == [None] for _ in range(30))

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(spend, [open_store() for _ in range(6)])) == 100


def test_what_is_stored_gives_nothing_away_and_cannot_be_changed():
    job, token = (
        Job("0" * 16, "fixer", (("repo", "app"),), {"user": "ann"}, 1.0, 2.0),
        new_token(KEY, "fixer", "0" * 16),
    )
    sealer = Sealer(KEY)
    sealed = sealer.seal(job, token, {"USER_TOKEN": "made-up-value"})
    assert sealer.open(sealed._replace(expires=LATER)) == job
    assert sealer.open_secrets(sealed, token)["USER_TOKEN"].reveal() == b"made-up-value"
    assert not any(text in sealed.facts + sealed.secrets for text in (b"made-up", b"fixer", token[-32:]))
    assert sealer.open_secrets(sealed, new_token(KEY, "fixer", job.id)) is None
    assert Sealer(b"1" * 32).open(sealed) is None
    for changed in ({"id": "1" * 16}, {"facts": sealed.facts[:-1]}, {"facts": b""}, {"facts": "text"}):
        assert sealer.open(sealed._replace(**changed)) is None


def test_the_files_are_private_and_keep_nothing_of_a_revoked_job(tmp_path):
    with closing(SqliteStore(tmp_path / "jobs.db")) as store:
        store.add_job(stored("a"))
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
        store.revoke("a")
    assert not any(stored("a").secrets in path.read_bytes() for path in tmp_path.iterdir())


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "jobs.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(StoreUnavailable, match="a newer exitgate wrote it, in version 2"):
        SqliteStore(path).sweep()
    assert path.read_bytes() == before


def test_a_full_disk_makes_the_store_unavailable(tmp_path):
    program = f"""
import resource
from pathlib import Path
from exitgate.jobs.store.sqlite import SqliteStore
store = SqliteStore(Path({str(tmp_path / "jobs.db")!r}))
store.sweep()
resource.setrlimit({resource.RLIMIT_FSIZE}, (0, 0))
store.sweep()
"""
    done = subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, text=True)
    assert "StoreUnavailable: cannot use the job store" in done.stderr


def test_version_1_keeps_opening(keep, tmp_path):
    shutil.copy(Path(__file__).with_name("version-1.db"), tmp_path / "jobs.db")
    store, sealer = keep(SqliteStore(tmp_path / "jobs.db")), Sealer(KEY)
    (sealed,) = store.jobs()
    assert sealer.open(sealed) == Job("0" * 16, "fixer", (("repo", "app"),), {"user": "ann"}, 1.0, LATER)
    assert sealer.open_secrets(sealed, b"made-up-token")["USER_TOKEN"].reveal() == b"made-up-value"
    assert store.spent([f"job/{sealed.id}/requests"]) == [7]


@pytest.mark.parametrize("shared", [None])
def test_a_writer_keeps_trying_so_that_it_meets_a_busy_ones_short_gaps(open_store, monkeypatch):
    monkeypatch.setattr("exitgate.jobs.store.sqlite._WAIT_SECONDS", 10)
    store, busy, tries = open_store(), open_store(), []
    store.sweep()
    store._database.set_trace_callback(tries.append)
    with ThreadPoolExecutor(1) as pool, busy._transaction():
        pool.submit(store.add_job, stored("a"))
        eventually(lambda: tries.count("BEGIN IMMEDIATE") > 30, seconds=5)
    assert busy.job_ids() == {"a"}
