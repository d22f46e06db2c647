"""The `prices` section."""

import re
from collections.abc import Mapping
from fractions import Fraction

from exitgate.policy.loader.document import Node
from exitgate.policy.loader.keys import PriceModel
from exitgate.policy.loader.problems import Problems
from exitgate.policy.loader.shape import check_shape
from exitgate.policy.prices import Price
from exitgate.policy.wording import quote

_NAME = re.compile(r"[^\s*]{1,200}")
_RATE = re.compile(r"[0-9]{1,6}(\.[0-9]{1,20})?|\.[0-9]{1,20}")


def read_prices(nodes: Mapping[str, Node], problems: Problems) -> dict[str, Price]:
    """By the model's name in lower case."""
    prices: dict[str, Price] = {}
    for name, node in nodes.items():
        if not _NAME.fullmatch(name):
            problems.add(
                node.key_position, f"{quote(name)} is not a model's name: write it in full, with no *"
            )
        elif name.lower() in prices:
            problems.add(node.key_position, f"{quote(name)} already has a price, in another letter case")
        elif check_shape(PriceModel, node, problems):
            rates = {key: _rate(key, node, problems) for key, _ in node.entries()}
            prices[name.lower()] = Price.of(rates)
    return prices


def _rate(key: str, price: Node, problems: Problems) -> Fraction:
    text = price.text(key) or ""
    if _RATE.fullmatch(text):
        return Fraction(text)
    fix = "write US dollars a million tokens, from 0 to 999999, as in 3 or 0.25"
    problems.add(price[key].position, f"{quote(text)} is not a price for `{key}`: {fix}")
    return Fraction()
