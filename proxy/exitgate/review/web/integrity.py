"""The log's integrity, from `audit verify` itself, so that the page can never say anything else.

It runs in a process of its own, since a long log keeps a core busy for many seconds.
"""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from exitgate.audit.records import timestamp

_REST_SECONDS = 5
_STALE_SECONDS = 60
_UNWATCHED_SECONDS = 15
"""A page that is in sight asks more often than this."""
_PUT_BACK = (
    "It verifies now, but was not intact at {}, and this page may still show what it read then. "
    "Restart `exitgate audit ui`."
)


@dataclass(frozen=True, slots=True)
class IntegrityStatus:
    state: Literal["checking", "unchecked", "broken", "partial", "intact"]
    report: dict[str, Any] | None = None
    why: str = ""
    time: str | None = None


class VerifyProcess:
    def __init__(self, arguments: Sequence[str]) -> None:
        # -P, because the working directory may be one that a sandbox has written to.
        self._command = [sys.executable, "-P", "-m", "exitgate", "audit", "verify", "--json", *arguments]
        self._process: subprocess.Popen[str] | None = None

    def check(self, on_line: Callable[[str], object] = len) -> IntegrityStatus:
        """`on_line` is given what the command says of its progress."""
        now, said = timestamp(datetime.now(UTC)), ["It gave no result."]
        try:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
        except OSError as error:
            return IntegrityStatus("unchecked", why=f"Cannot run `audit verify`: {error.strerror}.", time=now)
        with self._process:
            for line in self._process.stdout or ():
                if not line.startswith("{"):
                    on_line(line.rstrip())
                said.append(line.rstrip())
        try:
            report = json.loads(said[-1])
        except ValueError:
            return IntegrityStatus("unchecked", why=said[-1], time=now)
        if not report["intact"]:
            return IntegrityStatus("broken", report, time=now)
        return IntegrityStatus("partial" if report["unproved"] else "intact", report, time=now)

    def close(self) -> None:
        if self._process:
            self._process.kill()


class IntegrityMonitor:
    """The latest result, renewed while the page is open. Verifying takes at most a fifth of the time."""

    def __init__(self, verifier: VerifyProcess) -> None:
        self._verifier = verifier
        self._latest = IntegrityStatus("checking")
        self._running = threading.Lock()
        self._not_before = self._stale_at = self._last_asked = 0.0
        self._broken_at: str | None = None
        self._version: object = None

    def latest(self, version: object) -> IntegrityStatus:
        """`version` changes when the files do."""
        now = time.monotonic()
        # Nothing is verified while nobody looks, so a good result may be days older than the files.
        unwatched = now - self._last_asked > _UNWATCHED_SECONDS
        self._last_asked = now
        if unwatched and version != self._version and self._latest.state in ("intact", "partial"):
            self._latest, self._stale_at = IntegrityStatus("checking"), now
        due = now >= self._not_before and (version != self._version or now >= self._stale_at)
        if due and self._running.acquire(blocking=False):
            self._version = version
            threading.Thread(target=self._renew, daemon=True).start()
        return self._latest

    def _renew(self) -> None:
        began = time.monotonic()
        try:
            status = self._verifier.check()
            if status.state == "broken":
                self._broken_at = status.time
            elif self._broken_at and status.state != "unchecked":
                status = IntegrityStatus("unchecked", why=_PUT_BACK.format(self._broken_at), time=status.time)
            self._latest = status
        finally:
            now = time.monotonic()
            self._not_before = now + max(_REST_SECONDS, 4 * (now - began))
            self._stale_at = now + _STALE_SECONDS
            self._running.release()
