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
    help="A ceiling: a second policy that judges every request too. The stricter verdict stands.",
)
state = option(
    "--state",
    "state_dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_directory,
    metavar="DIR",
    help="Where the CA and the placeholder key are kept.  [default: ~/.local/state/exitgate]",
)
audit = option(
    "--audit",
    "audit_file",
    type=click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path),
    metavar="FILE",
    help="The audit log.  [default: audit.jsonl in the state directory]",
)
report_only = option(
    "--report-only",
    is_flag=True,
    help="Let through, and log, what no rule allows. Deny rules and all other checks still hold.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
agent = click.option(
    "--agent", metavar="NAME", help="Add this coding agent's profile to the policy: a name, or a file's path."
)
client = option("--client", metavar="NAME", help="Act as this one of the policy's clients.")
logs = click.argument(
    "logs", nargs=-1, required=True, metavar="LOG...", type=click.Path(readable=False, path_type=Path)
)


def store(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `store`, `store_password_file` and `store_ca`."""
    file = click.Path(readable=False, path_type=Path)
    decorators = [
        option(
            "--store", metavar="URL", help="The Valkey or Redis server that replicas share, as redis://HOST."
        ),
        option("--store-password-file", type=file, metavar="FILE", help="The password of --store."),
        option("--store-ca", type=file, metavar="FILE", help="More certificates to trust for rediss://."),
    ]
    for decorate in reversed(decorators):
        command = decorate(command)
    return command
