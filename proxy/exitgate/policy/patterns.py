"""Path patterns. Matching never backtracks: its cost is at most the path's length times the pattern's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Self

from exitgate.policy.readings import fold_case

STAR = "\u0100"
"""Stands for a rule's `*`. It is outside latin-1, so no path can hold it and a literal star stays literal."""
ANY_SEGMENTS = STAR * 2
"""Only `**` matches this segment, so a pattern matches a rule's path only if it covers all of it."""

type SegmentGlob = str | tuple[str, ...]
"""One segment: its text, or the pieces of text round its stars."""
type SegmentRun = tuple[SegmentGlob, ...]

_LONE_STAR = ("", "")


@dataclass(frozen=True, slots=True)
class PathPattern:
    runs: tuple[SegmentRun, ...]
    """The stretches of segments between one `**` and the next."""
    restrictive: bool
    """For `deny` and `ask`: it takes case-folded paths, and a lone `*` matches an empty segment too."""
    prefix: list[str] = field(compare=False)
    """The segments before its first star. Most paths that it does not match differ there."""

    @classmethod
    def compile(cls, path: str, *, restrictive: bool) -> Self:
        runs: list[list[SegmentGlob]] = [[]]
        for segment in (path.removesuffix("/") if restrictive else path).split("/"):
            if segment == ANY_SEGMENTS:
                runs.append([])
            elif STAR in segment:
                pieces = segment.split(STAR)
                runs[-1].append(tuple(map(fold_case, pieces) if restrictive else pieces))
            else:
                runs[-1].append(fold_case(segment) if restrictive else segment)
        prefix = [str(glob) for glob in takewhile(lambda glob: isinstance(glob, str), runs[0])]
        return cls(tuple(map(tuple, runs)), restrictive, prefix)

    def matches(self, segments: list[str]) -> bool:
        if segments[: len(self.prefix)] != self.prefix:
            return False
        if self._spans(segments):
            return True
        return self.restrictive and not segments[-1] and self._spans(segments[:-1])

    def _spans(self, segments: Sequence[str]) -> bool:
        first, last = self.runs[0], self.runs[-1]
        if len(self.runs) == 1:
            return len(segments) == len(first) and self._fits(first, segments, 0)
        start, end = len(first), len(segments) - len(last)
        if start > end or not (self._fits(first, segments, 0) and self._fits(last, segments, end)):
            return False
        # The leftmost place for a run leaves the most room for the rest, so no other need be tried.
        for run in self.runs[1:-1]:
            while start + len(run) <= end and not self._fits(run, segments, start):
                start += 1
            start += len(run)
        return start <= end

    def _fits(self, run: SegmentRun, segments: Sequence[str], start: int) -> bool:
        for index, glob in enumerate(run, start):
            segment = segments[index]
            if isinstance(glob, str):
                if glob != segment:
                    return False
            elif segment == ANY_SEGMENTS:
                return False
            elif glob == _LONE_STAR:
                if not (segment or self.restrictive):
                    return False
            elif not fits_pieces(glob, segment):
                return False
        return True


def fits_pieces(pieces: tuple[str, ...], segment: str) -> bool:
    start, end = len(pieces[0]), len(segment) - len(pieces[-1])
    if start > end or not (segment.startswith(pieces[0]) and segment.endswith(pieces[-1])):
        return False
    for piece in pieces[1:-1]:
        start = segment.find(piece, start, end)
        if start < 0:
            return False
        start += len(piece)
    return True
