"""The `exitgate-agent` command. Every ending is an exit status, and a sentence unless it is success."""

import io
import math
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from exitgate_agent import workspace
from exitgate_agent.console import Console
from exitgate_agent.errors import AgentExit, ExitStatus, missing_extra
from exitgate_agent.options import DEFAULT_MODELS, AgentOptions
from exitgate_agent.signals import raising


class NumberRange(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):  # It would pass every limit.
            self.fail(f"{value} is not a number.", param, ctx)
        return number


AMOUNT, COUNT, FILE = NumberRange(0, 1e6, min_open=True), click.IntRange(1), click.Path(path_type=Path)
SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True}


@click.command(
    "exitgate-agent",
    context_settings=SETTINGS,
    epilog="Exits 1 if a file cannot be written, 2 for bad usage, 3 if the model refuses, 4 at a limit, "
    "5 if a request fails, 130 if interrupted.",
)
@click.argument("task", required=False)
@click.option(
    "--provider", type=click.Choice(["anthropic", "openai"]), help="The model's API.  [default: anthropic]"
)
@click.option("--model", metavar="ID", help=f"The model.  [default: {' or '.join(DEFAULT_MODELS.values())}]")
@click.option(
    "--shell-function", is_flag=True, help="Offer the shell as a function, for local openai servers."
)
@click.option("--resume", is_flag=True, help="Resume this directory's latest conversation.")
@click.option("--resume-from", type=FILE, metavar="FILE", help="Resume this transcript.")
@click.option("--input", "inputs", type=FILE, metavar="FILE", multiple=True, help="Copy a file to inputs/.")
@click.option("--skill", "skills", metavar="FOLDER|NAME@VERSION", multiple=True, help="Add a skill.")
@click.option("--skill-source", metavar="FOLDER|URL", help="Where NAME@VERSION skills are.")
@click.option("--confirm", metavar="PATTERN", multiple=True, help="Ask before commands matching this regex.")
@click.option(
    "--default-confirm/--no-default-confirm", default=True, help="Ask before `rm -r`, `git push` and such."
)
@click.option("--max-steps", type=COUNT, metavar="N", default=50, help="Replies for one prompt.")
@click.option(
    "--max-cost", type=AMOUNT, metavar="DOLLARS", help="The conversation's cap. One reply may overshoot."
)
@click.option("--max-time", type=AMOUNT, metavar="SECONDS", help="Time for one prompt.")
@click.option(
    "--max-tokens", type=COUNT, metavar="N", default=32_000, help="Tokens for one reply, thinking included."
)
@click.option("--prices", type=FILE, metavar="FILE", help="Replace the built-in price list.")
@click.option(
    "--compact-at",
    type=click.IntRange(0),
    metavar="TOKENS",
    default=150_000,
    help="Compact the history at this size. 0 is never.",
)
@click.option("--tool-timeout", type=AMOUNT, metavar="SECONDS", default=900, help="Time for one tool call.")
@click.option(
    "--request-timeout", type=AMOUNT, metavar="SECONDS", default=900, help="A server's longest silence."
)
@click.option("--json", "as_json", is_flag=True, help="Print events as JSON lines.")
@click.version_option(package_name="exitgate")
def main(as_json: bool, **settings: Any) -> None:
    """Have a model carry out TASK with a shell in this directory. With no TASK, chat.

    It runs the model's commands, so start it in the sandbox.

    \b
      exitgate run -p policy.yaml -- exitgate-agent "TASK"
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # It was closed, and this takes its number before a transcript can.
            setattr(sys, name, Path(os.devnull).open(mode, errors="replace"))  # noqa: SIM115
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    with raising(AgentExit("Interrupted.", ExitStatus.INTERRUPTED), signal.SIGTERM, signal.SIGHUP):
        sys.exit(int(run(AgentOptions(**settings), Console(as_json=as_json))))


def run(options: AgentOptions, console: Console) -> ExitStatus:
    agent = None
    try:
        for package in ("genai_prices", "httpx2", "openpyxl", "pydantic"):
            if not find_spec(package):
                raise missing_extra(package, options.provider or "anthropic")
        from exitgate_agent import session

        agent = session.prepare(options, console)
        status = session.work(agent, options)
    except (AgentExit, KeyboardInterrupt, OSError) as error:
        stop = _as_stop(error)
        console.emit("error", text=str(stop))
        status = stop.status
    path = agent.transcript.path if agent else None
    if agent and path and not agent.transcript.finished:
        console.note(f"The conversation is in {path}. Go on with --resume.")
    outputs = workspace.outputs() if path else {}
    console.emit("end", status=status.name.lower(), outputs=outputs, transcript=str(path) if path else None)
    return status


def _as_stop(error: BaseException) -> AgentExit:
    if isinstance(error, KeyboardInterrupt):
        return AgentExit("Interrupted.", ExitStatus.INTERRUPTED)
    return error if isinstance(error, AgentExit) else AgentExit(f"{error}.", ExitStatus.FAILED)
