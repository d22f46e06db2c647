"""`--job` and `--label`, for every command that reads the log."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from exitgate.review.query.jobs import JobFilter


def _job(text: str) -> str:
    if not (text and text.isprintable()):
        raise ValueError("give a job's id, the start of one, or last.")
    return text


def _label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and text.isprintable()):
        raise ValueError("write it as NAME=VALUE, in printable text.")
    return name, value


def job_filters(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command `jobs`, a `JobFilter`."""

    @click.option(
        "--job",
        multiple=True,
        type=_job,
        metavar="ID",
        help="A job's id, a prefix of it, or `last`.",
    )
    @click.option("--label", multiple=True, type=_label, metavar="K=V", help="Jobs with this label.")
    @wraps(command)
    def filtered(job: tuple[str, ...], label: tuple[tuple[str, str], ...], **rest: Any) -> Any:
        labels: dict[str, tuple[str, ...]] = {}
        for name, value in label:
            labels[name] = (*labels.get(name, ()), value)
        return command(jobs=JobFilter(job, labels), **rest)

    return filtered
