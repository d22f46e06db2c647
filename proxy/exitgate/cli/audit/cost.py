"""`exitgate audit cost`: what the model calls cost."""

import json
from contextlib import closing
from dataclasses import replace

import click

from exitgate.cli import options
from exitgate.cli.audit import shared, signals
from exitgate.cli.audit.shared import LogSelection, reader_of, reading, say
from exitgate.review.query.cost import GROUPS, costs
from exitgate.review.query.database import LogDatabase
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.summary import UNNEEDED
from exitgate.review.text.cost import cost_table


@click.command()
@click.option(
    "--by",
    type=click.Choice(list(GROUPS), case_sensitive=False),
    default="model",
    show_default=True,
    help="What each row is for. Days are in UTC.",
)
@shared.filters
@options.as_json
@shared.source
def cost(source: LogSelection, by: str, wanted: RequestFilter, as_json: bool) -> None:
    """Add up what the model calls cost, in US dollars.

    It counts the requests under `model` rules, at the prices that the gate had then. Each row says how
    many calls were estimated, had no price, or have no end in the log. The last two add nothing to its cost.
    """
    reader = reader_of(source.logs(), wanted)
    with signals.abort_on_signal(), reading(reader), closing(LogDatabase(reader, UNNEEDED)) as database:
        database.refresh()
        wanted = replace(wanted, jobs=database.resolve(wanted.jobs))
        rows = costs(database, wanted, by)
    if rows:
        lines = map(json.dumps, rows) if as_json else cost_table(by, rows, with_total=len(rows) > 1)
        click.echo("\n".join(lines))
    elif reader.logs.files():
        nothing = f"No model call matches: {wanted.describe()}." if wanted else "The log has no model calls."
        say(f"{nothing} Only requests under a `model` rule are counted.")
