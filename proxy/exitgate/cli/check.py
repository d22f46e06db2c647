"""`exitgate check`: validates policies, runs their tests and warns of risks. It reads no secret."""

import time
from pathlib import Path

import click

from exitgate.cli import options
from exitgate.explain.policy_tests import failures
from exitgate.policy.agent import find_profile
from exitgate.policy.lint.warnings import warnings
from exitgate.policy.loader import PolicyError, ceiling_loader, load_policy, under
from exitgate.terminal import count, escape_terminal


@click.command(epilog="Exits 1 if a test fails, 2 if a policy is invalid.")
@click.argument("files", nargs=-1, metavar="FILE...", type=click.Path(readable=False, path_type=Path))
@options.agent
@options.within
@options.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
def check(files: tuple[Path, ...], agent: str | None, within: Path | None, strict: bool) -> None:
    """Validate policies, run their tests and warn of risks.

    With --agent, FILE defaults to the project's policy.
    """
    if not files and not agent:
        raise click.UsageError("Missing argument 'FILE...'.")
    profile = find_profile(agent) if agent else None
    if files:
        raise SystemExit(max(_check(file, profile, within, strict) for file in files))
    from exitgate.sandbox.project import existing_project_policy

    raise SystemExit(_check(existing_project_policy(), profile, within, strict))


def _check(file: Path | None, profile: Path | None, within: Path | None, strict: bool) -> int:
    try:
        policy = under(
            load_policy(file, profile=profile, role="team" if within else "alone"), ceiling_loader(within)
        )
    except PolicyError as error:
        click.echo(str(error), err=True)
        return 2
    if policy.flaws:
        click.echo("\n".join(policy.flaws), err=True)
        return 2
    now = time.time()
    failed, warned = list(failures(policy, now)), warnings(policy, now)
    for finding in (*warned, *failed):
        click.echo(str(finding))
    status = int(bool(failed or (strict and any(each.fails_strict for each in warned))))
    total = len(policy.tests)
    tests = f"{total - len(failed):,} of {count(total, 'test')} passed" if total else "no tests"
    parts = [count(len(policy.services), "service"), tests, count(len(warned), "warning")]
    with_jobs = sum(client.jobs is not None for client in policy.clients.values())
    if with_jobs:
        parts.insert(1, f"{count(with_jobs, 'client')} with jobs")
    click.echo(f"{escape_terminal(str(file or profile))}: {'failed' if status else 'ok'}: {', '.join(parts)}")
    return status
