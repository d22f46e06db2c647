"""Edits to a policy's text that leave every other character, and so every comment, where it was.

The text is that of a policy that has loaded, so it is sound YAML of bounded depth and size.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from exitgate.review.learning.writing import Value, block, flow

_BREAK = re.compile("[\n\x85\u2028\u2029]")
_COMMENT = re.compile(r"(?<!\S)#.*")


@dataclass(eq=False)
class Part:
    """A node, and the stretch of text that holds it."""

    kind: Literal["text", "list", "map", "alias"]
    start: int
    end: int
    column: int
    text: str = ""
    anchor: str | None = None
    in_flow: bool = False
    """Whether a collection is written in brackets."""
    children: list["Part"] = field(default_factory=list)
    """A list's items, a mapping's keys and values in turn, or what an alias stands for."""

    @property
    def target(self) -> "Part":
        return self.children[0] if self.kind == "alias" else self

    def own(self) -> dict[str, tuple["Part", "Part"]]:
        pairs = zip(self.children[::2], self.children[1::2], strict=True) if self.kind == "map" else ()
        return {key.target.text: (key, value) for key, value in pairs}

    def entries(self) -> dict[str, "Part"]:
        """With aliases followed and merge keys applied."""
        found = {key: value for key, (_, value) in self.target.own().items()}
        for other in merged.items() if (merged := found.pop("<<", None)) else ():
            found = other.entries() | found
        return found

    def items(self) -> list["Part"]:
        """One value stands for a list of one."""
        return [item.target for item in self.target.children] if self.target.kind == "list" else [self.target]


class Source:
    def __init__(self, text: str) -> None:
        self._text = re.sub(r"\r\n?", "\n", text).removesuffix("\n") + "\n"
        self._line_starts = [0, *(found.end() for found in _BREAK.finditer(self._text))]
        self._anchors: dict[str, Part] = {}
        self._aliases: list[Part] = []
        self._edits: list[tuple[int, int, str]] = []
        self._removed: list[range] = []
        events = yaml.parse(self._text, yaml.CBaseLoader)
        parts = (self._part(event, events) for event in events if isinstance(event, yaml.NodeEvent))
        self.root = next(part for part in parts if part.kind == "map")

    def put(self, mapping: Part, entries: Mapping[str, Value]) -> None:
        """Gives this mapping the keys as its own, whatever it held or inherited."""
        if mapping.kind == "alias":
            pairs = flow(entries, mapping.column)
            self._edits += [
                (mapping.start, mapping.start, "{<<: "),
                (mapping.end, mapping.end, f",{pairs}}}"),
            ]
            return
        own = mapping.own()
        for key in entries.keys() & own.keys():
            self._replace(mapping, *own[key], {key: entries[key]})
        if new := {key: value for key, value in entries.items() if key not in own}:
            self._append(mapping, new)

    def set_text(self, part: Part, text: str) -> None:
        anchor = f"&{part.anchor} " if part.anchor else ""
        ending = "\n" if self._text[part.end - 1] == "\n" else ""
        if (
            edit := (part.start, part.end, anchor + json.dumps(text, ensure_ascii=False) + ending)
        ) not in self._edits:
            self._edits.append(edit)

    def edited(self) -> str:
        pieces, position = [], 0
        for start, end, text in sorted([*self._edits, *self._orphans()], key=lambda edit: edit[:2]):
            pieces += [self._text[position:start], text]
            position = end
        return "".join([*pieces, self._text[position:]])

    def _replace(self, mapping: Part, key: Part, value: Part, entry: Mapping[str, Value]) -> None:
        end = value.end if mapping.in_flow else self._line_end(value.end)
        kept = "".join(f"{text}\n{' ' * key.column}" for text in _COMMENT.findall(self._text, key.start, end))
        written = flow(entry, key.column) if mapping.in_flow else block(entry, key.column)
        self._edits.append((key.start, end, kept + written.lstrip()))
        self._removed.append(range(key.start, end))

    def _append(self, mapping: Part, entries: Mapping[str, Value]) -> None:
        if not mapping.in_flow:
            end = self._line_end(mapping.end)
            self._edits.append((end, end, block(entries, mapping.children[0].column)))
        elif mapping.children:
            end = mapping.children[-1].end
            self._edits.append((end, end, "," + flow(entries, mapping.children[0].column)))
        else:
            self._edits.append((mapping.end - 1, mapping.end - 1, flow(entries, mapping.column + 1)))

    def _orphans(self) -> Iterator[tuple[int, int, str]]:
        """An alias whose anchor was in a replaced list of text gets what that held."""
        for alias in self._aliases:
            lost, gone = (any(part.start in span for span in self._removed) for part in (alias.target, alias))
            if lost and not gone:
                texts: Sequence[str] = [item.text for item in alias.items()]
                held = texts if alias.target.kind == "list" else texts[0]
                yield alias.start, alias.end, json.dumps(held, ensure_ascii=False)

    def _line_end(self, position: int) -> int:
        # A block scalar ends after its line break.
        return self._text.index("\n", position - 1)

    def _part(self, event: Any, events: Iterator[Any]) -> Part:
        part = Part("text", self._at(event.start_mark), self._at(event.end_mark), event.start_mark.column)
        if isinstance(event, yaml.AliasEvent):
            part.kind, part.children = "alias", [self._anchors[str(event.anchor)]]
            self._aliases.append(part)
            return part
        if isinstance(event, yaml.ScalarEvent):
            part.text = event.value
        else:
            part.kind = "map" if isinstance(event, yaml.MappingStartEvent) else "list"
            part.in_flow = bool(event.flow_style)
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                part.children.append(self._part(inner, events))
            part.end = self._at(inner.end_mark) if part.in_flow else part.children[-1].end
        if event.anchor:
            part.anchor, self._anchors[event.anchor] = event.anchor, part
        return part

    def _at(self, mark: Any) -> int:
        return self._line_starts[int(mark.line)] + int(mark.column)
