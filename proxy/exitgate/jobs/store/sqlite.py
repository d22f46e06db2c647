"""The store in the state directory. Several processes may use it at once, and any thread.

What is committed survives the end of a process, however sudden. A revocation also survives a power cut.
"""

import json
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from exitgate.jobs.store import Charge, StoredJob, StoreUnavailable, make_charges
from exitgate.state import State

VERSION = 1
_WAIT_SECONDS = 1
_TABLES = (
    "CREATE TABLE jobs (id TEXT PRIMARY KEY, expires REAL, facts BLOB, secrets BLOB)",
    "CREATE INDEX jobs_by_expiry ON jobs (expires)",
    "CREATE TABLE counters (name TEXT PRIMARY KEY, spent INTEGER, until REAL) WITHOUT ROWID",
    "CREATE INDEX counters_by_end ON counters (until)",
    "CREATE TABLE status (mark TEXT NOT NULL, swept REAL NOT NULL)",
    "INSERT INTO status VALUES (hex(randomblob(8)), 0)",
    f"PRAGMA user_version = {VERSION}",
)
_GET_COUNTERS = "SELECT json_group_object(name, spent) FROM json_each(?) JOIN counters ON name = value"
_SET_COUNTERS = """
    INSERT INTO counters
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')
    FROM json_each(?) WHERE true ON CONFLICT (name) DO UPDATE SET spent = excluded.spent"""
_SYNCED, _UNSYNCED = "FULL", "NORMAL"
_LATE_SECONDS = 60
"""A counter outlasts its period by this much, for a charge that was on its way when the period ended."""


class SqliteStore:
    """It is opened on first use, and again after each failure."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._sync = ""

    def now(self) -> float:
        return time.time()

    def add_job(self, job: StoredJob) -> None:
        with self._transaction() as database:
            database.execute("INSERT INTO jobs VALUES (?, ?, ?, ?)", job)

    def job(self, job_id: str) -> StoredJob | None:
        with self._connection() as database:
            rows = database.execute("SELECT * FROM jobs WHERE id = ? AND expires > ?", (job_id, self.now()))
            return next(map(StoredJob._make, rows.fetchall()), None)

    def jobs(self) -> list[StoredJob]:
        with self._connection() as database:
            rows = database.execute("SELECT * FROM jobs WHERE expires > ?", (self.now(),))
            return list(map(StoredJob._make, rows))

    def job_ids(self) -> set[str]:
        with self._connection() as database:
            return set(_json(database, "SELECT json_group_array(id) FROM jobs"))

    def revoke(self, job_id: str) -> bool:
        with self._transaction(_SYNCED) as database:
            gone = database.execute("DELETE FROM jobs WHERE id = ? RETURNING expires", (job_id,)).fetchall()
            if gone:
                database.execute("UPDATE status SET mark = hex(randomblob(8))")
        return any(expires > self.now() for (expires,) in gone)

    def sweep(self) -> str:
        """On a new connection, as a revocation would be: an old one misses a lost or damaged file."""
        now = self.now()
        with self._transaction(anew=True) as database:
            database.execute("DELETE FROM jobs WHERE expires <= ?", (now,))
            database.execute("DELETE FROM counters WHERE until <= ?", (now - _LATE_SECONDS,))
            (mark,) = database.execute("UPDATE status SET swept = ? RETURNING mark", (now,)).fetchall()[0]
        return str(mark)

    def spend(self, batch: Sequence[Sequence[Charge]]) -> list[Charge | None]:
        with self._transaction() as database:
            ends = {charge.counter: charge.until for charges in batch for charge in charges}
            spent = _spent(database, list(ends))
            refused = [make_charges(spent, charges) for charges in batch]
            rows = json.dumps([(name, amount, ends[name]) for name, amount in spent.items()])
            database.execute(_SET_COUNTERS, (rows,))
            return refused

    def spent(self, counters: Sequence[str]) -> list[int]:
        with self._connection() as database:
            spent = _spent(database, counters)
        return [spent[counter] for counter in counters]

    def warnings(self, key: bytes) -> list[str]:
        return []

    def close(self) -> None:
        with self._lock:
            self._close()

    def _close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    @contextmanager
    def _transaction(self, sync: str = _UNSYNCED, *, anew: bool = False) -> Iterator[sqlite3.Connection]:
        with self._connection(anew=anew) as database, database:
            if sync != self._sync:
                database.execute(f"PRAGMA synchronous = {sync}")
                self._sync = sync
            _begin(database)
            yield database

    @contextmanager
    def _connection(self, *, anew: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if anew or not self._database:
                    opened = _open(self._path)  # First, since closing the last connection syncs the disk.
                    self._close()
                    self._database, self._sync = opened, ""
                yield self._database
            except (sqlite3.Error, OSError) as error:
                self._close()
                cause = error.strerror if isinstance(error, OSError) else error
                raise StoreUnavailable(f"cannot use the job store {self._path}: {cause}") from None


def _open(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        database.execute("PRAGMA secure_delete = ON")
        version = _version(database) or _create(path, database)
        if version != VERSION:
            raise sqlite3.DatabaseError(f"a newer exitgate wrote it, in version {version} of the format")
        database.execute("PRAGMA busy_timeout = 1")  # From here on, `_begin` does the waiting.
    except BaseException:
        database.close()
        raise
    return database


def _begin(database: sqlite3.Connection) -> None:
    """Tries every millisecond. SQLite's own pauses grow, and miss the gaps that a busy writer leaves."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while not database.in_transaction:
        try:
            database.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchall()[0][0])


def _create(path: Path, database: sqlite3.Connection) -> int:
    # SQLite does not wait for another process that is changing the journal mode.
    with State(path.parent).locked():
        if _version(database) == 0:
            path.chmod(0o600)
            database.execute("PRAGMA journal_mode = WAL").fetchall()
            database.executescript(f"BEGIN IMMEDIATE; {'; '.join(_TABLES)}; COMMIT")
    return _version(database)


def _json(database: sqlite3.Connection, query: str, *arguments: str) -> Any:
    """Many values in one row: for each row, this thread would wait for the interpreter's lock again."""
    return json.loads(database.execute(query, arguments).fetchall()[0][0])


def _spent(database: sqlite3.Connection, counters: Sequence[str]) -> Counter[str]:
    return Counter(_json(database, _GET_COUNTERS, json.dumps(counters)))
