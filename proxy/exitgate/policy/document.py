"""YAML into plain data that remembers where each piece was written.

Scalars stay text (or None), so YAML's guesses at booleans, numbers and dates never apply. The tree is built
here from the parser's events, with no recursion, and both its depth and its expanded size are bounded.
"""

from dataclasses import dataclass
from typing import Any

import yaml

from exitgate.policy.problems import Problems, SourceFile, Spot, quote

MAX_DEPTH = 32
MAX_VALUES = 1_000_000
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TAGS = frozenset({None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "bool", "map", "seq"))})
_QUOTE_STAR = 'a value that starts with * must be in quotes, as in "*.example.com"'


class Map(dict[str, "Value"]):
    __slots__ = ("key_spots", "spots")

    def __init__(self) -> None:
        self.key_spots: dict[str, Spot] = {}
        self.spots: dict[str, Spot] = {}


class Seq(list["Value"]):
    __slots__ = ("spots",)

    def __init__(self) -> None:
        self.spots: list[Spot] = []


type Value = Map | Seq | str | None


@dataclass(frozen=True, slots=True)
class Node:
    """A value and its place. Asked for a part that is not there, it gives its own place."""

    value: Value
    spot: Spot
    key_spot: Spot

    def __getitem__(self, step: str | int) -> "Node":
        value = self.value
        if isinstance(value, Map) and isinstance(step, str) and step in value:
            return Node(value[step], value.spots[step], value.key_spots[step])
        if isinstance(value, Seq) and isinstance(step, int) and step < len(value):
            return Node(value[step], value.spots[step], value.spots[step])
        return Node(None, self.spot, self.key_spot)

    def entries(self) -> list[tuple[str, "Node"]]:
        return [(key, self[key]) for key in self.value] if isinstance(self.value, Map) else []

    def items(self) -> list["Node"]:
        return [self[index] for index in range(len(self.value))] if isinstance(self.value, Seq) else []

    def texts(self) -> list[tuple[str, Spot]]:
        """The text in a list, or in a lone string that stands for a list of one."""
        if isinstance(self.value, Seq):
            pairs = zip(self.value, self.value.spots, strict=True)
            return [(value, spot) for value, spot in pairs if isinstance(value, str)]
        return [(self.value, self.spot)] if isinstance(self.value, str) else []


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not come yet."""

    value: Map | Seq
    spot: Spot
    anchor: str | None
    size_before: int
    key: str | None = None


class _Unreadable(Exception):
    def __init__(self, spot: Spot, message: str) -> None:
        self.spot, self.message = spot, message


class Composer:
    """Reads the files of one policy, which share one bound on their size."""

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._size = 0
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Value, int]] = {}

    def read(self, source: SourceFile) -> Node | None:
        """None if the file is not YAML that a policy can be read from. The cause is then reported."""
        start = Spot(source, 1, 1)
        documents = Seq()
        self._open, self._anchors = [_Open(documents, start, None, 0)], {}
        try:
            self._compose(source)
        except (yaml.YAMLError, _Unreadable) as error:
            spot, message = _explain(error, source)
            if len(self._open) > 1 and self._open[1].key == "secrets":
                source.private_lines.append(range(self._open[1].spot.line, spot.line + 1))
            self._problems.add(spot, message)
            return None
        filled = [node for node in Node(documents, start, start).items() if node.value is not None]
        if len(filled) > 1:
            self._problems.add(filled[1].spot, "a policy is one YAML document: remove the `---` above")
        return filled[0] if filled else Node(None, start, start)

    def _compose(self, source: SourceFile) -> None:
        parser = yaml.CBaseLoader(source.data)
        event: Any
        for event in iter(parser.get_event, None):
            kind = type(event)
            if kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._close(event.start_mark.line + 1 + bool(event.start_mark.column))
            elif isinstance(event, yaml.NodeEvent):
                mark: Any = event.start_mark
                self._begin(event, Spot(source, mark.line + 1, mark.column + 1))

    def _begin(self, event: Any, spot: Spot) -> None:
        kind = type(event)
        if kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise _Unreadable(spot, f"no anchor of this name is complete above here; {_QUOTE_STAR}")
            self._place(*self._anchors[event.anchor], spot)
        elif event.tag not in _TAGS:
            raise _Unreadable(spot, "YAML tags are not supported: put a value that starts with ! in quotes")
        elif kind is yaml.ScalarEvent:
            text, parent = event.value, self._open[-1]
            is_key = parent.key is None and type(parent.value) is Map
            value = None if text in _NULLS and event.implicit[0] and not is_key else text
            size = 1 + len(text) // 64
            if event.anchor:
                self._anchors[event.anchor] = value, size
            self._place(value, size, spot)
        elif len(self._open) > MAX_DEPTH:
            raise _Unreadable(spot, f"nested more than {MAX_DEPTH} levels deep")
        else:
            collection = Map() if kind is yaml.MappingStartEvent else Seq()
            self._open.append(_Open(collection, spot, event.anchor, self._size))

    def _close(self, next_line: int) -> None:
        done = self._open.pop()
        if type(done.value) is Map and "<<" in done.value:
            self._merge(done.value)
        if done.anchor:
            self._anchors[done.anchor] = done.value, self._size - done.size_before + 1
        if len(self._open) == 2 and self._open[1].key == "secrets":
            done.spot.source.private_lines.append(range(done.spot.line, next_line))
        self._place(done.value, 1, done.spot)

    def _place(self, value: Value, size: int, spot: Spot) -> None:
        self._size += size
        if self._size > MAX_VALUES:
            self._problems.stop(spot, f"the policy holds over {MAX_VALUES:,} values, with aliases expanded")
        parent = self._open[-1]
        holder = parent.value
        if isinstance(holder, Seq):
            holder.append(value)
            holder.spots.append(spot)
        elif parent.key is not None:
            holder[parent.key], holder.spots[parent.key], parent.key = value, spot, None
        elif not isinstance(value, str):
            raise _Unreadable(spot, "a key must be text; put a value that starts with [ or { in quotes")
        else:
            if first := holder.key_spots.get(value):
                self._problems.add(spot, f"{quote(value)} is repeated: it is already on line {first.line}")
            holder.key_spots[value], parent.key = spot, value

    def _merge(self, into: Map) -> None:
        merged = into.pop("<<")
        for other in merged if isinstance(merged, Seq) else [merged]:
            if not isinstance(other, Map):
                self._problems.add(into.spots["<<"], "`<<` takes a mapping or a list of them: `<<: *name`")
                continue
            for key in [key for key in other if key not in into]:
                into[key], into.spots[key] = other[key], other.spots[key]
                into.key_spots[key] = other.key_spots[key]


def _explain(error: Any, source: SourceFile) -> tuple[Spot, str]:
    if isinstance(error, _Unreadable):
        return error.spot, error.message
    if not isinstance(error, yaml.MarkedYAMLError):
        before = source.lines(error.position)
        spot = Spot(source, len(before), len(before[-1]) + 1)
        return spot, f"this is not UTF-8 text ({error.reason}): save the file as UTF-8"
    context = error.context or ""
    starts_there = context.endswith(("alias", "simple key", "quoted scalar"))
    mark: Any = error.context_mark if starts_there else error.problem_mark
    spot = Spot(source, mark.line + 1, mark.column + 1)
    line = source.line(spot.line)
    if context.endswith("alias"):
        return spot, _QUOTE_STAR
    if "\t" in line[: len(line) - len(line.lstrip())] or line[mark.column :].startswith("\t"):
        return spot, "YAML does not allow a tab here: indent with spaces"
    opened = f" that starts on line {error.context_mark.line + 1}" if error.context_mark else ""
    cause = f"{error.problem} {context}{opened}".strip()
    return spot, f"invalid YAML: {cause}; check the indentation, and quote values that hold punctuation"
