"""The `exitgate` command."""

import signal
import sys
from io import TextIOWrapper
from typing import Any

import click

from exitgate import __version__, streams
from exitgate.cli.lazy import LazyGroup
from exitgate.errors import StartError, UserError
from exitgate.terminal import escape_terminal, warn

COMMANDS = (
    "run",
    "serve",
    "addon",
    "relay",
    "env",
    "jobs",
    "ca",
    "init",
    "allow",
    "doctor",
    "check",
    "explain",
    "schema",
    "learn",
    "replay",
    "approvals",
    "audit",
    "completion",
)
_PRINT_HOSTILE_TEXT = ("allow", "learn", "replay", "jobs", "approvals", "audit")


class Commands(LazyGroup):
    def main(self, *arguments: Any, **settings: Any) -> Any:
        if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:  # Then every child's status would read 0.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        streams.open_closed_streams()
        streams.ignore_stderr_failures()
        try:
            try:
                return super().main(*arguments, **settings)
            finally:
                sys.stdout.flush()
        except OSError as error:
            streams.discard_stdout()
            if isinstance(error, BrokenPipeError):
                sys.exit(1)  # Quietly, as click does.
            warn(f"cannot write to standard output: {error.strerror}.")
            sys.exit(2)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            click.echo(f"exitgate: {error}" if isinstance(error, StartError) else str(error), err=True)
            ctx.exit(125 if isinstance(error, StartError) and ctx.invoked_subcommand == "run" else 2)
        except BrokenPipeError:
            raise  # click ends quietly.
        except OSError as error:  # Such as no temporary directory, on a read-only root.
            sys.stdout.flush()  # If that is what failed, `main` says so.
            warn(escape_terminal(str(error)))
            ctx.exit(125 if ctx.invoked_subcommand == "run" else 2)


@click.group(
    cls=Commands,
    prefix="exitgate.cli.",
    names=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="exitgate")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Let a program reach only what a policy allows, with secrets that it never sees."""
    if ctx.invoked_subcommand in _PRINT_HOSTILE_TEXT and isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
