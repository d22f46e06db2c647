"""`exitgate ca`: rotating the gate's certificate authority."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from exitgate.cli import options
from exitgate.errors import UserError
from exitgate.state import State
from exitgate.terminal import escape_terminal

if TYPE_CHECKING:
    from exitgate.network.ca_files import CaFiles

_NEXT = {
    "single": "No rotation is under way. `exitgate ca prepare` begins one.",
    "prepared": (
        "Next: give ca.pem and ca.key to every replica, and ca.pem to every client. Restart, or wait out,\n"
        "the clients and jobs that loaded ca.pem before the next CA was made. Then run `exitgate ca switch`."
    ),
    "switched": (
        "Next: once every replica has these ca.pem and ca.key, run `exitgate ca finish`.\n"
        "If clients fail, `exitgate ca switch --back` signs with the old CA again."
    ),
}


@click.group()
def ca() -> None:
    """Rotate the gate's CA.

    Running gates follow each step within two seconds.
    """


@ca.command()
@options.as_json
@options.state
def status(as_json: bool, state_dir: Path) -> None:
    """Show the CAs, and the next step."""
    _show(_open(state_dir), as_json=as_json)


@ca.command()
@options.state
def prepare(state_dir: Path) -> None:
    """Step 1: add the next CA to ca.pem. The old one still signs."""
    from exitgate.network import rotation

    state = _open(state_dir)
    rotation.prepare(state)
    _show(state)


@ca.command()
@click.option("--back", is_flag=True, help="Sign with the old CA again.")
@options.state
def switch(back: bool, state_dir: Path) -> None:
    """Step 2: sign with the new CA. Clients must trust it by now."""
    from exitgate.network import rotation

    state = _open(state_dir)
    rotation.switch(state, back=back)
    _show(state)


@ca.command()
@options.state
def finish(state_dir: Path) -> None:
    """Step 3: drop the old CA and its key."""
    from exitgate.network import rotation

    state = _open(state_dir)
    rotation.finish(state)
    _show(state)


@ca.command()
@options.state
def replace(state_dir: Path) -> None:
    """Replace a leaked, expired or damaged CA at once.

    Clients fail until they load the new ca.pem.
    """
    from exitgate.network import rotation

    state = _open(state_dir)
    rotation.replace(state)
    _show(state)
    click.echo("Give ca.pem and ca.key to every replica. Give ca.pem to every client, and restart it.")


def _open(directory: Path) -> State:
    """A mistyped path must not get a new CA, and pass for the one that was meant."""
    if not any(os.path.lexists(directory / name) for name in ("ca.pem", "ca.key")):
        raise UserError(
            f"There is no CA in {escape_terminal(str(directory))}. Name the gate's directory with --state."
        )
    return State.open(directory)


def _show(state: State, *, as_json: bool = False) -> None:
    from exitgate.network.ca_files import read_ca_files
    from exitgate.network.rotation import stage_of

    with state.locked():
        files = read_ca_files(state)
    stage, rows = stage_of(files), _describe(files)
    advice = _NEXT[stage]
    if stage == "single" and len(files.keys) > 1:
        advice = "A step was cut short, and left a spare key in ca.key. Run that step again."
    if files.signer.certificate.not_valid_after_utc <= datetime.now(UTC):
        advice = "The signing CA has expired. Run `exitgate ca replace`."
    if as_json:
        click.echo(json.dumps({"stage": stage, "cas": rows, "next": advice.replace("\n", " ")}))
        return
    for row in rows:
        click.echo(escape_terminal("{role:8} {name}, made {made}, valid until {expires}".format_map(row)))
    click.echo(advice)


def _describe(files: "CaFiles") -> list[dict[str, str]]:
    from cryptography.hazmat.primitives.hashes import SHA256

    from exitgate.network.rotation import made_at

    return [
        {
            "role": "signing" if each is files.signer else "next" if each is files.newest else "old",
            "name": each.certificate.subject.rfc4514_string(),
            "made": f"{made_at(each):%Y-%m-%dT%H:%M:%SZ}",
            "expires": f"{each.certificate.not_valid_after_utc:%Y-%m-%dT%H:%M:%SZ}",
            "sha256": each.certificate.fingerprint(SHA256()).hex(),
        }
        for each in files.cas
    ]
