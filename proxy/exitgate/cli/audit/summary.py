"""`exitgate audit summary`: where the secrets went, what was denied, and what else deserves a look."""

import json
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click

from exitgate.audit.records import timestamp
from exitgate.cli import options, output
from exitgate.cli.audit import shared, signals
from exitgate.cli.audit.shared import LogSelection, reader_of, reading
from exitgate.policy.loader import load_policy
from exitgate.review.query.database import LogDatabase
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.summary import UNNEEDED, summarise
from exitgate.review.text.summary import summary_lines


@click.command()
@shared.filters
@shared.top
@shared.policy
@options.as_json
@shared.source
def summary(
    source: LogSelection, wanted: RequestFilter, top: int, policy_file: Path | None, as_json: bool
) -> None:
    """Say which secrets went where, and what was denied.

    It also lists new hosts, the largest uploads, masked echoes, approvals and policy changes. The lines that
    would allow a denied request are given where the log tells what is safe, and with -p for the other
    denials too. With --job, it begins with what the job was and how it ended.
    """
    policy = load_policy(policy_file) if policy_file else None
    reader = reader_of(source.logs(), wanted)
    with signals.abort_on_signal(), reading(reader), closing(LogDatabase(reader, UNNEEDED)) as database:
        database.refresh()
        wanted = replace(wanted, jobs=database.resolve(wanted.jobs))
        found = summarise(database, wanted, top, policy)
    if as_json:
        bounds = {"since": wanted.since, "until": wanted.until}
        period = {name: time and timestamp(time) for name, time in bounds.items()}
        click.echo(json.dumps(period | found.as_object()))
    else:
        output.print_result(
            "\n".join(summary_lines(found)), color=False if os.environ.get("NO_COLOR") else None
        )
