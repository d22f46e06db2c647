"""Plain data that remembers where each piece was written. Scalars are text, or None."""

from collections.abc import KeysView
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from exitgate.policy.problems import SourceFile, Spot


class Mark(Protocol):
    """A position as the parser gives it, counting from 0."""

    @property
    def line(self) -> int: ...
    @property
    def column(self) -> int: ...


class Position(NamedTuple):
    line: int
    column: int


class Map(dict[str, "Value"]):
    __slots__ = ("marks",)
    marks: dict[str, tuple[Mark, Mark]]
    """Of each value, and of its key."""


class Seq(list["Value"]):
    __slots__ = ("marks",)
    marks: list[Mark]


type Value = Map | Seq | str | None


@dataclass(slots=True)
class Node:
    """A value and its place. Asked for a key that is not there, it gives None at its own place."""

    value: Value
    source: SourceFile
    mark: Mark
    key_mark: Mark

    @property
    def spot(self) -> Spot:
        return spot_at(self.source, self.mark)

    @property
    def key_spot(self) -> Spot:
        return spot_at(self.source, self.key_mark)

    def __contains__(self, key: str) -> bool:
        return type(self.value) is Map and key in self.value

    def __getitem__(self, key: str) -> "Node":
        if type(self.value) is Map and key in self.value:
            return Node(self.value[key], self.source, *self.value.marks[key])
        return Node(None, self.source, self.mark, self.key_mark)

    def keys(self) -> KeysView[str]:
        return (self.value if type(self.value) is Map else {}).keys()

    def entries(self) -> list[tuple[str, "Node"]]:
        return [(key, self[key]) for key in self.value] if type(self.value) is Map else []

    def items(self) -> list["Node"]:
        if type(self.value) is not Seq:
            return []
        pairs = zip(self.value, self.value.marks, strict=True)
        return [Node(value, self.source, mark, mark) for value, mark in pairs]

    def text(self, key: str) -> str | None:
        value = self.value.get(key) if type(self.value) is Map else None
        return value if type(value) is str else None

    def texts(self, key: str) -> list[tuple[str, Mark]]:
        """The text in the list under a key, or in a lone string that stands for a list of one."""
        if type(self.value) is not Map or key not in self.value:
            return []
        value = self.value[key]
        if type(value) is Seq:
            return [(item, value.marks[index]) for index, item in enumerate(value) if type(item) is str]
        return [(value, self.value.marks[key][0])] if type(value) is str else []

    def at(self, mark: Mark) -> Spot:
        return spot_at(self.source, mark)


def spot_at(source: SourceFile, mark: Mark) -> Spot:
    return Spot(source, mark.line + 1, mark.column + 1)
