"""YAML into nodes: plain data that remembers where each piece was written.

Scalars stay text, so YAML's guesses at booleans, numbers and dates never apply. The tree is built here from
the parser's events, because its own composer bounds neither the depth nor the size that aliases expand to.
"""

import re
from collections.abc import Callable, KeysView
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from exitgate.policy.loader.problems import FilePosition, Problems, SourceFile
from exitgate.policy.wording import quote


class YamlMark(Protocol):
    """A position as the parser gives it, counting from 0."""

    @property
    def line(self) -> int: ...
    @property
    def column(self) -> int: ...


class _StartMark(NamedTuple):
    line: int
    column: int


class YamlMapping(dict[str, "YamlValue"]):
    __slots__ = ("marks",)
    marks: dict[str, tuple[YamlMark, YamlMark]]
    """Of each value, and of its key."""


class YamlList(list["YamlValue"]):
    __slots__ = ("marks",)
    marks: list[YamlMark]


type YamlValue = YamlMapping | YamlList | str | None


@dataclass(slots=True)
class Node:
    """A value and its place. Asked for a key that is not there, it gives None at its own place."""

    value: YamlValue
    source: SourceFile
    mark: YamlMark
    key_mark: YamlMark

    @property
    def position(self) -> FilePosition:
        return position_at(self.source, self.mark)

    @property
    def key_position(self) -> FilePosition:
        return position_at(self.source, self.key_mark)

    def __contains__(self, key: str) -> bool:
        return type(self.value) is YamlMapping and key in self.value

    def __getitem__(self, key: str) -> "Node":
        if type(self.value) is YamlMapping and key in self.value:
            return Node(self.value[key], self.source, *self.value.marks[key])
        return Node(None, self.source, self.mark, self.key_mark)

    def keys(self) -> KeysView[str]:
        return (self.value if type(self.value) is YamlMapping else {}).keys()

    def entries(self) -> list[tuple[str, "Node"]]:
        return [(key, self[key]) for key in self.value] if type(self.value) is YamlMapping else []

    def items(self) -> list["Node"]:
        if type(self.value) is not YamlList:
            return []
        pairs = zip(self.value, self.value.marks, strict=True)
        return [Node(value, self.source, mark, mark) for value, mark in pairs]

    def text(self, key: str) -> str | None:
        value = self.value.get(key) if type(self.value) is YamlMapping else None
        return value if type(value) is str else None

    def parsed[T](self, key: str, parse: Callable[[str], T], problems: Problems) -> T | None:
        """What `parse` makes of the text under a key. Its `ValueError` is a problem that names the key."""
        text = self.text(key)
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            problems.add(self[key].position, str(error) if f"`{key}`" in str(error) else f"`{key}`: {error}")
            return None

    def texts(self, key: str) -> list[tuple[str, YamlMark]]:
        """The text in the list under a key, or in a lone string that stands for a list of one."""
        if type(self.value) is not YamlMapping or key not in self.value:
            return []
        value = self.value[key]
        if type(value) is YamlList:
            return [(item, value.marks[index]) for index, item in enumerate(value) if type(item) is str]
        return [(value, self.value.marks[key][0])] if type(value) is str else []

    def at(self, mark: YamlMark) -> FilePosition:
        return position_at(self.source, mark)


def position_at(source: SourceFile, mark: YamlMark) -> FilePosition:
    return FilePosition(source, mark.line + 1, mark.column + 1)


MAX_DEPTH = 32
MAX_VALUES = 1_000_000
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TAGS = frozenset(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "bool", "map", "seq"))
_ODD_SPACE = re.compile(r"[^#]*?([^\S\x00-\x7f])")
_QUOTE_STAR = 'a value that starts with * must be in quotes, as in "*.example.com"'


class _InvalidYaml(Exception):
    def __init__(self, mark: YamlMark, message: str) -> None:
        self.mark, self.message = mark, message


class YamlComposer:
    """Reads one file. `size` counts values with aliases expanded, and starts at that of the files before."""

    def __init__(self, source: SourceFile, problems: Problems, size: int) -> None:
        self.size = size
        self._source = source
        self._problems = problems
        self._next: Any = yaml.CBaseLoader(source.data).get_event
        self._anchors: dict[str, tuple[YamlValue, int]] = {}
        self._secrets_line: int | None = None

    def read(self) -> Node | None:
        """None if the file is not YAML that a policy can be read from. The cause is then reported."""
        try:
            return self._only_document()
        except (yaml.YAMLError, _InvalidYaml) as error:
            position, message = _explain(error, self._source)
            self._leave_secrets(position.line + 1)
            self._problems.add(position, message)
            return None

    def _only_document(self) -> Node:
        root = Node(None, self._source, _StartMark(0, 0), _StartMark(0, 0))
        for event in iter(self._next, None):
            value = self._value(event, 0) if isinstance(event, yaml.NodeEvent) else None
            if value is not None:
                mark: Any = event.start_mark
                if root.value is not None:
                    raise _InvalidYaml(mark, "a policy is one YAML document: remove the `---` above")
                root = Node(value, self._source, mark, mark)
        return root

    def _value(self, event: Any, depth: int) -> YamlValue:
        kind, before = type(event), self.size
        value: YamlValue
        # Nearly every value is short text, too long for a null, that needs none of the checks below.
        if kind is ScalarEvent and event.tag is event.anchor is None:
            short: str = event.value
            if 4 < len(short) < 64 and before < MAX_VALUES:
                self.size = before + 1
                return short
        if kind is AliasEvent:
            value = self._alias(event)
        elif event.tag and event.tag not in _TAGS:
            raise _InvalidYaml(
                event.start_mark, "YAML tags are not supported: quote a value that starts with !"
            )
        elif kind is ScalarEvent:
            text = event.value
            value = None if text in _NULLS and event.implicit[0] else text
            self.size += 1 + len(text) // 64
        elif depth == MAX_DEPTH:
            raise _InvalidYaml(event.start_mark, f"nested more than {MAX_DEPTH} levels deep")
        else:
            self.size += 1
            value = self._mapping(depth + 1) if kind is MappingStartEvent else self._list(depth + 1)
        if self.size > MAX_VALUES:
            message = f"the policy holds over {MAX_VALUES:,} values, with its aliases expanded"
            self._problems.stop(position_at(self._source, event.start_mark), message)
        if event.anchor and kind is not AliasEvent:
            self._anchors[event.anchor] = value, self.size - before
        return value

    def _alias(self, event: Any) -> YamlValue:
        if event.anchor not in self._anchors:
            raise _InvalidYaml(event.start_mark, f"no anchor of this name is complete above; {_QUOTE_STAR}")
        value, size = self._anchors[event.anchor]
        self.size += size
        return value

    def _list(self, depth: int) -> YamlList:
        items = YamlList()
        items.marks = []
        while type(event := self._next()) is not SequenceEndEvent:
            items.append(self._value(event, depth))
            items.marks.append(event.start_mark)
        return items

    def _mapping(self, depth: int) -> YamlMapping:
        entries = YamlMapping()
        entries.marks = {}
        while type(event := self._next()) is not MappingEndEvent:
            plain = type(event) is ScalarEvent and not event.anchor and not event.tag
            key, mark = event.value if plain else self._value(event, depth), event.start_mark
            if type(key) is not str:
                raise _InvalidYaml(mark, "a key must be text: quote a value that starts with [ or {")
            if key in entries:
                message = f"{quote(key)} is repeated: it is already on line {entries.marks[key][1].line + 1}"
                self._problems.add(position_at(self._source, mark), message)
            if depth == 1:
                self._enter_section(key, mark)
            event = self._next()
            entries[key], entries.marks[key] = self._value(event, depth), (event.start_mark, mark)
        if depth == 1:
            end: Any = event.start_mark
            self._leave_secrets(end.line + 2)
        if "<<" in entries:
            self._merge(entries)
        return entries

    def _merge(self, into: YamlMapping) -> None:
        merged = into.pop("<<")
        for other in merged if isinstance(merged, YamlList) else [merged]:
            if not isinstance(other, YamlMapping):
                position = position_at(self._source, into.marks["<<"][0])
                self._problems.add(position, "`<<` takes a mapping or a list of them, as in `<<: *name`")
                continue
            for key in [key for key in other if key not in into]:
                into[key], into.marks[key] = other[key], other.marks[key]

    def _enter_section(self, key: str, mark: YamlMark) -> None:
        self._leave_secrets(mark.line + 1)
        if key in ("secrets", "clients"):
            self._secrets_line = mark.line + 1

    def _leave_secrets(self, next_line: int) -> None:
        first = self._secrets_line
        if first is not None:
            self._source.private_lines.append(range(first, max(next_line, first + 1)))
        self._secrets_line = None


def _explain(error: Any, source: SourceFile) -> tuple[FilePosition, str]:
    if isinstance(error, _InvalidYaml):
        return position_at(source, error.mark), error.message
    if not isinstance(error, yaml.MarkedYAMLError):
        before = source.lines(error.position)
        position = FilePosition(source, len(before), len(before[-1]) + 1)
        position.keep_private()
        return position, f"this is not plain UTF-8 text ({error.reason}): save the file as UTF-8"
    context = error.context or ""
    starts_there = context.endswith(("alias", "simple key", "quoted scalar"))
    mark: Any = error.context_mark if starts_there else error.problem_mark
    position = position_at(source, mark)
    line = source.line(position.line)
    if line.lstrip().startswith("```"):
        return position, "this is a Markdown code fence: remove the lines that start with ```"
    if context.endswith("alias"):
        return position, _QUOTE_STAR
    if "\t" in line[: len(line) - len(line.lstrip())] or line[mark.column :].startswith("\t"):
        return position, "YAML does not allow a tab here: indent with spaces"
    # The parser takes such a space for text, and only stumbles on a later line.
    for number in range(position.line, max(0, position.line - 20), -1):
        odd = _ODD_SPACE.match(source.line(number))
        if odd:
            message = f"YAML does not take U+{ord(odd[1]):04X} for a space: type a plain space in its place"
            return FilePosition(source, number, odd.end()), message
    cause = error.problem
    if error.context_mark and error.context_mark.line != mark.line:
        cause = f"{cause} {context} that starts on line {error.context_mark.line + 1}"
    return position, f"invalid YAML: {cause}; check the indentation, and quote values that hold punctuation"
