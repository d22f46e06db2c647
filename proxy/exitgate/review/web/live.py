"""The parts of the live page that tell of the log, kept in step with it."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from exitgate.audit.records import timestamp
from exitgate.policy.model import Policy
from exitgate.review.query.database import LogDatabase
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.gates import GateStatus, gate_status
from exitgate.review.query.stories import list_jobs, story
from exitgate.review.web import page
from exitgate.review.web.integrity import IntegrityMonitor
from exitgate.review.web.page import CARD_ROWS, MOST_ROWS, PAGE_ROWS, STORY_ROWS, Regions
from exitgate.review.web.queries import NARROWINGS, newest

PERIODS = {
    "": ("All", None, None),
    "1h": ("Last hour", "1h", None),
    "today": ("Today", "today", None),
    "yesterday": ("Yesterday", "yesterday", "yesterday"),
    "7d": ("7 days", "7d", None),
}
_PARTS_KEPT = 12


class LivePage:
    def __init__(
        self,
        database: LogDatabase,
        wanted: RequestFilter,
        policy: Policy | None,
        monitor: IntegrityMonitor,
        state: Path,
    ) -> None:
        self._database = database
        self._wanted = wanted
        self._policy = policy
        self._monitor = monitor
        self._state = state
        self._parts: dict[object, Regions] = {}
        self._gates = GateStatus("unknown")

    def load(self, say: Callable[[str], object]) -> None:
        """The first reading, which settles what `--job` means."""
        self._database.refresh()
        self._wanted = replace(self._wanted, jobs=self._database.resolve(self._wanted.jobs, say))
        self._database.prepare_search()
        self.gates()

    def page(self) -> str:
        periods = [(value, label) for value, (label, _, _) in PERIODS.items()]
        return page.whole(self._database, {}, live=True, periods=periods)

    def overview(self, period: str, rows: int) -> Regions:
        def make() -> Regions:
            wanted, most = self._during(period), _within(rows, CARD_ROWS)
            jobs = list_jobs(self._database, wanted, most, gates=self._gates)
            return page.overview(self._database, wanted, self._policy, jobs, most, live=True)

        return self._part(("overview", period, rows), make)

    def story(self, job: str, rows: int) -> Regions:
        """Of the job's whole life, whatever the period."""

        def make() -> Regions:
            found = story(self._database, self._wanted, job, _within(rows, STORY_ROWS), self._gates)
            return page.stories([found] if found else [], live=True)

        return self._part(("story", job, rows), make) if job else {"stories": ""}

    def requests(self, asked: Mapping[str, str], rows: int) -> Regions:
        narrowed, before = _narrowed(asked), asked.get("before")

        def make() -> Regions:
            wanted, loud = self._during(asked.get("period", "")), {"quiet": "false"} | narrowed
            listing = newest(self._database, wanted, loud, _within(rows, PAGE_ROWS), before=before)
            quiet = 0 if "quiet" in narrowed else listing.quiet
            return {"requests": page.render("requests", listing=listing, quiet=quiet, live=True)}

        return self._part(("requests", asked.get("period"), before, rows, *narrowed.items()), make)

    def gates(self) -> Regions:
        self._gates = gate_status(self._database, self._state)
        return {"gates": page.render("gates", gates=self._gates)}

    def integrity(self) -> Regions:
        version = []
        for path in self._database.reader.logs.files():
            with suppress(OSError):
                status = path.stat()
                version.append((path, status.st_size, status.st_ctime_ns))
        return page.integrity(self._monitor.latest(version))

    def _during(self, period: str) -> RequestFilter:
        """A period narrows what the command's own filters chose."""
        _, since, until = PERIODS.get(period, PERIODS[""])
        if not since:
            return self._wanted
        base = self._wanted
        asked = RequestFilter.typed(since, until, str(base.zone) if base.zone else None, {})
        return replace(
            base,
            since=max(filter(None, (base.since, asked.since))),
            until=min(filter(None, (base.until, asked.until)), default=None),
            zone=asked.zone,
        )

    def _part(self, key: tuple[object, ...], make: Callable[[], Regions]) -> Regions:
        """Parts are made side by side, so that a search does not wait for the overview."""
        self._database.refresh()
        # "Last hour" moves on and jobs expire, even while the log stands still.
        key = (*key, self._database.version, self._gates, time.time() // 60)
        part = self._parts.get(key)
        if part is None:
            part = make()
            self._parts = dict(list(self._parts.items())[-_PARTS_KEPT:]) | {key: part}
        return part


def _within(rows: int, least: int) -> int:
    return min(max(rows, least), MOST_ROWS)


def _narrowed(asked: Mapping[str, str]) -> dict[str, str]:
    """The address has two more bounds: `at` is one instant, and `paused` is the last one shown."""
    narrowed = {name: asked[name] for name in NARROWINGS if asked.get(name)}
    starts = [asked.get("since"), asked.get("at")]
    ends = [asked.get("until"), _instant_after(asked.get("at")), _instant_after(asked.get("paused"))]
    return narrowed | {
        "since": max(filter(None, starts), default=""),
        "until": min(filter(None, ends), default=""),
    }


def _instant_after(instant: str | None) -> str | None:
    try:
        return timestamp(datetime.fromisoformat(instant or "") + timedelta(microseconds=1))
    except (ValueError, OverflowError):
        return None
