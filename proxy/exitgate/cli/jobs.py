"""`exitgate jobs`: starting, listing and revoking the jobs of a state directory."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from exitgate.cli import options
from exitgate.cli.env import ca_option, proxy_option
from exitgate.cli.job_options import job_options
from exitgate.cli.output import print_result, say
from exitgate.policy.money import DOLLAR, spell_cost
from exitgate.terminal import escape_terminal, warn

if TYPE_CHECKING:
    from exitgate.job_api import Jobs, JobStatus

_id = click.argument("job_id", metavar="ID")
_EXIT = "Exits 1 if there is none."


@click.group()
def jobs() -> None:
    """Manage jobs, for every gate of --state or --store."""


@jobs.command()
@options.policy()
@options.option("--client", required=True, metavar="NAME", help="A client with `jobs`.")
@job_options
@proxy_option
@ca_option
@options.state
@options.store
def start(policy_file: Path, state_dir: Path, **given: Any) -> None:
    """Start a job, and print its id, expiry and variables as JSON."""
    store = {name: given.pop(name) for name in ("store", "store_password_file", "store_ca")}
    job = _jobs(policy_file, state_dir, store).start(**given)
    click.echo(json.dumps({"id": job.id, "expires": job.expires, "env": job.env}))


@jobs.command("list")
@options.policy(required=False)
@options.as_json
@options.state
@options.store
def list_jobs(policy_file: Path | None, as_json: bool, state_dir: Path, **store: Any) -> None:
    """List live jobs, oldest first. With -p, also their budgets."""
    _warn_if_broken(policy_file)
    live = _jobs(policy_file, state_dir, store).list()
    for job in live:
        _print(job, as_json)
    if not live:
        say(f"No job lives in {_where(state_dir, store)}.")


@jobs.command(epilog=_EXIT)
@_id
@options.policy(required=False)
@options.as_json
@options.state
@options.store
def show(job_id: str, policy_file: Path | None, as_json: bool, state_dir: Path, **store: Any) -> None:
    """Print one live job."""
    _warn_if_broken(policy_file)
    _print(
        _jobs(policy_file, state_dir, store).get(job_id) or _no_such_job(_where(state_dir, store)), as_json
    )


@jobs.command(epilog=_EXIT)
@_id
@options.policy(required=False)
@options.state
@options.store
def revoke(job_id: str, policy_file: Path | None, state_dir: Path, **store: Any) -> None:
    """End a job and its requests. -p is ignored."""
    if not _jobs(policy_file, state_dir, store).revoke(job_id):
        _no_such_job(_where(state_dir, store))
    say(f"Revoked the job {job_id}.")


def _jobs(policy_file: Path | None, state_dir: Path, store: dict[str, Any]) -> "Jobs":
    from exitgate.job_api import Jobs  # `exitgate --help` has no use for the store.

    return Jobs(policy_file, state=state_dir, **store)


def _warn_if_broken(policy_file: Path | None) -> None:
    from exitgate.policy.loader import PolicyError, load_policy

    try:
        if policy_file:
            load_policy(policy_file)
    except PolicyError as error:
        warn(f"budgets are left out, since the policy does not load: {str(error).splitlines()[0]}")


def _where(state_dir: Path, store: dict[str, Any]) -> str:
    return "the store" if store["store"] else escape_terminal(str(state_dir))


def _no_such_job(where: str) -> NoReturn:
    """What was given is not quoted, since it may be a token."""
    say(f"No job with that id lives in {where}. See `exitgate jobs list`.")
    raise click.exceptions.Exit(1)


def _amount(unit: str, amount: float) -> str:
    return spell_cost(round(amount * DOLLAR)) if unit == "cost" else str(amount)


def _print(job: "JobStatus", as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({name: value for name, value in asdict(job).items() if value is not None}))
        return
    parts = [job.id, job.client, f"until {job.expires[:19]}Z"]
    parts += [f"{name}={value}" for name, value in job.params.items()]
    parts += [f"[{name}={value}]" for name, value in job.labels.items()]
    parts += [
        f"{unit} {_amount(unit, line['spent'])}/{_amount(unit, line['limit'])}"
        for unit, line in (job.budget or {}).items()
    ]
    print_result(escape_terminal("  ".join(parts)))
