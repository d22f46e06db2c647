"""A client's `jobs` and `budget`."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from exitgate.policy.jobs import DEFAULT_TTL, MAX_TTL, Budget, JobSettings, Period
from exitgate.policy.loader.document import Node
from exitgate.policy.loader.keys import JobBudgetModel, JobsModel
from exitgate.policy.loader.problems import Problems
from exitgate.policy.loader.shape import check_shape
from exitgate.policy.quantities import parse_duration, parse_size


def read_jobs(node: Node, problems: Problems) -> JobSettings:
    if not check_shape(JobsModel, node, problems):
        return JobSettings()
    return JobSettings(
        frozenset(name for name, _ in node.texts("params")),
        _parsed(node, "max_ttl", partial(parse_duration, most=MAX_TTL), problems) or DEFAULT_TTL,
        read_budget(node, JobBudgetModel, problems),
    )


def read_budget(owner: Node, model: Any, problems: Problems) -> Budget | None:
    node = owner["budget"]
    if "budget" not in owner or not check_shape(model, node, problems):
        return None
    return Budget(
        _parsed(node, "requests", int, problems),
        _parsed(node, "upload", parse_size, problems),
        cast(Period | None, _parsed(node, "per", str.lower, problems)),
    )


def _parsed[T](node: Node, key: str, parse: Callable[[str], T], problems: Problems) -> T | None:
    text = node.text(key)
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        problems.add(node[key].position, f"`{key}`: {error}")
        return None
