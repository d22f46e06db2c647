"""`exitgate audit`: commands that read logs. A subcommand's module is imported only when it is asked for."""

from importlib import import_module

import click

COMMANDS = ("show", "summary", "verify", "sql", "report", "ui", "schema")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"exitgate.cli.audit_{cmd_name}"), cmd_name)
        return command


@click.group(cls=Commands)
def audit() -> None:
    """Review the audit log."""
