"""Tokens and money. A `Usage`'s four counts never overlap, whichever way the provider reports them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import genai_prices
import yaml
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from exitgate_agent.errors import AgentExit, problems

PerMillion = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]


class Usage(BaseModel, frozen=True, extra="forbid"):
    input: NonNegativeInt = 0
    cache_read: NonNegativeInt = 0
    cache_write: NonNegativeInt = 0
    output: NonNegativeInt = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{kind: count + getattr(other, kind) for kind, count in self})

    @property
    def total(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.output


class Price(BaseModel, frozen=True, extra="forbid"):
    input: PerMillion
    cache_read: PerMillion
    cache_write: PerMillion
    output: PerMillion

    def of(self, usage: Usage) -> float:
        return float(sum(count * getattr(self, kind) for kind, count in usage)) / 1e6

    def of_many(self, usage: Usage) -> float:
        return self.of(usage)


@dataclass(frozen=True)
class BuiltInPrice:
    """From the table that genai-prices ships. Nothing is downloaded."""

    provider: str
    model: str

    def of(self, usage: Usage) -> float:
        """Of one request, since some models charge more a token for a long one."""
        tokens = genai_prices.Usage(
            input_tokens=usage.total - usage.output,  # There, input includes the cached tokens.
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            output_tokens=usage.output,
        )
        return float(genai_prices.calc_price(tokens, self.model, provider_id=self.provider).total_price)

    def of_many(self, usage: Usage) -> float:
        """Of requests whose lengths are no longer known, at the rates for short ones."""
        return sum(count * self.of(Usage(**{kind: 1})) for kind, count in usage)


def built_in_price(provider: str, model: str) -> BuiltInPrice | None:
    price = BuiltInPrice(provider, model)
    try:
        return price if price.of(Usage(input=1, output=1)) else None
    except LookupError:
        return None


class PriceList(BaseModel, extra="forbid"):
    version: Literal[1]
    models: dict[str, Price]


def load_price(path: Path, model: str) -> Price:
    try:
        models = PriceList.model_validate(yaml.safe_load(path.read_bytes())).models
    except ValidationError as error:
        raise AgentExit(f"{path} is not a price list: {problems(error)}.") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise AgentExit(f"{path} cannot be read: {error}") from None
    if model not in models:
        raise AgentExit(f"{path} has no prices for {model}. It lists: {', '.join(models) or 'nothing'}.")
    return models[model]
