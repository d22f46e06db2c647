"""JSON in request bodies, read in one of two ways.

`parse_json` is for rules: it gives the document, and refuses one that origins could read differently.
`members` is for secrets: it gives every member, repeated ones too, with its position, so that one can be
replaced in place. To it, an array at the top is a batch, in which each object is a document.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from exitgate import collector

MAX_FIELDS = 10_000
MAX_NAME_BYTES = 256 * 1024
"""Of all the fields' names together."""
_BETWEEN = re.compile(r"[\s,:\ufeff]*")

type Json = dict[str, Json] | list[Json] | str | int | float | bool | None


class UnreadableJson(Exception):
    """The message completes "it cannot be read, because", and quotes nothing of the document."""


class JsonMember(NamedTuple):
    path: str
    """The keys that lead to it, joined by dots."""
    value: object
    start: int
    """Of the value, in characters."""
    end: int


class TooManyFields(Exception):
    pass


@collector.paused()
def members(text: str, depth: int) -> list[JsonMember]:
    """Down to `depth` objects below the top. Raises ValueError unless the text is JSON."""
    # Numbers are never needed, and a long one is slow to convert.
    decoder = json.JSONDecoder(parse_int=len)
    try:
        decoder.decode(text.removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError("nested too deeply") from None
    start = _skip(text, 0)
    starts = [item.start for item in limited(_items(decoder, text, start))] if text[start] == "[" else [start]
    found = (member for start in starts for member in _members(decoder, text, start, "", depth))
    return limited(found, lambda member: len(member.path))


def limited[T](items: Iterator[T], name_size: Callable[[T], int] = lambda item: 0) -> list[T]:
    """Reading a body field by field holds up every other request."""
    taken, names = [], 0
    for item in items:
        taken.append(item)
        names += name_size(item)
        if len(taken) > MAX_FIELDS or names > MAX_NAME_BYTES:
            raise TooManyFields
    return taken


def _members(
    decoder: json.JSONDecoder, text: str, start: int, prefix: str, depth: int
) -> Iterator[JsonMember]:
    if text[start] != "{":
        return
    items = _items(decoder, text, start)
    for key in items:
        member = next(items)._replace(path=f"{prefix}{key.value}")
        yield member
        if depth:
            yield from _members(decoder, text, member.start, f"{member.path}.", depth - 1)


def _items(decoder: json.JSONDecoder, text: str, start: int) -> Iterator[JsonMember]:
    """An array's values, or an object's keys and values in turn."""
    position = start + 1
    while text[start := _skip(text, position)] not in "]}":
        value, position = decoder.raw_decode(text, start)
        yield JsonMember("", value, start, position)


def _skip(text: str, position: int) -> int:
    found = _BETWEEN.match(text, position)
    return found.end() if found else position


def parse_json(text: str) -> Json:
    """Refuses what origins could read in different ways. A long integer is cut to 18 characters."""
    try:
        document: Json = json.loads(
            text, object_pairs_hook=_unique_keys, parse_int=_short_int, parse_constant=_refuse_constant
        )
    except (ValueError, RecursionError):
        raise UnreadableJson("it is not valid JSON, or is nested too deeply") from None
    return document


def member(parent: Json, key: str) -> Json:
    """The value under a key. Some origins ignore the case of keys, so another spelling of it is refused."""
    if not isinstance(parent, dict):
        return None
    short = (name for name in parent if len(name) <= len(key))  # Folding is slow, and never shortens.
    if any(name != key and name.upper().casefold() == key.casefold() for name in short):
        raise UnreadableJson(f"it has the key {key} in another letter case")
    return parent.get(key)


def _unique_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    by_key = dict(pairs)
    if len(by_key) != len(pairs):
        raise UnreadableJson("a key is repeated in its JSON")
    if "\0" in "".join(by_key):  # A parser in C ends the key there.
        raise UnreadableJson("a key in its JSON holds a NUL")
    return by_key


def _short_int(digits: str) -> int:
    """A long one is slow to convert."""
    return int(digits[:18])


def _refuse_constant(constant: str) -> None:
    """NaN and Infinity, which Python takes and JSON does not have."""
    raise ValueError
