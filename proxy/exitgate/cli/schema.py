"""`exitgate schema`: the policy's JSON Schema."""

import json

import click

from exitgate.policy.loader.schema import json_schema


@click.command()
def schema() -> None:
    """Print the policy's JSON Schema."""
    click.echo(json.dumps(json_schema(), indent=2))
