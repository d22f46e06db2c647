"""One request under a `model` rule: what it may cost, and then what it did."""

from dataclasses import dataclass
from typing import Literal

type ApiFormat = Literal["anthropic", "responses", "chat", "gemini"]


@dataclass(slots=True)
class ModelCall:
    """Money is in billionths of a US dollar, so that sums are exact."""

    format: ApiFormat | None
    model: str | None
    greatest_cost: int | None
    """Of its estimated input and the most output that it allows. None for a model with no price."""

    def cost(self) -> int | None:
        """Once its exchange has ended, in whatever way."""
        return self.greatest_cost
