"""`exitgate env`: the variables for a container that is started elsewhere. It reads no secret."""

import json
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

import click

from exitgate.api import TOKEN_VARIABLE, check_plain_client, client_variables, load_policy
from exitgate.cli import options
from exitgate.cli.output import save
from exitgate.errors import UserError
from exitgate.network.listen import parse_proxy_url
from exitgate.network.trust import ensure_ca
from exitgate.sandbox.environment import DEFAULT_PROXY
from exitgate.state import State


def _sh(variables: Mapping[str, str]) -> str:
    expansion = '"${EXITGATE_TOKEN:?set it to the token of this client}"'
    quoted = {
        name: expansion.join(map(shlex.quote, value.split(TOKEN_VARIABLE)))
        for name, value in variables.items()
    }
    return "\n".join(f"export {name}={value}" for name, value in quoted.items())


def _dotenv(variables: Mapping[str, str]) -> str:
    """As `docker run --env-file` reads it: the rest of the line is the value, and quotes would be kept."""
    for name, value in variables.items():
        if "\n" in value or "\r" in value:
            raise UserError(f"{name} would hold a line break, which dotenv cannot carry. Use sh or json.")
    return "\n".join(f"{name}={value}" for name, value in variables.items())


_FORMATS: dict[str, Callable[[Mapping[str, str]], str]] = {"sh": _sh, "dotenv": _dotenv, "json": json.dumps}


proxy_option = options.option(
    "--proxy",
    default=DEFAULT_PROXY,
    show_default=True,
    type=parse_proxy_url,
    metavar="URL",
    help="Where the program finds the gate.",
)
ca_option = options.option(
    "--ca",
    metavar="PATH",
    help="Where the program finds the CA certificate.  [default: ca.pem in --into or --state]",
)


@click.command()
@options.policy()
@options.option(
    "--format",
    "style",
    type=click.Choice(list(_FORMATS)),
    default="sh",
    show_default=True,
    help="dotenv is unquoted, for `docker run --env-file`.",
)
@proxy_option
@ca_option
@options.option(
    "--into",
    type=click.Path(file_okay=False, exists=True, path_type=Path),
    metavar="DIR",
    help="Write DIR/env.FORMAT and DIR/ca.pem instead of printing.",
)
@options.client
@options.state
def env(
    *,
    policy_file: Path,
    style: str,
    proxy: str,
    ca: str | None,
    into: Path | None,
    client: str | None,
    state_dir: Path,
) -> None:
    """Print the variables that a client of `serve` needs.

    Use the gate's --state, from which placeholders derive.
    """
    policy = load_policy(policy_file).model
    check_plain_client(policy, client)
    state = State.open(state_dir)
    if into:
        save(into / "ca.pem", ensure_ca(state).decode())
        ca = ca or str(into.absolute() / "ca.pem")
    if ca is None:
        ensure_ca(state)
        ca = str(state.ca_path.absolute())
    if client and "@" not in proxy and style != "sh":
        # The token is a secret, so it is left for the shell, or whatever renders the file, to fill in.
        click.echo(f"exitgate: put the token of {client} in place of {TOKEN_VARIABLE}.", err=True)
    variables = client_variables(policy, state.placeholder_key(), proxy, ca, client)
    text = _FORMATS[style](variables)
    if into:
        save(into / f"env.{style}", text + "\n")
    else:
        click.echo(text)
