"""Finding placeholders in what the sandbox sends, and putting other bytes in their place.

They are found in any letter case and with any of their characters percent-encoded.
Where two overlap, as fixed ones can, the first counts, and of two that begin together the longer.

A job's placeholder is its client's with other last characters. So one entry finds those of all its jobs.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

JOB_CHARS = 8
"""How many of a placeholder's characters are a job's own."""
_JOB_PART = rb"(?:[a-z0-9]|%%3[0-9]|%%[46][1-9a-f]|%%[57][0-9a]){%d}" % JOB_CHARS
_WORD = 4
_COVER = 2 * _WORD - 1


class SubstringIndex[T]:
    def __init__(self, entries: Iterable[tuple[bytes, T]]) -> None:
        self._entries: dict[bytes, list[tuple[int, T]]] = {}
        for number, (needle, entry) in enumerate(entries):
            self._entries.setdefault(needle, []).append((number, entry))
        self._short = {needle for needle in self._entries if len(needle) < _COVER}
        self._shortest = min(map(len, self._entries), default=0)
        self._short_sizes = set(map(len, self._short))
        self._by_word: dict[int, list[bytes]] = {}
        for needle in self._entries.keys() - self._short:
            for start in range(len(needle) - _COVER, len(needle) - _WORD + 1):
                word = int.from_bytes(needle[start : start + _WORD], sys.byteorder)
                self._by_word.setdefault(word, []).append(needle)

    def within(self, text: bytes) -> list[T]:
        """The entries whose strings occur in the text, in the order in which they were given."""
        if len(text) < self._shortest:
            return []
        words = memoryview(text)[: len(text) - len(text) % _WORD].cast("I")
        filed = self._by_word.keys() & words
        if not filed and not self._short:
            return []
        candidates = {needle for word in filed for needle in self._by_word[word]}
        if self._short:
            candidates |= self._short_candidates(text)
        found = [pair for needle in candidates if text.find(needle) >= 0 for pair in self._entries[needle]]
        return [entry for _, entry in sorted(found)]  # No two have the same number.

    def _short_candidates(self, text: bytes) -> set[bytes]:
        if len(self._short) <= len(text) * len(self._short_sizes):
            return self._short
        sizes = self._short_sizes
        return self._short & {text[at : at + size] for size in sizes for at in range(len(text) + 1)}


class PlaceholderMatch(NamedTuple):
    start: int
    end: int
    secret: str
    verbatim: bool
    equal_when_decoded: bool
    """It is the placeholder, in the same case, once its percent escapes are undone."""
    issued_to: str | None
    """The client whose placeholder it is. For a job's it is `some_job_of(client)`, but to that job itself."""


def some_job_of(client: str | None) -> str:
    """No client has this name."""
    return f"{client}/job"


class _Placeholder:
    def __init__(self, client: str | None, secret: str, text: str, *, of_jobs: bool) -> None:
        self.client = some_job_of(client) if of_jobs else client
        self.secret = secret
        self.text = text.encode()[:-JOB_CHARS] if of_jobs else text.encode()
        self._rest = _JOB_PART if of_jobs else b""

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        chars = (bytes([byte]) for byte in self.text)
        units = (b"(?:%%%02x|%%%02x|%b)" % (ord(c.lower()), ord(c.upper()), re.escape(c)) for c in chars)
        return re.compile(b"".join(units) + self._rest, re.IGNORECASE)

    def hits(self, data: bytes) -> Iterable[PlaceholderMatch]:
        for found in self._pattern.finditer(data):
            verbatim = found[0] == self.text
            equal_when_decoded = verbatim or unquote_to_bytes(found[0]) == self.text
            yield PlaceholderMatch(
                found.start(), found.end(), self.secret, verbatim, equal_when_decoded, self.client
            )


class PlaceholderFinder:
    def __init__(
        self, issued: Mapping[str | None, Mapping[str, str]], with_jobs: Collection[str] = ()
    ) -> None:
        """`issued` holds each client's placeholders, by secret. `with_jobs` names the clients with jobs."""
        known = [
            _Placeholder(client, secret, text, of_jobs=client in with_jobs)
            for client, own in issued.items()
            for secret, text in own.items()
        ]
        self._index = SubstringIndex((placeholder.text.lower(), placeholder) for placeholder in known)
        self.shortest: int = min((len(placeholder.text) for placeholder in known), default=sys.maxsize)
        """No shorter text holds one, however it is encoded."""

    def find(self, data: bytes) -> list[PlaceholderMatch]:
        if len(data) < self.shortest:
            return []
        readings = data + b"\n" + unquote_to_bytes(data) if data.count(b"%") else data
        present = self._index.within(readings.lower())
        if not present:
            return []
        found = [hit for placeholder in present for hit in placeholder.hits(data)]
        if len(found) == 1:
            return found
        hits: list[PlaceholderMatch] = []
        for hit in sorted(found, key=lambda hit: (hit.start, -hit.end)):
            if not hits or hit.start >= hits[-1].end:
                hits.append(hit)
        return hits


class JobFinder(PlaceholderFinder):
    """Finds what the policy's finder does, and tells one job's placeholders from those of other jobs."""

    def __init__(self, shared: PlaceholderFinder, client: str, own: Mapping[str, str]) -> None:
        self.shortest = shared.shortest
        self._shared = shared
        self._client = client
        self._own = own

    def find(self, data: bytes) -> list[PlaceholderMatch]:
        return [self._claim(hit, data[hit.start : hit.end]) for hit in self._shared.find(data)]

    def _claim(self, hit: PlaceholderMatch, sent: bytes) -> PlaceholderMatch:
        if hit.issued_to != some_job_of(self._client):
            return hit
        own, decoded = self._own[hit.secret].encode(), unquote_to_bytes(sent)
        if decoded.lower() != own.lower():
            return hit
        return PlaceholderMatch(hit.start, hit.end, hit.secret, sent == own, decoded == own, self._client)


def replace(data: bytes, hits: Iterable[PlaceholderMatch], by: Callable[[str], bytes]) -> bytes:
    """`by` is given the secret's name. What it returns is not searched again."""
    pieces = []
    position = 0
    for hit in hits:
        pieces += [data[position : hit.start], by(hit.secret)]
        position = hit.end
    return b"".join([*pieces, data[position:]])
