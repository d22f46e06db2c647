"""Which services and rules match one request. `decide` turns the answers into a verdict.

Origins disagree on what some requests mean, so a rule is matched against each *reading* of a request: one
method, one operation and one reading of the path. An ordinary request has a single reading.

A path with too many readings to list counts as one, which every `deny` and `ask` for its method matches, and
which only a rule for any path allows. A raw tunnel is one reading too, of unknown method and path.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

from exitgate.policy.capture import Capture
from exitgate.policy.hosts import Target
from exitgate.policy.model import HostBinding, Service, Verdict
from exitgate.policy.operations import KINDS, Operation, OperationPattern, ProtocolName, repository_of
from exitgate.policy.readings import fold_case, readings
from exitgate.policy.request import PolicyRequest
from exitgate.policy.rules import Rule


class ReadingSet:
    """Some of one request's readings. A bit mask, since a large batch on an odd path has many thousands."""

    __slots__ = ("bits",)

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def __bool__(self) -> bool:
        return self.bits != 0

    def __or__(self, other: "ReadingSet") -> "ReadingSet":
        return ReadingSet(self.bits | other.bits)

    def __and__(self, other: "ReadingSet") -> "ReadingSet":
        return ReadingSet(self.bits & other.bits)

    def __sub__(self, other: "ReadingSet") -> "ReadingSet":
        return ReadingSet(self.bits & ~other.bits)


NO_READINGS = ReadingSet(0)


class RequestReadings:
    """All readings of one request, as a table: a row for each method and operation, a column for each path.

    A `ReadingSet` has one bit for each cell, row after row.
    """

    def __init__(self, request: PolicyRequest, bindings: Iterable[HostBinding]) -> None:
        self.unread: set[ProtocolName] = set()
        """The protocols that a rule would have looked into, had the request's operations been known."""
        self._request = request
        self._methods = request.methods
        operations: Sequence[Operation | None] = request.operations or [None]
        self._rows = [(method, operation) for operation in operations for method in self._methods]
        self._paths = _paths_to_match(request.path, bindings)
        self._segments = [path.split("/") for path in self._paths or ()]
        self._folded_segments: list[list[str]] = []
        self._width = len(self._segments) or 1
        self._all_columns = (1 << self._width) - 1
        self._all = ReadingSet((1 << self._width * len(self._rows)) - 1)
        self._with_literal_slash: ReadingSet | None = None

    def possible_for(self, service: Service) -> ReadingSet:
        """The readings that the service's origin may take: all, unless it has `encoded_slash: literal`."""
        if not service.literal_slash or self._paths is None or len(self._paths) == 1:
            return self._all
        if self._with_literal_slash is None:
            kept = set(readings(self._request.path, literal_slash=True) or self._paths)
            self._with_literal_slash = self._cells(_columns(path in kept for path in self._paths), None)
        return self._with_literal_slash

    def matched_by(self, rule: Rule) -> ReadingSet:
        if self._request.target.scheme == "tcp" and rule.restrictive:
            return self._all
        if rule.methods is not None and rule.methods.isdisjoint(self._methods):
            return NO_READINGS
        if rule.template:
            # Most rules are for other paths whatever the values are, and that is quicker to find out.
            # A restricted repository can lose a `.git` that its values make, so it is always filled in.
            may_match = (rule.restrictive and rule.protocol == "git") or self._columns_matched_by(rule)
            filled = rule.filled(self._request.params) if may_match else None
            return self.matched_by(filled) if filled else NO_READINGS
        columns = self._columns_matched_by(rule)
        if not columns:
            return NO_READINGS
        if rule.scope:
            return self._matched_in_protocol(rule, rule.scope, columns)
        return self._cells(columns, rule.methods)

    def model_rule_for_websocket(self, bindings: Iterable[HostBinding]) -> Rule | None:
        """If this is a WebSocket, a `model` rule for its path. In doubt the path matches, as in a `deny`."""
        if "WS" not in self._methods or self._paths is None:
            return None
        for binding in bindings:
            for rule in chain(binding.service.allow, binding.service.ask, binding.service.deny):
                if rule.protocol == "model" and self._columns_matched_by(replace(rule, kind="deny")):
                    return rule
        return None

    def first(self, among: ReadingSet) -> tuple[str, str | None]:
        """The method and path of the reading that is closest to the request as it was sent."""
        lowest_bit = (among.bits & -among.bits).bit_length() - 1
        row, column = divmod(lowest_bit, self._width)
        method, _ = self._rows[row]
        return method, None if self._paths is None else self._paths[column]

    def operations(self, among: ReadingSet) -> tuple[Operation, ...]:
        if not self._request.operations:
            return ()
        found: dict[Operation, None] = {}
        for row, (_, operation) in enumerate(self._rows):
            if operation and (among.bits >> row * self._width) & self._all_columns:
                found[operation] = None
        return tuple(found)

    def _matched_in_protocol(self, rule: Rule, scope: OperationPattern, columns: int) -> ReadingSet:
        is_read = any(KINDS.get(operation.kind) == scope.protocol for operation in self._request.operations)
        if is_read and self._request.method != "WS":
            return self._cells(columns, rule.methods, scope.restricts if rule.restrictive else scope.allows)
        # The body has not been read, so assume the worst: `deny` and `ask` match, and `allow` does not.
        self.unread.add(scope.protocol)
        return self._cells(columns, rule.methods) if rule.restrictive else NO_READINGS

    def _columns_matched_by(self, rule: Rule) -> int:
        is_git = rule.scope is not None and rule.scope.protocol == "git"
        if not rule.paths and not is_git:
            return self._all_columns
        if self._paths is None:
            return self._all_columns if rule.restrictive else 0
        patterns, paths = rule.patterns, self._segments
        if rule.restrictive:
            if not self._folded_segments:
                self._folded_segments = [fold_case(path).split("/") for path in self._paths]
            paths = self._folded_segments
        if is_git:
            paths = [repository_of(segments) for segments in paths]
        if len(patterns) > 1 and not rule.restrictive and not (paths[0] and patterns[0].matches(paths[0])):
            # The other readings of a rule's own path allow only a request that is spelled as the rule is.
            patterns = patterns[:1]
        columns = 0
        for column, path in enumerate(paths):
            if not path:
                continue
            if not patterns:
                columns |= 1 << column
            for pattern in patterns:
                if pattern.matches(path):
                    columns |= 1 << column
        return columns

    def _cells(
        self, columns: int, methods: frozenset[str] | None, covers: Callable[[Operation], bool] | None = None
    ) -> ReadingSet:
        """Those columns, in the rows whose method is among `methods` and whose operation is covered."""
        bits = 0
        for row, (method, operation) in enumerate(self._rows):
            if methods is not None and method not in methods:
                continue
            if covers is None or (operation and covers(operation)):
                bits |= columns << row * self._width
        return ReadingSet(bits)


def _paths_to_match(path: str, bindings: Iterable[HostBinding]) -> list[str] | None:
    """The path's readings, if some rule looks at paths. None if they cannot be listed."""
    for binding in bindings:
        service = binding.service
        captures = [capture.rule for capture in service.capture]
        for rule in chain(
            service.allow, service.ask, service.deny, service.quiet, service.other_credentials, captures
        ):
            if rule.paths or rule.scope:
                return readings(path) if path.startswith("/") or path == "*" else None
    return [path]


def _columns(chosen: Iterable[bool]) -> int:
    return sum(bit << column for column, bit in enumerate(chosen))


class Matches:
    """The services and rules that match a request. Everything here has the most specific service first.

    All of `named`, the bindings for the host's name, restrict the request. Only those in `usable` may permit
    it or give it a route.
    """

    def __init__(
        self, target: Target, readings: RequestReadings, named: list[HostBinding], usable: list[HostBinding]
    ) -> None:
        self.readings = readings
        self.named = named
        self.usable = usable
        self.on_target = bindings_for(target, named)
        """The services that match the host, scheme and port."""
        self.serving = self.on_target
        """The usable ones among them."""
        if len(usable) < len(named):
            # An unusable HTTP service stays in the list, since it can still rule out a raw tunnel.
            kept = set(usable)
            self.serving = bindings_for(target, [b for b in named if b in kept or not b.entry.serves(target)])
        self.granting = [binding for binding in self.serving if not binding.service.only_denies]
        """The usable ones that have more than `deny` rules."""

        denying = _one_per_service([b for b in named if b.service.deny and b.entry.denies_at(target)])
        asking = self.on_target
        if asking and target.scheme == "tcp":
            # A raw tunnel can carry HTTP, so the `ask` rules of HTTP services on its port hold too.
            asking = _one_per_service([binding for binding in named if binding.entry.port == target.port])
        self.rules: list[Rule] = []
        """Every rule that matches some reading: `deny`, then `ask`, then `allow`."""
        self.denied = self._match("deny", denying)
        self.asked = self._match("ask", asking)
        allowed = self._match("allow", self.serving)

        self.permitted: dict[HostBinding, ReadingSet] = {}
        """What each service in `granting` allows or asks for, if anything."""
        for binding in self.granting:
            if binding in allowed or binding in self.asked:
                self.permitted[binding] = allowed.get(binding, NO_READINGS) | self.asked.get(
                    binding, NO_READINGS
                )

        self.captures: tuple[Capture, ...] = tuple(
            capture
            for binding in named
            for capture in binding.service.capture
            if target.scheme != "tcp" and binding.entry.denies_at(target)
            if readings.matched_by(capture.rule)
        )
        """Those that match some reading, in whichever service, as a `deny` would."""

    def unpermitted(self, carrier: HostBinding) -> ReadingSet:
        """The readings that no service with the same route as `carrier` allows or asks for."""
        left = self.readings.possible_for(carrier.service)
        for binding, permitted in self.permitted.items():
            if binding is carrier or binding.route == carrier.route:
                left -= permitted
        return left

    def _match(self, kind: Verdict, bindings: list[HostBinding]) -> dict[HostBinding, ReadingSet]:
        """The readings that each service's rules of one kind match, if any. Adds those rules to `rules`."""
        by_service: dict[HostBinding, ReadingSet] = {}
        for binding in bindings:
            for rule in getattr(binding.service, kind):
                matched = self.readings.matched_by(rule)
                if matched is NO_READINGS:
                    continue
                if rule.restrictive:
                    matched &= self.readings.possible_for(binding.service)
                if matched:
                    self.rules.append(rule)
                    by_service[binding] = by_service.get(binding, NO_READINGS) | matched
        return by_service


def bindings_for(target: Target, named: list[HostBinding]) -> list[HostBinding]:
    """Of the bindings for a name, the most specific one of each service that matches the scheme and port."""
    serving = _one_per_service([binding for binding in named if binding.entry.serves(target)])
    if serving and target.scheme == "tcp" and _http_wins(serving[0], named):
        return []
    return serving


def _http_wins(tunnel: HostBinding, named: list[HostBinding]) -> bool:
    """A raw tunnel must not bypass an HTTP service on its port that has secrets or is no less specific."""
    for binding in named:
        is_rival = not binding.service.tcp and binding.entry.port == tunnel.entry.port
        is_guarded = binding.service.secrets or binding.service.capture
        if is_rival and (is_guarded or binding.entry.specificity >= tunnel.entry.specificity):
            return True
    return False


def _one_per_service(bindings: list[HostBinding]) -> list[HostBinding]:
    if len(bindings) < 2:
        return bindings
    first: dict[str, HostBinding] = {}
    for binding in bindings:
        first.setdefault(binding.service.name, binding)
    return list(first.values())
