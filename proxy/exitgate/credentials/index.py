"""Finding which of many strings occur in a short text, at a cost that does not grow with their number.

Wherever seven bytes lie in a text, they cover one of its aligned four-byte words. So each string is filed
under the four words in its last seven bytes (placeholders begin alike), and the text's words are looked up.
"""

import sys
from collections.abc import Iterable

_WORD = 4
_COVER = 2 * _WORD - 1


class Index[T]:
    def __init__(self, entries: Iterable[tuple[bytes, T]]) -> None:
        self._entries = list(entries)
        self._short: list[int] = []
        self._by_word: dict[int, list[int]] = {}
        for number, (needle, _) in enumerate(self._entries):
            if len(needle) < _COVER:
                self._short.append(number)
                continue
            for start in range(len(needle) - _COVER, len(needle) - _WORD + 1):
                word = int.from_bytes(needle[start : start + _WORD], sys.byteorder)
                self._by_word.setdefault(word, []).append(number)

    def within(self, text: bytes) -> list[T]:
        """The entries whose strings occur in the text, in the order in which they were given."""
        words = memoryview(text)[: len(text) - len(text) % _WORD].cast("I")
        filed = self._by_word.keys() & words
        if not filed and not self._short:
            return []
        numbers = {number for word in filed for number in self._by_word[word]}
        candidates = (self._entries[number] for number in sorted(numbers.union(self._short)))
        return [entry for needle, entry in candidates if needle in text]
