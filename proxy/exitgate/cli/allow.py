"""`exitgate allow`: adds one narrow rule to a policy. Gates that serve the policy reload it."""

import os
import re
import socket
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click

from exitgate.allow import host, request
from exitgate.allow.change import PolicyChange, locked, write_in_place
from exitgate.cli import options
from exitgate.cli.output import print_result, say
from exitgate.errors import UserError
from exitgate.policy.additions import NotAllowable
from exitgate.policy.loader.files import expand
from exitgate.review.learn.yaml_editor import block
from exitgate.sandbox.mounts.system import HOSTNAME
from exitgate.sandbox.project import project_directory, project_policy_file
from exitgate.starter.project import ensure_project_policy
from exitgate.state import AUDIT_NAME
from exitgate.terminal import escape_terminal

_REQUEST_ID = re.compile(r"[0-9a-f]{16}")
_READ_ONLY = "That allows reading only: GET, HEAD and OPTIONS. For every method, add --all."


@click.command()
@options.policy(required=False)
@click.option("--all", "everything", is_flag=True, help="Allow every request to HOST.")
@click.option("--rule", "rules", multiple=True, metavar="RULE", help="Allow only this, as in 'POST /upload'.")
@click.option("--tcp", is_flag=True, help="Allow an uninspected tunnel to HOST:PORT.")
@click.option(
    "--secret", metavar="NAME", help="Make this .env variable a secret for HOST, from the next run."
)
@click.option(
    "--dotenv",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The file that holds --secret.  [default: the project's .env]",
)
@options.client
@options.state
@options.audit
@click.argument("what", metavar="HOST|REQUEST_ID")
def allow(
    *,
    policy_file: Path | None,
    everything: bool,
    rules: Sequence[str],
    tcp: bool,
    secret: str | None,
    dotenv: Path | None,
    client: str | None,
    state_dir: Path,
    audit_file: Path | None,
    what: str,
) -> None:
    """Allow reading from a host, or one denied request.

    Without -p, it edits the project's policy. A running sandbox has the rule within two seconds.
    """
    if socket.gethostname() == HOSTNAME and "https_proxy" in os.environ:
        raise UserError("A sandbox cannot change its own policy. Run `exitgate allow` outside it.")
    if everything + bool(rules) + tcp > 1:
        raise click.UsageError("Give only one of --all, --rule and --tcp.")
    if dotenv and not secret:
        raise click.UsageError("--dotenv says where --secret is, which is missing.")
    file = expand(policy_file).absolute() if policy_file else project_policy_file()
    try:
        if _REQUEST_ID.fullmatch(what):
            if everything or rules or tcp or secret:
                raise click.UsageError(
                    "--all, --rule, --tcp and --secret go with a host, not a request's ID."
                )
            record, start = request.find_request(audit_file or state_dir / AUDIT_NAME, what)
            request.check_same_policy(start, file)
            _apply(file, partial(request.change_for_request, file, record, start))
            return
        target = host.parse_host(what, tcp=tcp)
        parsed = host.parse_rules(rules or ["all" if everything or tcp else "read"])

        def for_host() -> PolicyChange:
            change = host.change_for_host(file, target, parsed, client, for_agents=policy_file is None)
            if secret:
                host.add_secret(change, secret, (dotenv or project_directory() / ".env").absolute())
            else:
                host.check_is_new(change, target, parsed, client)
            change.notes.extend([] if everything or rules or tcp else [_READ_ONLY])
            return change

        if policy_file is None:
            ensure_project_policy()
        _apply(file, for_host)
    except request.AlreadyAllowed as answer:
        say(f"{answer} Nothing was changed.")
    except NotAllowable as answer:
        raise UserError(
            "\n".join([*map(escape_terminal, str(answer).split("\n")), "Nothing was changed."])
        ) from None


def _apply(file: Path, plan: Callable[[], PolicyChange]) -> None:
    with locked(file):
        change = plan()
        write_in_place(file, change.checked()[0])
    say(f"Added to {escape_terminal(str(file))}:")
    print_result("\n".join(map(escape_terminal, block(change.sections, 0).lstrip().split("\n"))))
    for service in change.services:
        hosts, secrets = ", ".join(map(str, service.hosts[:10])), ", ".join(service.secrets)
        say(escape_terminal(f"In {service.name}, it holds for {hosts}{secrets and f', with {secrets}'}."))
    for note in change.notes:
        say(note)
