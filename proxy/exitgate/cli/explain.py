"""`exitgate explain`: what the gate would do with one request. It reads no secret and sends nothing."""

import json
from pathlib import Path

import click

from exitgate import api
from exitgate.cli import options
from exitgate.cli.job_options import PAIRS
from exitgate.errors import UserError


@click.command()
@options.policy(required=False)
@options.agent
@options.within
@options.client
@click.option("--param", "params", **PAIRS, help="A param of the client's job. Repeatable.")
@options.state
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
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

    A WebSocket is GET wss://HOST/PATH, and a raw tunnel is CONNECT HOST:PORT. What a body holds is asked
    about as a rule names it: git-push https://HOST/acme/app main. Exits 0 if the request is allowed,
    and 1 if it is denied or needs approval. In the URL, {NAME} stands for a secret's placeholder.
    """
    policy = api.load_policy(policy_file, agent=agent, within=within)
    try:
        explanation = policy.explain(method, url, *names, client=client, params=params, state=state_dir)
    except UserError as error:
        raise click.UsageError(str(error)) from None
    click.echo(json.dumps(explanation.details) if as_json else explanation)
    raise SystemExit(int(explanation.verdict != "allow"))
