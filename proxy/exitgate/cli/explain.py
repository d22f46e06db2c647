"""`exitgate explain`: what the gate would do with one request. It reads no secret and sends nothing."""

import json
from pathlib import Path

import click

from exitgate import api
from exitgate.cli import options
from exitgate.cli.job_options import PAIRS
from exitgate.errors import UserError


@click.command(epilog="Exits 1 for deny or ask.")
@options.policy(required=False)
@options.agent
@options.within
@options.client
@click.option("--param", "params", **PAIRS, help="A param of the client's job.")
@options.state
@options.as_json
@click.argument("method")
@click.argument("url")
@click.argument("names", nargs=-1)
def explain(
    policy_file: Path | None,
    agent: str | None,
    within: Path | None,
    client: str | None,
    params: dict[str, str],
    state_dir: Path,
    as_json: bool,
    method: str,
    url: str,
    names: tuple[str, ...],
) -> None:
    """Show the verdict on a request, and the rules behind it.

    In URL, {NAME} is a secret's placeholder. Other forms: `GET wss://HOST/PATH`, `CONNECT HOST:PORT`,
    `git-push URL BRANCH`.
    """
    policy = api.load_policy(policy_file, agent=agent, within=within)
    try:
        explanation = policy.explain(method, url, *names, client=client, params=params, state=state_dir)
    except UserError as error:
        raise click.UsageError(str(error)) from None
    click.echo(json.dumps(explanation.details) if as_json else explanation)
    raise SystemExit(int(explanation.verdict != "allow"))
