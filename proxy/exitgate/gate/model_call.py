"""One request under a `model` rule: what it may cost, and then what it did.

Money is in billionths of a US dollar, so that sums are exact. docs/cost.md has the rules for estimates.
"""

import math
import re
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from exitgate.audit.records import ResponseRecord
from exitgate.gate.flow import Flow
from exitgate.gate.masking import ResponseFilter
from exitgate.http.fields import cgi_values, values
from exitgate.http.messages import Headers, Request, Response
from exitgate.policy.money import DOLLAR
from exitgate.policy.operations import ApiFormat, ModelTerms
from exitgate.policy.prices import Usage
from exitgate.protocols.model_terms import tokens_in
from exitgate.protocols.model_usage import ReplyReader, Report

if TYPE_CHECKING:
    from exitgate.gate.price_table import PriceList

_USUAL_MAX_OUTPUT = 128_000
"""The table has no limits for output. This is that of the vendors' largest models."""
_USUAL_CONTEXT = 2_000_000
_TOKENS_A_SECOND = 100
"""A model may reason without showing it, and then the time that it took is all there is to go by."""
_RESHAPING = re.compile(r"(^|[&;])\$?(fields=|alt=(?!sse|json))", re.IGNORECASE)


class _Outcome(NamedTuple):
    model: str | None
    usage: Usage
    cost: int | None
    estimated: bool


class ModelCall:
    def __init__(self, terms: ModelTerms, prices: "PriceList", flow: Flow) -> None:
        self.format: ApiFormat | None = terms.format
        self.model = terms.model
        self._terms = terms
        self.prices = prices
        self._flow = flow
        self._filter: _UsageFilter | None = None
        self._admitted_at = 0.0
        assert flow.request
        self._reply_is_reshaped = terms.format == "gemini" and _reshapes_reply(flow.request)
        self._context = prices.context_window(terms.model) or _USUAL_CONTEXT
        max_output = _USUAL_MAX_OUTPUT if terms.max_output is None else terms.max_output
        self._most = Usage(
            min(terms.input_tokens, self._context), min(max_output, self._context) * terms.choices
        )
        self.greatest_cost = self._cost_of([(None, self._most)], Report()) if terms.billed else 0
        """Of its estimated input and the most output that it allows. None for a model with no price."""
        if terms.billed and self.greatest_cost == 0:
            self.greatest_cost = 1  # A router may answer for a free model with a dear one, so it needs room.

    def reading(self, inner: ResponseFilter) -> ResponseFilter:
        """A filter that does what `inner` does, and reads the usage from what that lets through."""
        self._admitted_at = time.monotonic()
        if self._reply_is_reshaped:
            return inner
        self._filter = _UsageFilter(inner)
        return self._filter

    def cost(self) -> int | None:
        """Once its exchange has ended, in whatever way."""
        return self._outcome.cost

    def add_to(self, record: ResponseRecord, redact: Callable[[str], str]) -> None:
        model, usage, cost, estimated = self._outcome
        record["model"] = model and redact(model)
        record["usage"] = {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "cache_read_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write + usage.cache_write_1h,
        }
        record["cost"] = None if cost is None else cost / DOLLAR
        record["estimated"] = estimated

    @cached_property
    def _outcome(self) -> _Outcome:
        reader = self._filter.reader if self._filter else ReplyReader()
        report = reader.finish()
        model = report.model or self.model
        refused = self._flow.address is None or (self._flow.status or 0) >= 300
        # Output shows that the origin took it for a billed call, whatever its path says.
        if refused or not (self._terms.billed or (report.usage and report.usage.output)):
            return _Outcome(model, Usage(), 0, estimated=False)
        usage = report.usage if report.usage and report.final else self._estimate(report, reader.gave_up)
        parts = [(None, usage), *report.extra]
        total = Usage(*map(sum, zip(*(part for _, part in parts), strict=True)))
        return _Outcome(model, total, self._cost_of(parts, report), estimated=not report.final)

    def _estimate(self, report: Report, gave_up: bool) -> Usage:
        known = report.usage or Usage()
        if not known.all_input:
            sent = min(tokens_in(self._flow.body.bytes_sent), self._context)  # If the body was unreadable.
            known = known._replace(input=max(self._most.input, sent))
        output = self._most.output
        # A vendor stops when its stream is closed. Otherwise it may have gone on to the limit, unseen.
        if report.begun and not gave_up and not self._terms.background:
            by_time = int(time.monotonic() - self._admitted_at) * _TOKENS_A_SECOND * self._terms.choices
            output = min(output, max(tokens_in(report.output_bytes), by_time, 1))
        return known._replace(output=max(known.output, output))

    def _cost_of(self, parts: list[tuple[str | None, Usage]], report: Report) -> int | None:
        # Only the vendor's word makes a call cheaper than usual.
        asked_tier = None if self._terms.service_tier == "flex" else self._terms.service_tier
        chosen = {
            "speed": report.speed or self._terms.speed,
            "service_tier": report.service_tier or asked_tier,
        }
        variant = {key: value for key, value in chosen.items() if value}
        dollars = Fraction()
        for own_model, usage in parts:
            names = (own_model, report.model, self.model)
            prices = (self.prices.price(name, usage.all_input, variant) for name in names)
            price = next(filter(None, prices), None)
            if price is None:
                return None
            dollars += price.dollars(usage)
        return math.ceil(dollars * DOLLAR)


def _reshapes_reply(request: Request) -> bool:
    """Google's servers can be asked to leave counts out, or for a form in which text can pass for usage."""
    query = request.data.path.decode("latin-1").partition("?")[2]
    return bool(_RESHAPING.search(unquote(query)) or cgi_values(request.headers.fields, b"x-goog-fieldmask"))


class _UsageFilter(ResponseFilter):
    def __init__(self, inner: ResponseFilter) -> None:
        super().__init__()
        self._inner = inner
        self.removed = inner.removed
        self.reader = ReplyReader()

    @property
    def count(self) -> int:
        return self._inner.count

    def head(self, response: Response) -> None:
        self._inner.head(response)  # If it decodes the body, it takes out the Content-Encoding.
        self.reader = ReplyReader(b",".join(values(response.headers.fields, b"content-encoding")))
        self.memory = self._inner.memory + self.reader.memory

    def data(self, chunk: bytes) -> Iterator[bytes]:
        for piece in self._inner.data(chunk):
            is_due = self.reader.add(piece)  # First, since the client may hang up as soon as it has this.
            yield piece
            if is_due and self.reader.step():
                while self.reader.step():
                    yield b""  # Other clients get their turn.

    def end(self) -> bytes:
        rest = self._inner.end()
        self.reader.add(rest)
        return rest

    def trailers(self, trailers: Headers) -> Headers:
        return self._inner.trailers(trailers)

    def message(self, payload: bytes) -> bytes:
        return self._inner.message(payload)
