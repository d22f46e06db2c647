"""Collects the learned rules for each service.

A request's rule is its path's shape, with identifiers as wildcards, or its exact path if the shape is banned.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from exitgate.errors import UserError
from exitgate.policy.hosts import Target
from exitgate.policy.jobs import as_template
from exitgate.policy.rules import parse_rule
from exitgate.review.learn.observations import ObservedRequest
from exitgate.review.learn.shapes import READS, exact, fold_siblings, shape
from exitgate.review.learn.targets import NotLearnable, RuleTarget

MAX_RULES = 5000
_MAX_UNFOLDED = 4 * MAX_RULES

type BannedRule = tuple[Target, str, str]
"""A method and a rule's path that must not be allowed together there."""


class RuleBuilder:
    def __init__(self, banned: set[BannedRule]) -> None:
        self._banned = banned
        self._paths: defaultdict[tuple[RuleTarget, str], Counter[str]] = defaultdict(Counter)
        self._size = 0

    def add(self, rule_target: RuleTarget, observed: ObservedRequest) -> None:
        for _, method, path in list(self.needed_by(observed)):
            paths = self._paths[rule_target, method]
            self._size += path not in paths
            paths[path] += observed.count
        if self._size > _MAX_UNFOLDED:
            self._fold()

    def needed_by(self, observed: ObservedRequest) -> Iterator[BannedRule]:
        request = observed.request
        if request.target.scheme == "tcp":
            yield request.target, "", "all"
            return
        narrowest = "*" if request.path == "*" else exact(request.path, observed.secrets)
        template = as_template(narrowest, request.params)
        for method in request.methods:
            paths = (shape(template, read=method in READS), template, narrowest)
            usable = (
                p for p in paths if (request.target, method, p) not in self._banned and _parses(method, p)
            )
            path = next(usable, None)
            if path is None:
                raise NotLearnable("no rule allows them without allowing what must not be")
            yield request.target, method, path

    def by_target(self) -> dict[RuleTarget, dict[str, int]]:
        """Each rule's text, and how many requests it stands for."""
        self._fold()
        rule_targets: defaultdict[RuleTarget, defaultdict[str, dict[str, int]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        for (rule_target, method), paths in self._paths.items():
            for path, number in paths.items():
                rule_targets[rule_target][path][method] = number
        return {
            rule_target: {
                _text(methods, path): sum(methods.values()) for path, methods in sorted(paths.items())
            }
            for rule_target, paths in rule_targets.items()
        }

    def _fold(self) -> None:
        for rule_target, method in self._paths:
            self._paths[rule_target, method] = self._folded(rule_target, method)
        self._size = sum(map(len, self._paths.values()))
        if self._size > MAX_RULES:
            (rule_target, _), _ = max(self._paths.items(), key=lambda item: len(item[1]))
            raise UserError(
                f"The log is too varied: it would take over {MAX_RULES:,} rules. Write rules for the busiest "
                f"hosts, such as {rule_target.origin.authority}, and pass that file with -p."
            )

    def _folded(self, rule_target: RuleTarget, method: str) -> Counter[str]:
        return fold_siblings(
            self._paths[rule_target, method],
            read=method in READS,
            banned=lambda path: (rule_target.origin, method, path) in self._banned,
        )


def _text(methods: dict[str, int], path: str) -> str:
    named = methods.keys() - {"HEAD"} if "GET" in methods else methods.keys()
    return f"{','.join(sorted(named, key=lambda method: (method not in READS, method)))} {path}".strip()


def _parses(method: str, path: str) -> bool:
    try:
        parse_rule(f"{method} {path}", "allow", None, 0)
    except ValueError:
        return False
    return True
