"""Folding many paths that differ in one segment into one, as with the packages of an index."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

from exitgate.review.learning.shapes import extension, is_identifier

MANY = 8
_SEPARATOR = re.compile(r"(/|%2F)")

type Parts = tuple[str, ...]
"""Segments at the even places, and between them their separators."""


def fold_siblings(paths: Counter[str], *, read: bool, banned: Callable[[str], bool]) -> Counter[str]:
    counts = Counter({tuple(_SEPARATOR.split(path)): number for path, number in paths.items()})
    size = None
    while size != len(counts):
        size = len(counts)
        for index in range(max(map(len, counts), default=0) - 1, 0, -2):
            _fold_at(counts, index, read, banned)
    return Counter({"".join(parts): number for parts, number in counts.items()})


def _fold_at(counts: Counter[Parts], index: int, read: bool, banned: Callable[[str], bool]) -> None:
    families: defaultdict[Parts, list[Parts]] = defaultdict(list)
    for parts in counts:
        if index < len(parts) and _may_fold(parts, index, read):
            families[_folded(parts, index)].append(parts)
    for folded, members in families.items():
        enough = folded in counts or len({parts[index] for parts in members}) >= MANY
        if enough and not banned("".join(folded)):
            total = sum(counts.pop(parts) for parts in members)
            counts[folded] += total


def _may_fold(parts: Parts, index: int, read: bool) -> bool:
    segment = parts[index]
    # A wildcard would not cover the other readings of such a segment.
    if segment in ("", ".", "..") or re.search(r"[;\\]|%(?:[01].|2[035E]|3[BF]|5C)", segment):
        return False
    if read:
        return not (segment.endswith(".git") or parts[-3:] == ("info", "/", "refs"))
    return index > 2 and (is_identifier(segment) or (index == len(parts) - 1 and bool(extension(segment))))


def _folded(parts: Parts, index: int) -> Parts:
    name, last = parts[index], parts[-1]
    if index == len(parts) - 1:
        return (*parts[:index], "*" + extension(name))
    # A package's file repeats its name: /left-pad/-/left-pad-*.tgz.
    if last.startswith(name) and "*" in last:
        last = "*" + extension(last)
    return (*parts[:index], "*", *parts[index + 1 : -1], last)
