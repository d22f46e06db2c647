"""Which readings of one request a rule covers.

A reading is one of the request's methods with one reading of its path. Sets of readings are bit masks. A
path whose readings cannot be listed is one reading, which every `deny` and `ask` for its method covers, and
which only a rule for any path allows. A raw tunnel is one reading too, of unknown method and path.
"""

from collections.abc import Iterable
from itertools import chain

from exitgate.policy.policy import Service
from exitgate.policy.readings import fold_case, readings
from exitgate.policy.request import Request
from exitgate.policy.rules import Rule


class Judge:
    def __init__(self, request: Request, services: Iterable[Service]) -> None:
        self._request = request
        self._methods = request.methods
        self._paths = self._read(request.path) if any(map(_names_paths, services)) else [request.path]
        self._segments = [path.split("/") for path in self._paths or ()]
        self._folded: list[list[str]] = []
        self._width = len(self._segments) or 1
        self._any_path = (1 << self._width) - 1
        self._all = self._spread(self._any_path, None)
        self._literal = 0

    def readings_for(self, service: Service) -> int:
        """The readings that the service's origin may take."""
        if not service.literal_slash or self._paths is None or len(self._paths) == 1:
            return self._all
        if not self._literal:
            kept = set(readings(self._request.path, literal_slash=True) or self._paths)
            self._literal = self._spread(_mask(path in kept for path in self._paths), None)
        return self._literal

    def covered(self, rule: Rule) -> int:
        if rule.broad and self._request.target.scheme == "tcp":
            return self._all
        if rule.methods is not None and rule.methods.isdisjoint(self._methods):
            return 0
        paths = self._paths_covered(rule)
        return paths and self._spread(paths, rule.methods)

    def first(self, mask: int) -> tuple[str, str | None]:
        """The method and path of the plainest reading in the set."""
        method, path = divmod((mask & -mask).bit_length() - 1, self._width)
        return self._methods[method], None if self._paths is None else self._paths[path]

    @staticmethod
    def _read(path: str) -> list[str] | None:
        return readings(path) if path.startswith("/") or path == "*" else None

    def _paths_covered(self, rule: Rule) -> int:
        if not rule.paths:
            return self._any_path
        if self._paths is None:
            return self._any_path if rule.broad else 0
        patterns, paths = rule.patterns, self._segments
        if rule.broad:
            paths = self._folded = self._folded or [fold_case(path).split("/") for path in self._paths]
        elif len(patterns) > 1 and not patterns[0].matches(paths[0]):
            # A rule's other readings vouch only for a request that is spelled as the rule is.
            patterns = patterns[:1]
        mask = 0
        for bit, segments in enumerate(paths):
            for pattern in patterns:
                if pattern.matches(segments):
                    mask |= 1 << bit
                    break
        return mask

    def _spread(self, paths: int, methods: frozenset[str] | None) -> int:
        mask = 0
        for row, method in enumerate(self._methods):
            if methods is None or method in methods:
                mask |= paths << row * self._width
        return mask


def _names_paths(service: Service) -> bool:
    rules = chain(service.allow, service.ask, service.deny, service.other_credentials)
    return any(rule.paths for rule in rules)


def _mask(bits: Iterable[bool]) -> int:
    return sum(bit << index for index, bit in enumerate(bits))
