"""`exitgate audit`: commands that read logs."""

import click

from exitgate.cli.lazy import LazyGroup

COMMANDS = ("show", "summary", "cost", "find", "verify", "heads", "sql", "report", "ui", "schema")


@click.group(cls=LazyGroup, prefix="exitgate.cli.audit.", names=COMMANDS)
def audit() -> None:
    """Review the audit log."""
