"""`exitgate init`: a starter policy, with the hosts that the user's own tools are set to use."""

import os
import shlex
from pathlib import Path

import click

from exitgate.cli.output import STDOUT, save, say
from exitgate.errors import UserError
from exitgate.starter.env_file import ENV_FILE, secret_names
from exitgate.starter.survey import survey
from exitgate.starter.template import hosts, starter_policy
from exitgate.terminal import escape_terminal

_DEFAULT = Path("policy.yaml")


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path),
    default=_DEFAULT,
    show_default=True,
    metavar="FILE",
    help="Where to write; - is standard output.",
)
@click.option("--force", is_flag=True, help="Replace an existing file.")
@click.option("--ask-index", is_flag=True, help="Ask each Python index which hosts serve its files.")
def init(output: Path, force: bool, ask_index: bool) -> None:
    """Write a starter policy.

    Its hosts come from your pip, npm, apt and git settings.
    """
    name = escape_terminal(shlex.quote(str(_DEFAULT if output == STDOUT else output)))
    if output != STDOUT and os.path.lexists(output) and not force:
        raise UserError(f"{name} is already there. Name another file with -o, or replace it with --force.")
    found, secrets = survey(ask_index=ask_index), secret_names()
    directory = Path() if output == STDOUT else output.parent
    policy = starter_policy(found, os.path.relpath(ENV_FILE, directory.resolve()), secrets)
    if output == STDOUT:
        click.echo(policy, nl=False)
    else:
        save(output, policy)
        say(f"Wrote {name}.")
    for tool, places in {"pip": found.pip, "npm": found.npm, "apt": found.apt, "git": found.git}.items():
        say(f"  {tool}: {', '.join(map(str, hosts(places))) or 'no host found'}")
    if secrets:
        say(f"  {ENV_FILE}: {', '.join(secrets)} (in comments; the sandbox can read them until you add them)")
    say(
        "\nNext, run a job that you trust, and learn what else it needs:\n"
        f"  exitgate run -p {name} --report-only --audit learn.jsonl -- COMMAND\n"
        f"  exitgate learn -p {name} -o {name} learn.jsonl"
    )
