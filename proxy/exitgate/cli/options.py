"""Options that several commands share. Those made with `option` have an `EXITGATE_*` variable."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from exitgate.state import default_directory

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def option(*names: str, **settings: Any) -> Decorator:
    """`click.option`, with the variable that goes with its long name."""
    flag = next(name for name in names if name.startswith("--"))
    variable = "EXITGATE_" + flag[2:].upper().replace("-", "_")
    return click.option(*names, envvar=variable, show_envvar=True, **settings)


def policy(*, required: bool = True) -> Decorator:
    # No default: a sandbox could plant a file of that name.
    return option(
        "-p",
        "--policy",
        "policy_file",
        type=click.Path(path_type=Path),
        metavar="FILE",
        required=required,
        help="The policy file.",
    )


within = option(
    "--within",
    type=click.Path(readable=False, path_type=Path),
    metavar="FILE",
    help="A ceiling: a second policy. The stricter verdict stands.",
)
state = option(
    "--state",
    "state_dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_directory,
    metavar="DIR",
    help="The state directory, which follows XDG_STATE_HOME.  [default: ~/.local/state/exitgate]",
)
audit = option(
    "--audit",
    "audit_file",
    type=click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path),
    metavar="FILE",
    help="The audit log. For `serve`, - is standard output.  [default: audit.jsonl in --state]",
)
report_only = option(
    "--report-only",
    is_flag=True,
    help="Let through and log what no rule allows. `deny` rules and other checks still hold.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
agent = click.option("--agent", metavar="NAME", help="Add a coding agent's profile, by name or path.")
client = option("--client", metavar="NAME", help="Act as this client of the policy.")
logs = click.argument(
    "logs", nargs=-1, required=True, metavar="LOG...", type=click.Path(readable=False, path_type=Path)
)


def store(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `store`, `store_password_file` and `store_ca`."""
    file = click.Path(readable=False, path_type=Path)
    decorators = [
        option(
            "--store",
            metavar="URL",
            help="The replicas' Valkey or Redis: `redis[s]://[USER@]HOST[:6379][/DATABASE]`.",
        ),
        option(
            "--store-password-file", type=file, metavar="FILE", help="Its password, read for each connection."
        ),
        option("--store-ca", type=file, metavar="FILE", help="More CAs to trust for it."),
    ]
    for decorate in reversed(decorators):
        command = decorate(command)
    return command
