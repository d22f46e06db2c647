"""A summary for a terminal."""

from collections.abc import Callable, Iterator, Sequence

import click

from exitgate.review.query.database import Row
from exitgate.review.query.summary import LogSummary
from exitgate.review.text import phrases
from exitgate.review.text.cost import cost_table
from exitgate.review.text.phrases import place
from exitgate.review.text.tables import aligned
from exitgate.review.wording import denials, escaped_lines, moment, size, url, word
from exitgate.terminal import count

type _Cells = Callable[[Row], Sequence[str]]


def summary_lines(summary: LogSummary) -> Iterator[str]:
    for job in summary.jobs:
        yield click.style(f"Job {word(job['job'])}", bold=True)
        yield from (f"  {label:8} {text}" for label, text in _job(job) if text)
        yield ""
    yield from _headline(summary.totals)
    for name, (title, render) in _SECTIONS.items():
        rows = summary.sections[name]
        if not rows and name in ("findings", "cost"):
            continue  # "None" would mislead, since a policy need not scan or count.
        yield ""
        yield click.style(title, bold=True) + ("" if rows else ": none")
        yield from (f"  {line}" for line in render(rows))
        more = summary.left_out[name]
        if more:
            yield f"  and {more:,} more (--top shows them)"


def _job(job: Row) -> Iterator[tuple[str, str]]:
    yield "client", word(job["client"] or "")
    for name in ("params", "labels"):
        yield name, " ".join(word(f"{key}={value}") for key, value in (job[name] or {}).items())
    yield (
        "started",
        moment(job["started"]) if job["started"] else "unknown: the log has no `job` record of it",
    )
    if job["ended"]:
        yield "ended", f"{moment(job['ended'])}, {word(job['outcome'])}"
    elif job["expires"]:
        yield "ended", f"no end is logged; its time is up at {moment(job['expires'])}"
    if job["budget_refusals"]:
        refused = count(job["budget_refusals"], "request")
        yield "budget", f"{refused} refused, the first at {moment(job['first_budget_refusal'])}"


def _headline(totals: Row) -> Iterator[str]:
    parts = [f"{totals['allowed']:,} allowed", denials(totals["denied"], totals["quiet"])]
    if totals["would_deny"]:
        parts.append(f"{totals['would_deny']:,} let through by --report-only")
    failed = f"; {totals['failed']:,} failed on the way" if totals["failed"] else ""
    head = f"{count(totals['requests'], 'request')} to {count(totals['hosts'], 'host')}"
    if totals["jobs"]:
        head += f" from {count(totals['jobs'], 'job')}"
    yield f"{click.style(head, bold=True)}: {', '.join(parts)}{failed}"
    if totals["requests"]:
        moved = f"{size(totals['bytes_sent'])} sent, {size(totals['bytes_received'])} received"
        yield f"{moment(totals['first'])} to {moment(totals['last'])}, {moved}"


def _table(cells: _Cells, *right: int) -> Callable[[list[Row]], Iterator[str]]:
    return lambda rows: aligned([cells(row) for row in rows], right)


def _denials(rows: list[Row]) -> Iterator[str]:
    for denial in rows:
        waived = denial["enforced"] is False
        parts = [click.style(word(denial["reason"]), fg="yellow" if waived else "red"), place(denial)]
        parts.append(count(denial["requests"], "request") + (", let through" if waived else ""))
        if denial["service"]:
            parts.append(f"service {word(denial['service'])}")
        clients = phrases.clients(denial)
        if clients:
            parts.append(f"from {clients}")
        yield "  ".join(parts)
        yield from (
            f"{example['requests']:>7,}  {phrases.attempt(example)}" for example in denial["examples"]
        )
        rest = phrases.unlisted(denial)
        if rest:
            yield f"{rest:>7,}  others"
        yield from (click.style(f"    {cause}", dim=True) for cause in phrases.causes(denial))
        if denial["now_allowed"]:
            yield "    The policy no longer denies these."
        elif denial["allow_with"]:
            yield "    To allow those named:" if rest else "    To allow:"
            yield from (
                click.style(f"      {line}", dim=True) for line in escaped_lines(denial["allow_with"])
            )


def _secret(row: Row) -> Sequence[str]:
    return word(row["secret"]), place(row), count(row["requests"], "request"), f"last {moment(row['last'])}"


def _finding(row: Row) -> Sequence[str]:
    key = word(row["kind"]), word(row["fingerprint"])
    return row["outcome"], *key, place(row), count(row["requests"], "request"), f"last {moment(row['last'])}"


def _new_host(row: Row) -> Sequence[str]:
    denied = "all denied" if row["denied"] == row["requests"] else f"{row['denied']:,} denied"
    return (
        moment(row["first"]),
        word(row["host"]),
        count(row["requests"], "request"),
        denied * bool(row["denied"]),
    )


def _upload(row: Row) -> Sequence[str]:
    return size(row["bytes_sent"]), moment(row["time"]), _request(row)


def _masked(row: Row) -> Sequence[str]:
    return (
        place(row),
        f"{row['masked']:,} in {count(row['responses'], 'response')}",
        f"last {moment(row['last'])}",
    )


def _approval(row: Row) -> Sequence[str]:
    return moment(row["time"]), phrases.answer(row), _request(row)


def _change(row: Row) -> Sequence[str]:
    return moment(row["time"]), word(row["outcome"]), phrases.change(row)


def _request(row: Row) -> str:
    client = "" if row["client"] in (None, "default") else f"  client={word(row['client'])}"
    return f"{word(row['method'])} {url(row)}{client}"


_SECTIONS: dict[str, tuple[str, Callable[[list[Row]], Iterator[str]]]] = {
    "secrets": ("Secrets by destination", _table(_secret, 2)),
    "denials": ("Denials", _denials),
    "findings": ("Keys found in requests", _table(_finding, 4)),
    "cost": ("Cost by model", lambda rows: cost_table("model", rows)),
    "new_hosts": ("Hosts seen for the first time", _table(_new_host, 2)),
    "uploads": ("Largest uploads", _table(_upload, 0)),
    "masked": ("Masked echoes of a secret", _table(_masked)),
    "approvals": ("Approvals", _table(_approval)),
    "policy_changes": ("Policy changes", _table(_change)),
}
