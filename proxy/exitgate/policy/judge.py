"""Which readings of one request a rule covers.

A reading is one method, one operation and one reading of the path. Sets of readings are bit masks. A
path whose readings cannot be listed is one reading, which every `deny` and `ask` for its method covers, and
which only a rule for any path allows. A raw tunnel is one reading too, of unknown method and path.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from exitgate.policy.operations import KINDS, Operation, Protocol, Scope, repository_of
from exitgate.policy.policy import Service
from exitgate.policy.readings import fold_case, readings
from exitgate.policy.request import Request
from exitgate.policy.rules import Rule


class Judge:
    def __init__(self, request: Request, services: Iterable[Service]) -> None:
        self._request = request
        self._methods = request.methods
        operations: Sequence[Operation | None] = request.operations or [None]
        self._rows = [(method, operation) for operation in operations for method in self._methods]
        self.unread: set[Protocol] = set()
        """The protocols that a rule would have looked into, had the request's operations been known."""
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
        if paths and rule.scope:
            return self._inside(rule, rule.scope, paths)
        return paths and self._spread(paths, rule.methods)

    def _inside(self, rule: Rule, scope: Scope, paths: int) -> int:
        if all(KINDS.get(operation.kind) != scope.protocol for operation in self._request.operations):
            self.unread.add(scope.protocol)
            return self._spread(paths, rule.methods) if rule.broad else 0
        return self._spread(paths, rule.methods, scope.restricts if rule.broad else scope.allows)

    def first(self, mask: int) -> tuple[str, str | None]:
        """The method and path of the plainest reading in the set."""
        row, path = divmod((mask & -mask).bit_length() - 1, self._width)
        return self._rows[row][0], None if self._paths is None else self._paths[path]

    def operations(self, mask: int) -> tuple[Operation, ...]:
        rows = (row for number, row in enumerate(self._rows) if mask >> number * self._width & self._any_path)
        return tuple(dict.fromkeys(operation for _, operation in rows if operation))

    @staticmethod
    def _read(path: str) -> list[str] | None:
        return readings(path) if path.startswith("/") or path == "*" else None

    def _paths_covered(self, rule: Rule) -> int:
        is_git = rule.scope is not None and rule.scope.protocol == "git"
        if not rule.paths and not is_git:
            return self._any_path
        if self._paths is None:
            return self._any_path if rule.broad else 0
        patterns, paths = rule.patterns, self._segments
        if rule.broad:
            paths = self._folded = self._folded or [fold_case(path).split("/") for path in self._paths]
        if is_git:
            paths = [repository_of(segments) for segments in paths]
        if not rule.broad and len(patterns) > 1 and not (paths[0] and patterns[0].matches(paths[0])):
            # A rule's other readings vouch only for a request that is spelled as the rule is.
            patterns = patterns[:1]
        return _mask(
            bool(path) and (not patterns or any(p.matches(path) for p in patterns)) for path in paths
        )

    def _spread(
        self, paths: int, methods: frozenset[str] | None, covers: Callable[[Operation], bool] | None = None
    ) -> int:
        mask = 0
        for row, (method, operation) in enumerate(self._rows):
            if (methods is None or method in methods) and (not covers or (operation and covers(operation))):
                mask |= paths << row * self._width
        return mask


def _names_paths(service: Service) -> bool:
    rules = chain(service.allow, service.ask, service.deny, service.other_credentials)
    return any(rule.paths or rule.scope for rule in rules)


def _mask(bits: Iterable[bool]) -> int:
    return sum(bit << index for index, bit in enumerate(bits))
