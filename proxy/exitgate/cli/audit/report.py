"""`exitgate audit report`: one HTML page that stands alone."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click

from exitgate.cli import output
from exitgate.cli.audit import shared, signals
from exitgate.cli.audit.shared import LogSelection, reader_of, reading, say
from exitgate.policy.loader import load_policy
from exitgate.review.query.database import LogDatabase
from exitgate.review.query.filters import RequestFilter
from exitgate.review.query.gates import gate_status
from exitgate.review.web import page
from exitgate.review.web.integrity import IntegrityStatus
from exitgate.terminal import escape_terminal


@click.command()
@click.option(
    "-o",
    "--output",
    "file",
    required=True,
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    metavar="FILE",
    help="Where to write; - is standard output.",
)
@shared.filters
@click.option(
    "--rows",
    type=click.IntRange(1, page.MOST_REPORT_ROWS),
    default=1000,
    show_default=True,
    metavar="N",
    help="Requests to list, up to 100,000. Totals count all.",
)
@click.option(
    "--top",
    type=click.IntRange(1, 10**9),
    default=100,
    show_default=True,
    metavar="N",
    help="How many rows each other list has. Secrets are always listed in full.",
)
@shared.policy
@shared.keys
@shared.retired
@shared.source
def report(
    source: LogSelection,
    wanted: RequestFilter,
    file: Path,
    rows: int,
    top: int,
    policy_file: Path | None,
    key_files: tuple[Path, ...],
    retired: str | None,
) -> None:
    """Write a self-contained HTML report."""
    policy = load_policy(policy_file) if policy_file else None
    reader = reader_of(source.logs(), wanted)
    if file != output.STDOUT and os.path.realpath(file) in map(os.path.realpath, reader.logs.files()):
        raise click.UsageError(
            f"-o {escape_terminal(str(file))} would overwrite the log. Name the page's own file."
        )
    verifier = shared.verifier(source, key_files, retired)
    with signals.abort_on_signal(verifier.close), closing(verifier), closing(LogDatabase(reader)) as database:
        with reading(reader):
            database.refresh()
        wanted = replace(wanted, jobs=database.resolve(wanted.jobs))
        if reader.logs.can_be_read_again():
            integrity = verifier.check(say)
        else:
            integrity = IntegrityStatus(
                "unchecked", why="The log came through a pipe, which can be read only once."
            )
        gates = gate_status(database, source.state)
        html = page.report(database, wanted, policy, integrity, gates, rows=rows, top=top)
    if integrity.state == "broken":
        say("The log is not intact. The page says why, and so does `exitgate audit verify`.")
    if file == output.STDOUT:
        click.echo(html.encode())
    else:
        output.save(file, html)
        say(f"Wrote {escape_terminal(str(file))}.")
