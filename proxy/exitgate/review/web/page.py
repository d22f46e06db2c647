"""Renders the page and its parts. Every value is escaped, as for a terminal and then for HTML."""

import json
from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from exitgate import __version__
from exitgate.audit.records import forwarded, timestamp
from exitgate.policy.model import Policy
from exitgate.review import wording
from exitgate.review.query import stories as job_queries
from exitgate.review.query.cost import costs
from exitgate.review.query.database import LogDatabase, Row
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.gates import GateStatus
from exitgate.review.query.search import search_text
from exitgate.review.query.stories import JobListing, JobStory
from exitgate.review.query.summary import summarise
from exitgate.review.text import phrases
from exitgate.review.web.integrity import IntegrityStatus
from exitgate.review.web.queries import sample, timeline
from exitgate.terminal import count, escape_terminal

type Regions = dict[str, str]
"""The HTML of some of the page's elements, by their ids."""

CARD_ROWS = 8
STORY_ROWS = 40
PAGE_ROWS = 50
"""How many rows a card, a story and the table show at first."""
MOST_ROWS = 2000
"""The most that the live page has of one list at a time."""
MOST_REPORT_ROWS = 100_000
_HOST_SHOWN = 36
_SCRIPTS = {False: ("address", "page", "report"), True: ("address", "page", "live", "actions")}


def content_policy(*, live: bool) -> str:
    style, script = (b64encode(sha256(text.encode()).digest()).decode() for text in (_style(), _script(live)))
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src data:; "
        "base-uri 'none'; form-action 'none'" + ("; connect-src 'self'" if live else "")
    )


def render(template: str, **values: object) -> Markup:
    return Markup(_environment().get_template(f"{template}.html").render(values))


def overview(
    database: LogDatabase,
    wanted: RequestFilter,
    policy: Policy | None,
    jobs: JobListing,
    top: int,
    *,
    live: bool,
) -> Regions:
    summary = summarise(database, wanted, top, policy)
    days = costs(database, wanted, "day")[::-1] if summary.sections["cost"] else []
    return {
        "overview": render(
            "overview",
            summary=summary,
            days=days,
            timeline=timeline(database, wanted, summary.totals),
            scope=wanted.describe(),
            bad_lines=database.reader.reported,
            repeats=database.repeats,
        ),
        "cards": render("cards", live=live, summary=summary),
        "costs": render("cost", live=live, summary=summary, days=days, top=top),
        "job-list": render("jobs", live=live, jobs=jobs),
    }


def stories(told: Sequence[JobStory], *, live: bool) -> Regions:
    return {"stories": render("stories", stories=told, live=live)}


def live_jobs(jobs: Sequence[Any], chosen: str, trouble: str = "") -> Regions:
    macros = _macros("live_jobs")
    return {
        "live-jobs": macros.table(jobs[::-1], trouble),
        "story-actions": macros.under_story(next((job for job in jobs if job.id == chosen), None)),
    }


def integrity(status: IntegrityStatus) -> Regions:
    macros = _macros("integrity")
    return {"seal": macros.seal(status), "alarm": macros.alarm(status), "integrity": macros.details(status)}


def whole(database: LogDatabase, regions: Regions, *, live: bool, **values: object) -> str:
    return render(
        "page",
        live=live,
        regions=regions,
        logs=[path.name for path in database.reader.logs.paths],
        style=Markup(_style()),
        script=Markup(_script(live)),
        content_policy=content_policy(live=live),
        **values,
    )


def report(
    database: LogDatabase,
    wanted: RequestFilter,
    policy: Policy | None,
    status: IntegrityStatus,
    gates: GateStatus,
    *,
    rows: int,
    top: int,
) -> str:
    jobs = job_queries.list_jobs(database, wanted, top, gates=gates)
    regions = {
        **overview(database, wanted, policy, jobs, top, live=False),
        **stories(job_queries.stories(database, wanted, jobs.rows, top), live=False),
        **integrity(status),
        "requests": render("requests", listing=sample(database, wanted, rows), quiet=0, live=False),
    }
    made = timestamp(datetime.now(UTC))
    return whole(database, regions, live=False, made=made, broken=status.state == "broken")


def _facts(row: Row) -> dict[str, object]:
    """A request's values for each filter, which report.js compares with the address."""
    return {
        **{name: row[name] for name in ("id", "job", "verdict", "host", "port", "model")},
        "at": row["time"],
        "quiet": bool(row["quiet"]),
        "secret": row["secrets"],
        "reason": [row["reason"], row["response_reason"]],
        "fingerprint": [finding["fingerprint"] for finding in row["findings"] or ()],
        "text": search_text(row),
    }


def _macros(template: str) -> Any:
    """Their lists are whole, so there is never more to fetch."""
    return _environment().get_template(f"{template}.html").make_module({"live": False})


@cache
def _style() -> str:
    return (files(__package__) / "page.css").read_text(encoding="utf-8")


@cache
def _script(live: bool) -> str:
    directory = files(__package__) / "scripts"
    return "\n".join((directory / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS[live])


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else escape_terminal(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        phrases=phrases, wording=wording, count=count, forwarded=forwarded, version=__version__
    )
    environment.globals.update(
        card_rows=CARD_ROWS,
        story_rows=STORY_ROWS,
        page_rows=PAGE_ROWS,
        most_rows=MOST_ROWS,
        most_report_rows=MOST_REPORT_ROWS,
    )
    environment.filters.update(
        n="{:,}".format,
        when=lambda time: wording.moment(time).replace("T", " ").removesuffix("Z"),
        base_name=lambda name: PurePath(name).name,
        # A short name for the address, which holds none of the sandbox's text.
        key=lambda values: sha256(json.dumps(values).encode()).hexdigest()[:12],
        facts=_facts,
        # A row is cut at its right edge, and a long host name is told by its end.
        ending=lambda host: host if len(host) <= _HOST_SHOWN else f"…{host[-_HOST_SHOWN:]}",
        # ASCII, so that a value comes back from the page as it was logged.
        data=json.dumps,
    )
    return environment
