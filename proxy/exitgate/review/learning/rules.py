"""The rules for each home. A request gets its path's shape; or its exact path, where the shape is banned."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from exitgate.errors import UserError
from exitgate.policy.hosts import Target
from exitgate.policy.rules import parse_rule
from exitgate.review.learning.homes import Home, Unlearnt
from exitgate.review.learning.seen import Sighting
from exitgate.review.learning.shapes import READS, exact, shape
from exitgate.review.learning.siblings import fold_siblings

MAX_RULES = 5000
_MAX_UNFOLDED = 4 * MAX_RULES

type Ban = tuple[Target, str, str]
"""A method and a rule's path that must not be allowed together there."""


class Rules:
    def __init__(self, banned: set[Ban]) -> None:
        self._banned = banned
        self._paths: defaultdict[tuple[Home, str], Counter[str]] = defaultdict(Counter)
        self._size = 0

    def add(self, home: Home, sighting: Sighting) -> None:
        for _, method, path in list(self.needed_by(sighting)):
            paths = self._paths[home, method]
            self._size += path not in paths
            paths[path] += sighting.count
        if self._size > _MAX_UNFOLDED:
            self._fold()

    def needed_by(self, sighting: Sighting) -> Iterator[Ban]:
        request = sighting.request
        if request.target.scheme == "tcp":
            yield request.target, "", "all"
            return
        narrowest = "*" if request.path == "*" else exact(request.path, sighting.secrets)
        for method in request.methods:
            paths = (shape(narrowest, read=method in READS), narrowest)
            usable = (
                p for p in paths if (request.target, method, p) not in self._banned and _parses(method, p)
            )
            if (path := next(usable, None)) is None:
                raise Unlearnt("no rule allows them without allowing what must not be")
            yield request.target, method, path

    def by_home(self) -> dict[Home, dict[str, int]]:
        """Each rule's text, and how many requests it stands for."""
        self._fold()
        homes: defaultdict[Home, defaultdict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
        for (home, method), paths in self._paths.items():
            for path, number in paths.items():
                homes[home][path][method] = number
        return {
            home: {_text(methods, path): sum(methods.values()) for path, methods in sorted(paths.items())}
            for home, paths in homes.items()
        }

    def _fold(self) -> None:
        for home, method in self._paths:
            self._paths[home, method] = self._folded(home, method)
        self._size = sum(map(len, self._paths.values()))
        if self._size > MAX_RULES:
            (home, _), _ = max(self._paths.items(), key=lambda item: len(item[1]))
            raise UserError(
                f"The log is too varied: it would take over {MAX_RULES:,} rules. Write rules for the busiest "
                f"hosts, such as {home.target.authority}, and pass that file with -p."
            )

    def _folded(self, home: Home, method: str) -> Counter[str]:
        return fold_siblings(
            self._paths[home, method],
            read=method in READS,
            banned=lambda path: (home.target, method, path) in self._banned,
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
