"""`exitgate audit schema`: the JSON Schema of a record."""

import json

import click

from exitgate.audit.schema import json_schema


@click.command()
def schema() -> None:
    """Print an audit record's JSON Schema."""
    click.echo(json.dumps(json_schema(), indent=2))
