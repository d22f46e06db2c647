"""The options that describe a job, for `jobs start` and `run`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import click

from exitgate.cli.options import option


def _pairs(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise click.BadParameter("write it as NAME=VALUE.")
        if name in pairs:
            raise click.BadParameter(f"{name!r} is given twice.")
        pairs[name] = value
    return pairs


PAIRS: dict[str, Any] = {"multiple": True, "callback": _pairs, "metavar": "NAME=VALUE"}


def _secrets(context: click.Context, parameter: click.Parameter, names: Sequence[str]) -> dict[str, str]:
    """A "name" may be a value, given by mistake. So only a check against the policy quotes one."""
    if any("=" in name for name in names):
        raise click.BadParameter("give only the name, and put the value in the variable of that name.")
    return {name: os.environ.get(name, "") for name in names}


def job_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `params`, `ttl`, `labels` and `secrets`."""
    decorators = [
        option("--param", "params", **PAIRS, help="A value for one of the client's `params`."),
        option("--ttl", metavar="TIME", help="The job's life, as in 30m.  [default: max_ttl]"),
        option(
            "--label",
            "labels",
            **PAIRS,
            help="Up to 32 labels for the log, each value up to 256 characters.",
        ),
        option(
            "--secret",
            "secrets",
            multiple=True,
            callback=_secrets,
            metavar="NAME",
            help="Supply this `from_job` secret, from the variable NAME.",
        ),
    ]
    for decorate in reversed(decorators):
        command = decorate(command)
    return command
