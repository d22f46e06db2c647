"""What a model's tokens cost, in exact arithmetic."""

from fractions import Fraction
from typing import NamedTuple


class Usage(NamedTuple):
    """Counts of tokens, which never overlap."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0

    @property
    def all_input(self) -> int:
        return sum(self) - self.output


class Price(NamedTuple):
    """US dollars a million tokens, for each count of a `Usage`."""

    input: Fraction
    output: Fraction
    cache_read: Fraction
    cache_write: Fraction
    cache_write_1h: Fraction

    @classmethod
    def of(cls, rates: dict[str, Fraction]) -> "Price":
        """Cached tokens that have no rate of their own cost what other input does."""
        plain = rates["input"]
        write = rates.get("cache_write", plain)
        output = rates.get("output", Fraction())
        return cls(plain, output, rates.get("cache_read", plain), write, rates.get("cache_write_1h", write))

    def at_least(self, floor: "Price") -> "Price":
        return Price(*map(max, self, floor))

    def dollars(self, usage: Usage) -> Fraction:
        return Fraction(sum(rate * count for rate, count in zip(self, usage, strict=True)), 1_000_000)
