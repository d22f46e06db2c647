"""Finding the policy's secrets, well-known keys and the policy's `patterns` in a body.

Data is searched in blocks at fixed offsets, each with a view of what is around it. So the finds are the
same however the data arrives, and what a stream holds back is a matter of counting bytes. Were it to hold
back only what might begin a secret, the sandbox could spell the secret out.

A quick search says which kinds a block may hold. Only then are its escapes undone, for the exact search.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, Protocol

from exitgate.credentials.finder import PlaceholderFinder
from exitgate.credentials.mask.index import FormIndex
from exitgate.credentials.mask.masker import NamedForm
from exitgate.credentials.scan.escapes import Unescaped
from exitgate.credentials.scan.fingerprints import fingerprint
from exitgate.credentials.scan.kinds import KINDS, PRIVATE_KEY, KeyMatch, keys_of, private_keys_in
from exitgate.credentials.scan.private_keys import BODY_HINT, HEADER
from exitgate.policy.model import Policy
from exitgate.policy.scan_patterns import PatternSearch, PatternSet, ScanPattern, however_escaped

BLOCK = 56 * 1024
AHEAD = 8 * 1024
"""A key that is no longer than this is seen whole, wherever it starts."""
MAX_MATCHES = 6000
"""Of the policy's patterns, in one block. Other clients wait while a block is searched."""
UNSCANNED = "unscanned"
"""The kind of a find that is a whole block, which has more matches than that. It has no fingerprint."""
_BEHIND = 1024
_FIRST_PATTERN = len(KINDS) + 1

type _Part = tuple[int, int, bytes]
"""Where it starts, where the next starts, and its text without the placeholder between the two."""


class KnownSecrets(Protocol):
    """A `Keyring`, which itself imports this package."""

    finder: PlaceholderFinder

    def shared_forms(self) -> FormIndex: ...

    def job_forms(self) -> list[NamedForm]: ...


class Find(NamedTuple):
    start: int
    end: int
    kind: str
    fingerprint: str


class _TooManyMatches(Exception):
    pass


class Scanner:
    def __init__(self, policy: Policy, keyring: KnownSecrets, key: bytes) -> None:
        """The first with these patterns compiles them, so make it off the event loop."""
        self._settings = policy.scanning
        self._keyring = keyring
        self._key = key
        self._quick, self._searches = _compile(tuple(each.regex for each in policy.scanning.patterns))

    def find(self, data: bytes) -> list[Find]:
        """In order, and none overlaps another."""
        return self.stream().finish(data)[1]

    def stream(self) -> "ScanStream":
        return ScanStream(self)

    def search(self, window: bytes) -> list[Find]:
        """All that one block and its surroundings hold. These finds may overlap."""
        secrets = list(self._secrets(window))
        numbers = self._quick.matching(window)
        if not (secrets or numbers):
            return []
        unescaped = Unescaped(window)
        parts = self._between_placeholders(unescaped.text)
        text = b"".join(part.ljust(end - start, b"\n") for start, end, part in parts)
        keys = list(keys_of([KINDS[number] for number in numbers if number < len(KINDS)], text))
        keys += private_keys_in(text)

        excused = self._settings.excused
        found = [(unescaped.whole_escapes(key.start, key.end), key, excused) for key in secrets]
        found += [(unescaped.as_sent(key.start, key.end), key, excused) for key in keys]
        matches = list(islice(self._matches(numbers, parts), MAX_MATCHES + 1))
        if len(matches) > MAX_MATCHES:
            raise _TooManyMatches
        found += [(unescaped.as_sent(key.start, key.end), key, pattern.excused) for key, pattern in matches]
        prints = {value: fingerprint(self._key, value) for value in {key.value for _, key, _ in found}}
        return [
            Find(*span, key.kind, prints[key.value])
            for span, key, excuses in found
            if prints[key.value] not in excuses
        ]

    def _secrets(self, window: bytes) -> Iterator[KeyMatch]:
        likely = self._keyring.shared_forms().anchored_in(window)
        # A job has few values of its own, and a plain search for them needs no compiling.
        likely += [each for each in self._keyring.job_forms() if each.form.anchor in window]
        for name, value, form in likely:
            for start, end in form.spans(window):
                yield KeyMatch(start, end, f"secret:{name}", value.reveal())

    def _matches(self, numbers: list[int], parts: list[_Part]) -> Iterator[tuple[KeyMatch, ScanPattern]]:
        """Each part is searched by itself, so that no match takes in a placeholder."""
        for index in (number - _FIRST_PATTERN for number in numbers if number >= _FIRST_PATTERN):
            pattern = self._settings.patterns[index]
            for offset, _, text in parts:
                for start, end in self._searches[index].spans(text):
                    yield KeyMatch(offset + start, offset + end, pattern.name, text[start:end]), pattern

    def _between_placeholders(self, text: bytes) -> list[_Part]:
        parts, position = [], 0
        for start, end in sorted((hit.start, hit.end) for hit in self._keyring.finder.find(text)):
            if end > position:
                parts.append((position, end, text[position:start]))
                position = end
        return [*parts, (position, len(text), text[position:])]


class ScanStream:
    """Each call gives the bytes that may now go on, and the finds in them, with offsets into them."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._reset()

    def _reset(self) -> None:
        # All offsets count from the start of the data. The buffer begins at `_base`.
        self._buffer = bytearray()
        self._base = 0
        self._searched = 0
        self._released = 0
        self._covered = 0
        self._later_lines: list[Find] = []

    def feed(self, chunk: bytes) -> tuple[bytes, list[Find]]:
        self._buffer += chunk
        return self._advance(BLOCK + AHEAD)

    def flush(self) -> tuple[bytes, list[Find]]:
        """Ends a body or a message. The stream can then take the next."""
        return self.finish(b"")

    def finish(self, chunk: bytes) -> tuple[bytes, list[Find]]:
        self._buffer += chunk
        result = self._advance(1)
        self._reset()
        return result

    def _advance(self, needed: int) -> tuple[bytes, list[Find]]:
        finds: list[Find] = []
        while self._base + len(self._buffer) - self._searched >= needed:
            finds += self._next_block()
        end = max(self._searched, self._covered)
        released = self._slice(self._released, end)
        self._released = end
        keep_from = max(0, self._searched - _BEHIND)
        del self._buffer[: keep_from - self._base]
        self._base = keep_from
        return released, finds

    def _next_block(self) -> Iterator[Find]:
        first, origin = self._searched, max(0, self._searched - _BEHIND)
        self._searched += BLOCK
        window = self._slice(origin, self._searched + AHEAD)
        try:
            finds = [
                Find(origin + start, origin + end, kind, name)
                for start, end, kind, name in self._scanner.search(window)
            ]
        except _TooManyMatches:
            finds = [Find(first, min(self._searched, origin + len(window)), UNSCANNED, "")]
        finds += self._later_lines
        # A private key's lines may be a find each, and the next block may not see the key's first line.
        begun = {
            each.fingerprint for each in finds if each.kind == PRIVATE_KEY and each.start < self._searched
        }
        self._later_lines = [
            each for each in finds if each.fingerprint in begun and each.start >= self._searched
        ]
        for find in sorted(finds, key=lambda find: (find.start, -find.end)):
            start, end = find.start, find.end
            if not first <= start < self._searched:
                continue
            if end > self._covered:  # Of one that overlaps an earlier one, the rest counts.
                start, self._covered = max(start, self._covered), end
                yield Find(start - self._released, end - self._released, find.kind, find.fingerprint)

    def _slice(self, start: int, end: int) -> bytes:
        return bytes(memoryview(self._buffer)[start - self._base : end - self._base])


@lru_cache(maxsize=8)
def _compile(regexes: tuple[str, ...]) -> tuple[PatternSet, list[PatternSearch]]:
    """The quick search has KINDS first, then private keys, then the policy's patterns."""
    kinds = [f"(?:{however_escaped(kind.prefix)}){kind.hint}" for kind in KINDS]
    quick = PatternSet([*kinds, however_escaped(HEADER) + BODY_HINT, *map(however_escaped, regexes)])
    return quick, [PatternSearch(regex) for regex in regexes]
