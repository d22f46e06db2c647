"""The policy's `patterns`, and the two engines that search for them. Neither ever backtracks.

Hyperscan says quickly whether a pattern may match, and RE2 says where. Hyperscan can be asked where too, with
HS_FLAG_SOM_LEFTMOST, but that crashes the process for `a+b` on a long run of `a`.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

MAX_LENGTH = 1000
MAX_REPEAT = 256
_MAX_PROGRAM = 1000
"""At worst, RE2 follows every instruction of a pattern's program for every byte."""
_MANY = 100
_NEAR = 256
_TOKEN = re.compile(
    r"\\x[0-9A-Fa-f]{2}|\\.|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\]"
    r"|\(\?P?<\w+>|\(\?[a-z-]*[:)#]|\{[0-9]+,?[0-9]*\}|.",
    re.DOTALL,
)
_UNSUPPORTED = re.compile(r"\\[0-9QECgkpPx]|\(\?[a-z-]*x.*|\(\?#")
"""Back-references, and syntax that `however_escaped` would misread."""
_EDGES = ("^", "$", r"\b", r"\B", r"\A", r"\Z", r"\z")
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9]|\\d|\[(?:[A-Za-z0-9]|a-[fz]|A-[FZ]|0-9)+\]")
_SIGN = re.compile(r"[^.]|\\[^A-Za-z0-9]")
_NOT_ASCII = r"[\x80-\xff]+|(?:%(?:25)*[89A-Fa-f][0-9A-Fa-f])+|\\+u[0-9A-Fa-f]{4}"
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


class PatternSet:
    def __init__(self, regexes: Sequence[str]) -> None:
        """Raises ValueError with what is wrong."""
        import hyperscan

        self._database = hyperscan.Database() if regexes else None
        self._lock = threading.Lock()  # A database has room for one search at a time.
        flags = hyperscan.HS_FLAG_SINGLEMATCH | hyperscan.HS_FLAG_PREFILTER | hyperscan.HS_FLAG_DOTALL
        try:
            if self._database:
                self._database.compile(
                    [each.encode() for each in regexes], ids=list(range(len(regexes))), flags=flags
                )
        except hyperscan.error as error:
            raise ValueError(str(error)) from None

    def matching(self, data: bytes) -> list[int]:
        """The numbers of the patterns that match, and perhaps of some that nearly do."""
        numbers: list[int] = []
        if self._database:
            with self._lock:
                self._database.scan(data, lambda number, *_: numbers.append(number))
        return sorted(numbers)


class PatternSearch:
    def __init__(self, regex: str) -> None:
        """Raises ValueError with what is wrong."""
        import re2

        options = re2.Options()
        options.log_errors = False
        options.never_capture = True
        try:
            re2.compile(regex, options)  # Alone first, so that an error quotes only the user's text.
            self._pattern = re2.compile(f"(?m){regex}".encode(), options)
        except re2.error as error:
            said = error.args[0]
            raise ValueError(said.decode(errors="replace") if isinstance(said, bytes) else said) from None
        if self._pattern.programsize > _MAX_PROGRAM:
            raise ValueError("too large")
        self._names_quotes = '"' in regex

    def spans(self, text: bytes) -> Iterator[tuple[int, int]]:
        """The text has had its escapes undone."""
        if not self._names_quotes:  # So that `.+` and `\S+` stop at the end of a JSON string.
            text = text.replace(b'"', b"\n")
        position = count = 0
        while span := self._next(text, position, crowded=count > _MANY):
            yield span
            position, count = span[1], count + 1

    def _next(self, text: bytes, position: int, *, crowded: bool) -> tuple[int, int] | None:
        """To settle a match of `a(.*;)?`, RE2 reads to the line's end. It must not do so for each of many."""
        found = self._pattern.search(text, position, position + 2 * _NEAR) if crowded else None
        if found is None or found.end() > position + _NEAR:
            found = self._pattern.search(text, position)
        return found.span() if found and found.end() > position else None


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
        PatternSearch(regex)
        PatternSet([however_escaped(regex)])
    except ValueError as error:
        said = str(error).rstrip(".")
        if "empty" in said.lower():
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
        return "(?:)"
    if token[0] in "(){|?*+" or _NEVER_ESCAPED.fullmatch(token):
        return token
    if not token.isascii():
        return f"(?:.|{_NOT_ASCII}|{_ANY_ESCAPE})" if token[0] == "[" else f"(?:{_NOT_ASCII})"
    if _SIGN.fullmatch(token):
        code = f"(?i:{ord(token[-1]):02x})"
        short = rf"|\\+{token}" if token[-1] in '"/\\' else ""
        return rf"(?:{token}|%(?:25)*{code}|\\+u00{code}{short})"
    wide = f"|{_NOT_ASCII}" if token.startswith((".", "[^", r"\S", r"\W", r"\D")) else ""
    return f"(?:{token}|{_ANY_ESCAPE}{wide})"
