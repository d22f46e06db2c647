"""The policy's `patterns`, and searching with Hyperscan, which takes linear time whatever the pattern."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

MAX_LENGTH = 1000
MAX_REPEAT = 1000
_TOKEN = re.compile(
    r"\\x[0-9A-Fa-f]{2}|\\.|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\]"
    r"|\(\?P?<\w+>|\(\?[a-z-]*[:)#]|\{[0-9]+,?[0-9]*\}|.",
    re.DOTALL,
)
_UNSUPPORTED = re.compile(r"\\[0-9QEcgkopPxGKRX]|\(\?[a-z-]*x.*|\(\?#")
"""Back-references, and syntax that `however_escaped` would misread."""
_EDGES = ("^", "$", r"\b", r"\B", r"\A", r"\Z", r"\z")
_ANY_ESCAPE = r"%(?:25)*[0-9A-Fa-f]{2}|\\+(?:u[0-9A-Fa-f]{4}|[^u])"


@dataclass(frozen=True, slots=True)
class ScanPattern:
    name: str
    regex: str
    excused: frozenset[str] = frozenset()
    """The fingerprints that are no finds of this pattern."""


@dataclass(frozen=True, slots=True)
class ScanSettings:
    patterns: tuple[ScanPattern, ...] = ()
    excused: frozenset[str] = frozenset()
    """The fingerprints that are no finds of a secret or of a built-in kind."""

    def within(self, ceiling: "ScanSettings", *, ceiling_scans: bool) -> "ScanSettings":
        """A team's excuses hold for its own patterns, and for the rest only if the ceiling scans nothing."""
        own = (replace(each, excused=each.excused | ceiling.excused) for each in self.patterns)
        excused = ceiling.excused if ceiling_scans else ceiling.excused | self.excused
        return ScanSettings((*ceiling.patterns, *own), excused)


class _Database:
    def __init__(self, regexes: Sequence[str], *, with_starts: bool) -> None:
        """Raises ValueError with what is wrong."""
        import hyperscan

        flags = hyperscan.HS_FLAG_SINGLEMATCH | hyperscan.HS_FLAG_PREFILTER
        if with_starts:
            flags = hyperscan.HS_FLAG_SOM_LEFTMOST | hyperscan.HS_FLAG_MULTILINE
        self._database = hyperscan.Database()
        self._lock = threading.Lock()  # A database has room for one search at a time.
        try:
            self._database.compile(
                [regex.encode() for regex in regexes], ids=list(range(len(regexes))), flags=flags
            )
        except hyperscan.error as error:
            raise ValueError(str(error)) from None

    def scan(self, data: bytes, on_match: Callable[[int, int, int, int, object], None]) -> None:
        with self._lock:
            self._database.scan(data, on_match)


class PatternSet:
    def __init__(self, regexes: Sequence[str]) -> None:
        self._database = _Database(regexes, with_starts=False) if regexes else None

    def matching(self, data: bytes) -> list[int]:
        """The numbers of the patterns that match, and perhaps of some that nearly do."""
        numbers: list[int] = []
        if self._database:
            self._database.scan(data, lambda number, _start, _end, _flags, _context: numbers.append(number))
        return sorted(numbers)


class PatternSearch:
    def __init__(self, regex: str) -> None:
        self._exact = _Database([regex], with_starts=True)
        self._quick = PatternSet([however_escaped(regex)])
        self._names_quotes = '"' in regex

    def may_match(self, sent: bytes) -> bool:
        return bool(self._quick.matching(sent))

    def spans(self, text: bytes) -> list[tuple[int, int]]:
        """The longest match from each start, with none overlapping. The text has had its escapes undone."""
        ends: dict[int, int] = {}
        if not self._names_quotes:  # So that `.+` and `\S+` stop at the end of a JSON string.
            text = text.replace(b'"', b"\n")
        self._exact.scan(text, lambda _number, start, end, _flags, _context: ends.__setitem__(start, end))
        spans: list[tuple[int, int]] = []
        for start in sorted(ends):
            if not spans or start >= spans[-1][1]:
                spans.append((start, ends[start]))
        return spans


@lru_cache(maxsize=1024)
def compiled(regex: str) -> PatternSearch:
    """Raises ValueError with what is wrong."""
    return PatternSearch(regex)


def flaw_in(regex: str) -> str | None:
    """Why it cannot be one of `patterns`, as the rest of a sentence."""
    if len(regex) > MAX_LENGTH or not regex.isprintable():
        return f"must be one line of at most {MAX_LENGTH} printable characters"
    for token in _TOKEN.findall(regex):
        if _UNSUPPORTED.fullmatch(token):
            return f"has {token}: back-references, and the rarer escapes and flags, are not supported"
        if token[0] == "{" and any(int(count) > MAX_REPEAT for count in re.findall("[0-9]+", token)):
            return f"repeats something more than {MAX_REPEAT} times: use a smaller bound, or +"
    try:
        compiled(regex)
    except ValueError as error:
        said = str(error).rstrip(".")
        if "empty" in said:
            return "matches the empty string, and so matches everywhere: use + in place of * or ?"
        if "too large" in said or "limit" in said:
            return "is too complex: begin it with fixed text, and use + or small bounds, as in {8,32}"
        return f"cannot be used: {said}"
    return None


def however_escaped(regex: str) -> str:
    """A pattern that matches wherever this one would, once JSON's escapes and percent escapes are undone.

    No encoder escapes an ASCII letter or digit, so those stay as they are, and keep the search quick.
    """
    return "".join(map(_or_escaped, _TOKEN.findall(regex)))


def _or_escaped(token: str) -> str:
    if token in _EDGES:
        return ""
    if token[0] in "(){|?*+" or re.fullmatch(
        r"[A-Za-z0-9]|\\d|\[(?:[A-Za-z0-9]|a-[fz]|A-[FZ]|0-9)+\]", token
    ):
        return token
    return f"(?:{token}|{_ANY_ESCAPE})" if token.isascii() else f"(?:{token}|(?:{_ANY_ESCAPE}){{1,4}})"
