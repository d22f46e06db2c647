"""`exitgate replay`: what a policy would change. It reads no secret and uses no network."""

import json
from pathlib import Path

import click

from exitgate.audit.reader import LogReader
from exitgate.audit.requests import exchanges
from exitgate.cli import options
from exitgate.cli.job_filters import job_filters
from exitgate.cli.output import print_result, say
from exitgate.errors import UserError
from exitgate.policy.loader import ceiling_loader, load_policy, under
from exitgate.policy.wording import nearest, quote
from exitgate.review.query.jobs import JobFilter, JobRecords
from exitgate.review.reconstruct import with_params
from exitgate.review.replay import ReplayReport, judge
from exitgate.terminal import count


@click.command(epilog="Exits 1 if any would change.")
@options.logs
@options.policy()
@options.within
@click.option("--client", metavar="NAME", help="The client for requests logged with none.")
@job_filters
@options.as_json
def replay(
    logs: tuple[Path, ...],
    policy_file: Path,
    within: Path | None,
    client: str | None,
    jobs: JobFilter,
    as_json: bool,
) -> None:
    """Show which logged verdicts a policy would change."""
    policy = under(load_policy(policy_file, role="team" if within else "alone"), ceiling_loader(within))
    if client is not None and client not in policy.clients:
        raise UserError(f"The policy has no client {quote(client)}{nearest(client, policy.clients) or '.'}")
    reader, report = LogReader(logs, say), ReplayReport()
    for exchange in exchanges(with_params(JobRecords(reader, jobs))):
        if exchange.request:
            report.add(judge(policy, exchange, client), exchange.request)
    if reader.bad_lines:
        say(f"{count(reader.bad_lines, 'line')} could not be read.")
    if not report.requests:
        such = " of such a job" if jobs else ""
        say(f"The log holds no requests{such}, so it shows nothing about this policy.")
        if reader.bad_lines:
            raise SystemExit(2)
    for line in map(json.dumps, report.objects()) if as_json else report.lines():
        print_result(line)
    raise SystemExit(1 if report.changes else 0)
