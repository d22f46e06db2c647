"""`exitgate run`: a command in a sandbox whose only way out is the gate."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any

import click

from exitgate.cli import options
from exitgate.cli.gate_options import gate_options, rotate_size
from exitgate.cli.job_options import job_options
from exitgate.limits import Limits
from exitgate.network.upstream_proxy import UpstreamProxy
from exitgate.policy.money import parse_cost
from exitgate.policy.sandbox import PublishedPort, is_pattern
from exitgate.sandbox.spec import GRACE_SECONDS, JobSpec, RunSpec, SandboxSpec
from exitgate.server.options import wait_seconds, warn_of_unused_store
from exitgate.terminal import escape_terminal


class _PathOrPattern(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not is_pattern(value) and not os.access(value, os.F_OK):
            self.fail(f"Path {click.format_filename(value)!r} does not exist.", param, ctx)
        return super().convert(value, param, ctx)


def _paths(flag: str, name: str, help: str) -> options.Decorator:
    kind = click.Path(exists=True, readable=False, path_type=Path)
    return options.option(flag, name, type=kind, multiple=True, metavar="PATH", help=help)


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog="Exits with COMMAND's status, or 128+N after signal N; 127 if it is not found, 126 if not "
    "executable; 125 if the sandbox cannot start or a protected file was replaced.",
)
@options.policy(required=False)
@options.agent
@options.within
@options.option("--allow", multiple=True, metavar="HOST", help="Allow every request to this host.")
@options.option(
    "--private",
    type=ip_network,
    multiple=True,
    metavar="RANGE",
    help="Non-public addresses that --allow hosts may resolve to.",
)
@options.option("--image", metavar="IMAGE", help="Use a Docker container of this image.")
@options.option(
    "--relay-image",
    metavar="IMAGE",
    help="The relay's image, with Python 3.12+.  [default: python:3.12-slim, where one is needed]",
)
@options.option("--env", multiple=True, metavar="NAME[=VALUE]", help="Pass a variable in, or set one.")
@_paths("--ro", "read", "Mount this read-only.")
@_paths("--rw", "write", "Mount this writable.")
@options.option(
    "--hide",
    type=_PathOrPattern(readable=False, path_type=Path),
    multiple=True,
    metavar="PATH",
    help="Hide this path or pattern, as in `**/*.pem`.",
)
@_paths("--redact", "redact", "Show this file with placeholders for its secrets.")
@options.option(
    "--shadow",
    type=click.Path(readable=False),
    multiple=True,
    metavar="PATH",
    help="Show a writable copy, dropped at the end.",
)
@options.option("--repo", is_flag=True, help="Mount the whole git repository.")
@options.option(
    "--publish",
    type=PublishedPort.parse,
    multiple=True,
    metavar="[HOST_PORT:]PORT",
    help="Publish this port on the host's loopback.",
)
@options.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="A home, kept between runs.  [default: empty]",
)
@options.option(
    "--grace",
    type=wait_seconds,
    default=GRACE_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="Time to clean up after SIGTERM, SIGINT or SIGHUP.",
)
@options.client
@job_options
@options.option(
    "--max-cost",
    type=parse_cost,
    metavar="DOLLARS",
    help="Deny model calls once they have cost this much.",
)
@options.report_only
@options.state
@options.audit
@rotate_size
@gate_options
@click.argument("command", nargs=-1)
def run(
    *,
    policy_file: Path | None,
    agent: str | None,
    within: Path | None,
    allow: Sequence[str],
    private: Sequence[IPv4Network | IPv6Network],
    image: str | None,
    relay_image: str | None,
    env: Sequence[str],
    read: Sequence[Path],
    write: Sequence[Path],
    hide: Sequence[Path],
    redact: Sequence[Path],
    shadow: Sequence[str],
    repo: bool,
    publish: Sequence[PublishedPort],
    home: Path | None,
    grace: float,
    client: str | None,
    params: Mapping[str, str],
    ttl: str | None,
    labels: Mapping[str, str],
    secrets: Mapping[str, str],
    max_cost: int | None,
    report_only: bool,
    state_dir: Path,
    audit_file: Path | None,
    rotate_bytes: int,
    via: UpstreamProxy | None,
    limits: Limits,
    command: Sequence[str],
) -> None:
    """Run COMMAND in a sandbox, behind the gate.

    It may write to the current directory, and reach only what -p and --allow permit. With --agent, COMMAND
    defaults to the agent's program, options after -- go to that, and -p defaults to the project's policy.
    """
    spec = RunSpec(
        sandbox=SandboxSpec(
            command,
            read=read,
            write=write,
            hide=hide,
            redact=redact,
            shadow=shadow,
            repo=repo,
            publish=publish,
            home=home,
            image=image,
            relay_image=relay_image,
            env=env,
            grace=grace,
        ),
        policy=policy_file,
        agent=agent,
        within=within,
        allow=allow,
        private=private,
        client=client,
        job=JobSpec(params, ttl, labels, secrets),
        max_cost=max_cost,
        report_only=report_only,
        state=state_dir,
        audit=audit_file,
        rotate_bytes=rotate_bytes,
        via=via,
        limits=limits,
    )
    from exitgate.sandbox.mounts.programs import drop_workdir_from_sys_path

    drop_workdir_from_sys_path()

    from exitgate.allow.summary import AllowHints
    from exitgate.review.tally import Tally
    from exitgate.sandbox.launch import launch
    from exitgate.starter.project import with_project_policy

    warn_of_unused_store("`exitgate run`")
    spec = with_project_policy(spec)
    tally, hints = Tally(), AllowHints(spec)
    result = launch(spec, observers=[tally.add, hints.add])
    with suppress(OSError):
        for line in [*tally.lines(), *hints.lines(), f"the log is {escape_terminal(str(result.audit))}"]:
            click.echo(f"exitgate: {line}", err=True)
    # The gate's thread may still be importing mitmproxy, which an orderly exit would wait for.
    os._exit(result.status)
