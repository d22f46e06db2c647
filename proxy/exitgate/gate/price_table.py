"""A model's price: the policy's, or else that in genai-prices, of which only the bundled table is used.

Importing this takes some tenths of a second, so `ModelCalls` does that in a thread, on first need.
"""

import re
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache

from genai_prices.data import providers
from genai_prices.types import ModelInfo, TieredPrices

from exitgate.policy.model import Policy
from exitgate.policy.prices import Price

_DATE = re.compile(r"[-@][0-9]{4}-?[0-9]{2}-?[0-9]{2}$")
_VENDORS_NAME = re.compile(r"(?:(?:models|anthropic|openai|google|gemini)/)?([a-z0-9.@-]+)")
"""The table matches parts of names, so any other name, such as a fine-tune's, could borrow a cheap price."""
_HOSTS = [re.compile(provider.api_pattern) for provider in providers]


class PriceList:
    """The prices of one call."""

    def __init__(self, policy: Policy, url: str) -> None:
        self._policy = policy
        self._now = datetime.now(UTC)
        self._provider = next((n for n, pattern in enumerate(_HOSTS) if pattern.match(url)), None)

    @property
    def only_ceiling_can_price(self) -> bool:
        """The ceiling's caps refuse a model with no price, and a team's price of 0 would undo that."""
        ceiling = self._policy.ceiling
        return ceiling is not None and any(client.caps_cost for client in ceiling.policy.clients.values())

    def context_window(self, model: str | None) -> int | None:
        entry = _entry(self._provider, model.lower()) if model else None
        return entry.context_window if entry else None

    def price(self, model: str | None, input_tokens: int, variant: dict[str, str]) -> Price | None:
        """Some models cost more with a long input, or in a `variant` such as a faster one."""
        if model is None:
            return None
        model, ceiling = model.lower(), self._policy.ceiling
        own = _in_policy(self._policy, model)
        if ceiling is None:
            return own or self._in_table(model, input_tokens, variant)
        floor = _in_policy(ceiling.policy, model) or self._in_table(model, input_tokens, variant)
        if floor:
            return own.at_least(floor) if own else floor
        return None if self.only_ceiling_can_price else own

    def _in_table(self, model: str, input_tokens: int, variant: dict[str, str]) -> Price | None:
        entry = _entry(self._provider, model)
        if entry is None:
            return None
        listed = entry.get_prices(self._now, variant)
        rates = {}
        for name in Price._fields:
            rate = getattr(listed, f"{name}_mtok")
            if isinstance(rate, TieredPrices):
                reached = [tier.price for tier in rate.tiers if input_tokens > tier.start]
                rate = reached[-1] if reached else rate.base
            if rate is not None:
                rates[name] = Fraction(rate)
        return Price.of(rates) if "input" in rates else None  # Some are priced by the hour or the page.


def _in_policy(policy: Policy, model: str) -> Price | None:
    """A reply often names the dated version of the model that was asked for."""
    return policy.prices.get(model) or policy.prices.get(_DATE.sub("", model))


@lru_cache(maxsize=256)
def _entry(host: int | None, model: str) -> ModelInfo | None:
    """What the host charges, if the table knows the host, and otherwise what the model's maker does."""
    if host is not None:
        return providers[host].find_model(model.removeprefix("models/"), all_providers=providers)
    name = _VENDORS_NAME.fullmatch(model)
    for provider in providers:
        if name and provider.model_match and provider.model_match.is_match(name[1]):
            return provider.find_model(name[1], all_providers=providers)
    return None
