"""`exitgate approvals`: answering the requests that an `ask` rule holds."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from exitgate.approvals import view
from exitgate.approvals.client import AnswerOutcome, ApprovalClient
from exitgate.approvals.queue import Answer, HeldRequest, user_name
from exitgate.approvals.view import parse_duration, spell_duration
from exitgate.cli import options
from exitgate.cli.output import print_result, say
from exitgate.terminal import escape_terminal

if TYPE_CHECKING:
    from exitgate.jobs.shared_approvals import AnswererStore

_id = click.argument("request_id", metavar="ID")


@click.group()
def approvals() -> None:
    """Answer the requests that wait for a person, at any gate of the state directory or of --store."""


@approvals.command("list")
@options.as_json
@options.state
@options.store
def list_waiting(as_json: bool, state_dir: Path, **store: Any) -> None:
    """Print what is waiting, the oldest first."""
    replicas = _replicas(state_dir, store)
    if replicas:
        waiting, silent, where = replicas.waiting(say), 0, "the store"
    else:
        survey = ApprovalClient(state_dir, say).survey()
        waiting, silent, where = survey.waiting, survey.silent, escape_terminal(str(state_dir))
    for held in waiting:
        _print(held, as_json, brief=True)
    if not waiting:
        say(f"Nothing is waiting at {'any other' if silent else 'a'} gate of {where}.")


@approvals.command()
@_id
@options.as_json
@options.state
@options.store
def show(request_id: str, as_json: bool, state_dir: Path, **store: Any) -> None:
    """Print one request at length, with its headers."""
    _print(_find(state_dir, _replicas(state_dir, store), request_id), as_json, brief=False)


@approvals.command()
@_id
@click.option(
    "--for",
    "seconds",
    type=parse_duration,
    metavar="TIME",
    help="Also let the same method, URL and secrets through for this long, with any body: 90s, 10m, 2h.",
)
@options.state
@options.store
def approve(request_id: str, seconds: float | None, state_dir: Path, **store: Any) -> None:
    """Send a request on."""
    held = _answer(state_dir, store, request_id, approve=True, seconds=seconds)
    say(f"Approved {f'for {spell_duration(seconds)}' if seconds else 'once'}: {view.headline(held)}")


@approvals.command()
@_id
@options.state
@options.store
def deny(request_id: str, state_dir: Path, **store: Any) -> None:
    """Refuse a request."""
    say(f"Denied: {view.headline(_answer(state_dir, store, request_id, approve=False))}")


def _answer(
    state_dir: Path, store: dict[str, Any], request_id: str, *, approve: bool, seconds: float | None = None
) -> HeldRequest:
    replicas = _replicas(state_dir, store)
    held = _find(state_dir, replicas, request_id)
    if replicas:
        counted = replicas.settle(held.id, Answer(approve, user_name(), "cli", seconds))
        return held if counted else _fail(AnswerOutcome.NOT_WAITING, request_id)
    outcome = ApprovalClient(state_dir, say).answer(held.id, approve=approve, seconds=seconds)
    return held if outcome else _fail(outcome, request_id)


def _find(state_dir: Path, replicas: "AnswererStore | None", request_id: str) -> HeldRequest:
    if replicas:
        return replicas.find(request_id) or _fail(AnswerOutcome.NOT_WAITING, request_id)
    found = ApprovalClient(state_dir, say).find(request_id)
    return found if isinstance(found, HeldRequest) else _fail(found, request_id)


def _replicas(state_dir: Path, store: dict[str, Any]) -> "AnswererStore | None":
    """None without --store."""
    if not any(store.values()):
        return None
    from exitgate.jobs.shared_approvals import AnswererStore
    from exitgate.jobs.store.opening import open_shared_store
    from exitgate.network.store_address import parse_store
    from exitgate.state import State

    address = parse_store(store["store"], store["store_password_file"], store["store_ca"])
    assert address
    shared = open_shared_store(address)
    click.get_current_context().call_on_close(shared.close)
    shared.check_key(State(state_dir))
    return AnswererStore(shared, State.open(state_dir).placeholder_key())


def _fail(outcome: AnswerOutcome, request_id: str) -> NoReturn:
    advice = "Check --state." if outcome is AnswerOutcome.NO_GATE else "See `exitgate approvals list`."
    say(f"{view.unanswered(outcome, request_id)} {advice}")
    raise click.exceptions.Exit(1)


def _print(held: HeldRequest, as_json: bool, *, brief: bool) -> None:
    if as_json:
        click.echo(json.dumps(asdict(held)))
        return
    columns = shutil.get_terminal_size((200, 24)).columns
    space = view.ScreenSpace(columns, body_lines=8, field_lines=4) if brief else view.ScreenSpace(columns)
    title = f"{held.id}  is denied in {view.seconds_left(held)} s unless it is approved"
    print_result("\n".join([title, *view.describe(held, space, headers=not brief), ""]))
