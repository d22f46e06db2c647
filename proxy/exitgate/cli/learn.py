"""`exitgate learn`: a policy from a log. It reads no secret and uses no network."""

import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import click

from exitgate.audit.reader import LogReader
from exitgate.cli import options
from exitgate.cli.job_filters import job_filters
from exitgate.cli.output import STDOUT, save, say
from exitgate.errors import UserError
from exitgate.explain.policy_tests import failures
from exitgate.policy.loader import load_policy
from exitgate.review.learn.draft import PolicyDraft
from exitgate.review.learn.learner import LearningResult
from exitgate.review.learn.learner import learn as learn_from
from exitgate.review.learn.observations import ObservationStore
from exitgate.review.query.jobs import JobFilter, JobRecords
from exitgate.terminal import count, escape_terminal

_SHOWN = 3


@click.command()
@options.logs
@options.policy(required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path),
    default=STDOUT,
    metavar="FILE",
    help="Write there atomically, instead of printing. It may be the -p file.",
)
@click.option("--denied", is_flag=True, help="Also learn requests denied for lack of a rule.")
@job_filters
def learn(
    logs: tuple[Path, ...], policy_file: Path | None, output: Path, denied: bool, jobs: JobFilter
) -> None:
    """Print a policy that allows what the logs show.

    Make the logs with `run --report-only`. With -p, it extends that policy and narrows each `allow: all`.
    Read the result: the sandbox chose the requests.
    """
    _refuse_overwriting_inputs(logs, policy_file, output)
    given = load_policy(policy_file)
    draft, reader = PolicyDraft(given), LogReader(logs, say)
    try:
        with closing(ObservationStore(by_client=bool(given.clients))) as observations:
            observations.read(JobRecords(reader, jobs), denied=denied)
            result = learn_from(observations, given, draft)
    except (sqlite3.Error, OSError) as error:
        raise UserError(f"Cannot use the temporary directory: {error}. Name another in TMPDIR.") from None
    if reader.bad_lines:
        say(f"{count(reader.bad_lines, 'line')} could not be read.")
    for line in _left_out(observations, result):
        say(line)
    if jobs and not observations.requests:
        raise UserError(f"No request matches: {', '.join(jobs.describe())}.")
    if not result.allowed:
        raise UserError("The log holds no request to learn from. Run the job with --report-only first.")
    summary = f"{result.allowed:,} of {count(observations.requests, 'logged request')}"
    text = f"# Learnt by exitgate from {summary}. Read it before you trust it.\n"
    if output == STDOUT:
        sys.stdout.buffer.write((text + draft.write(result.learned, str)).encode())
        sys.stdout.flush()
    else:
        save(output, text + draft.write(result.learned, draft.path_rewriter(output.parent)))
    say(f"The policy permits {summary}.")
    for line in _warnings(observations, result, draft, policy_file, output):
        say(escape_terminal(line))


def _refuse_overwriting_inputs(logs: tuple[Path, ...], policy_file: Path | None, output: Path) -> None:
    with suppress(OSError):
        if output != STDOUT and any(log != STDOUT and output.samefile(log) for log in logs):
            raise UserError("-o names one of the logs. Name the file for the policy.")
    with suppress(OSError):
        if policy_file and os.path.samestat(policy_file.stat(), os.fstat(sys.stdout.fileno())):
            raise UserError(
                "The output is redirected to the file given with -p, and `>` empties a file before exitgate "
                "can read it. Restore the file, and use -o FILE."
            )


def _left_out(observations: ObservationStore, result: LearningResult) -> Iterator[str]:
    left_out = [*observations.left_out.items(), *result.left_out.items()]
    for why, counts in sorted(left_out, key=lambda item: item[0]):
        yield f"Not learnt, because {why}:"
        yield from counts.lines(_SHOWN)
    if observations.quiet:
        yield f"Not learnt: {count(observations.quiet, 'quiet denial')}."
    if result.without_secrets.total:
        yield "Learnt without their secrets, which only the file given with -p can grant:"
        yield from result.without_secrets.lines(_SHOWN)


def _warnings(
    observations: ObservationStore,
    result: LearningResult,
    draft: PolicyDraft,
    policy_file: Path | None,
    output: Path,
) -> Iterator[str]:
    for name, service in draft.still_wide.items():
        yield (
            f"The service {name} STILL ALLOWS ALL, because {service.file} is included and is not changed. "
            "The policy's last comments hold rules for it."
        )
    for failure in failures(result.policy):
        yield f"With the learnt policy, this {failure.message}"
    if policy_file is None and observations.had_policy:
        yield "The log was made under a policy. Pass it with -p to keep its secrets, routes and `deny` rules."
    if policy_file and output == STDOUT and draft.has_relative_paths:
        yield f"It holds relative paths: save it beside {policy_file}, or use -o, which adjusts them."
