"""A client's `jobs` and `budget`."""

import re
from functools import partial
from itertools import islice
from typing import Any, cast

from exitgate.policy.jobs import (
    DEFAULT_TTL,
    JOB_PARAM,
    MAX_PARAMS,
    MAX_TTL,
    PARAM_NAME,
    Budget,
    JobSettings,
    Period,
    param_variable,
)
from exitgate.policy.loader.document import Node
from exitgate.policy.loader.keys import JobBudgetModel, JobsModel
from exitgate.policy.loader.problems import Problems
from exitgate.policy.loader.shape import check_shape
from exitgate.policy.money import parse_cost
from exitgate.policy.quantities import parse_duration, parse_size


def read_jobs(node: Node, problems: Problems) -> JobSettings:
    if not check_shape(JobsModel, node, problems):
        return JobSettings()
    return JobSettings(
        _params(node, problems),
        node.parsed("max_ttl", partial(parse_duration, most=MAX_TTL), problems) or DEFAULT_TTL,
        read_budget(node, JobBudgetModel, problems),
    )


def _params(node: Node, problems: Problems) -> frozenset[str]:
    names: set[str] = set()
    for name, mark in node.texts("params"):
        if not re.fullmatch(PARAM_NAME, name):
            problems.add(
                node.at(mark),
                "a param's name is 1 to 64 letters, digits, _ and -, starting with a letter: "
                "write a list such as [repo, user]",
            )
        elif name == JOB_PARAM:
            problems.add(node.at(mark), "every job has ${job}, which is its id: remove it from `params`")
        elif name in names:
            problems.add(node.at(mark), "this param is listed twice")
        elif param_variable(name) in map(param_variable, islice(names, MAX_PARAMS)):
            problems.add(node.at(mark), f"another param is also ${param_variable(name)} to a job: rename one")
        names.add(name)
    if len(names) > MAX_PARAMS:
        problems.add(node["params"].key_position, f"a client has at most {MAX_PARAMS} params")
    return frozenset(names)


def read_budget(owner: Node, model: Any, problems: Problems) -> Budget | None:
    node = owner["budget"]
    if "budget" not in owner or not check_shape(model, node, problems):
        return None
    if not node.keys() - {"per"}:
        problems.add(node.key_position, "this `budget` limits nothing: add `requests`, `upload` or `cost`")
    return Budget(
        node.parsed("requests", int, problems),
        node.parsed("upload", parse_size, problems),
        cast(Period | None, node.parsed("per", str.lower, problems)),
        node.parsed("cost", parse_cost, problems),
    )
