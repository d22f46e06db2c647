"""`exitgate audit heads`: the proof that goes with a log to another machine."""

import os
from pathlib import Path

import click

from exitgate.cli import options
from exitgate.state import State


@click.command()
@click.argument("logs", nargs=-1, metavar="[LOG]...")
@options.state
def heads(logs: tuple[str, ...], state_dir: Path) -> None:
    """Print each chain's signed head, for `audit verify --heads`.

    Run it on the gate's machine before copying the log.

    It covers every log of the state directory, or those named, where - is a gate's standard output.
    """
    from exitgate.audit.exports import export_heads

    names = [log if log == "-" else os.path.realpath(log) for log in logs]
    click.echo(export_heads(State(state_dir), names))
