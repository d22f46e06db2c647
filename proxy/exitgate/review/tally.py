"""The few lines that `exitgate run` prints when its command ends.

Memory is bounded whatever the sandbox sends. Totals are exact, and all text is escaped.
"""

from collections import Counter, OrderedDict, defaultdict
from decimal import Decimal

from exitgate.audit.records import Record, forwarded
from exitgate.review.wording import (
    cost_caveats,
    denials,
    dollars,
    finding_outcome,
    origin,
    total_cost,
    url,
    word,
    words,
)
from exitgate.terminal import count, escape_terminal

SHOWN = 5
MAX_GROUPS = 500
MAX_OPEN = 10_000
MAX_WIDTH = 120
_FOUND = {
    "left": "scan let through",
    "redacted": "scan redacted",
    "refused": "scan found, and the gate refused",
}
_NEED_DETAIL = (
    "bad_request",
    "private_address",
    "budget_exhausted",
    "secret_unavailable",
    "store_unavailable",
    "upstream_error",
    "internal_error",
)


class _Groups:
    """Counts by label. Labels that come after it is full count only in the total."""

    def __init__(self) -> None:
        self.total = 0
        self.counts: Counter[str] = Counter()

    def add(self, label: str, number: int = 1) -> None:
        self.total += number
        if label in self.counts or len(self.counts) < MAX_GROUPS:
            self.counts[label] += number


class Tally:
    def __init__(self) -> None:
        self._requests = 0
        self._quiet = 0
        # Each reason and each secret has room of its own, so that a flood of one cannot hide another.
        self._denied: defaultdict[str, _Groups] = defaultdict(_Groups)
        self._unenforced: defaultdict[str, _Groups] = defaultdict(_Groups)
        self._failed: defaultdict[str, _Groups] = defaultdict(_Groups)
        self._secrets: defaultdict[str, _Groups] = defaultdict(_Groups)
        self._masked = _Groups()
        self._found: defaultdict[str, _Groups] = defaultdict(_Groups)
        self._calls: Counter[str] = Counter()
        self._cost = Decimal(0)
        self._details: dict[str, str] = {}
        self._open: OrderedDict[object, str] = OrderedDict()

    def add(self, record: Record) -> None:
        if record["event"] == "request":
            self._add_request(record)
        elif record["event"] == "response":
            self._add_response(record)

    def lines(self) -> list[str]:
        if not self._requests:
            return []
        lines = [self._headline(), *_by_reason("denied", self._denied)]
        lines += _by_reason("would deny", self._unenforced)
        lines += _by_reason("failed", self._failed)
        lines += [f"{reason}: {detail}" for reason, detail in self._details.items()]
        lines += [f"secret {name} used for {_places(hosts)}" for name, hosts in sorted(self._secrets.items())]
        if self._masked.total:
            lines.append(f"masked a secret echoed by {_places(self._masked)}")
        lines += [
            f"{_FOUND[outcome]}: {_places(keys, 'other keys')}"
            for outcome, keys in sorted(self._found.items())
        ]
        if self._calls["ended"]:
            lines.append(self._cost_line())
        return lines

    def _cost_line(self) -> str:
        calls = self._calls
        cost = "an unknown amount" if calls["unpriced"] == calls["ended"] else dollars(self._cost)
        caveats = cost_caveats(calls["estimated"], calls["unpriced"], 0)
        return f"{count(calls['ended'], 'model call')} cost {cost}" + (f" ({caveats})" if caveats else "")

    def _add_findings(self, record: Record, place: str, request: Record | None) -> None:
        found = {(finding_outcome(each, request), word(each["kind"])) for each in record["findings"]}
        for outcome, kind in sorted(found):
            self._found[outcome].add(f"{kind} to {place}")

    def _add_request(self, request: Record) -> None:
        self._requests += 1
        if request.get("findings"):
            self._add_findings(request, _place(request), request)
        if request.get("quiet"):
            self._quiet += 1
            return
        if request.get("verdict") != "allow":
            groups = self._unenforced if forwarded(request) else self._denied
            groups[word(request.get("reason"))].add(_cut(_attempt(request)))
        if not forwarded(request):
            self._explain(request.get("reason"), request.get("detail"))
            return
        self._open[request.get("id")] = place = _place(request)
        if len(self._open) > MAX_OPEN:
            self._open.popitem(last=False)
        for name in words(request.get("secrets")):
            self._secrets[name].add(place)

    def _add_response(self, response: Record) -> None:
        place = self._open.pop(response.get("id"), "a host")
        if response.get("findings"):
            self._add_findings(response, place, None)
        if "cost" in response:
            cost = response["cost"]
            self._cost = total_cost([self._cost, cost or 0])
            self._calls.update(
                ended=1, estimated=int(bool(response.get("estimated"))), unpriced=int(cost is None)
            )
        masked = response.get("masked")
        if masked:
            self._masked.add(place, masked)
        reason = response.get("reason")
        if reason:
            self._failed[word(reason)].add(place)
            self._explain(reason, response.get("error"))

    def _explain(self, reason: object, detail: object) -> None:
        """Many clients hide the gate's reply, and these reasons do not say by themselves what to fix."""
        if detail and reason in _NEED_DETAIL:
            self._details.setdefault(str(reason), escape_terminal(str(detail)[:400]))

    def _headline(self) -> str:
        denied, unenforced, failed = map(_total, (self._denied, self._unenforced, self._failed))
        denied += self._quiet
        parts = [count(self._requests, "request"), denials(denied, self._quiet) if denied else "none denied"]
        if unenforced:
            parts.append(f"{unenforced:,} let through by --report-only")
        if failed:
            parts.append(f"{failed:,} failed")
        return ", ".join(parts)


def _place(request: Record) -> str:
    return _cut(origin(request).removeprefix("https://"))


def _attempt(request: Record) -> str:
    if request.get("host") is None:
        return "a malformed request"
    if request.get("reason") in ("host_not_allowed", "private_address"):
        return origin(request)
    return f"{word(request.get('method'))} {url(request, query=False)}"


def _by_reason(verb: str, reasons: dict[str, _Groups]) -> list[str]:
    """Every reason's commonest group, and then the next commonest while there is room."""
    ranked = sorted(
        (
            (rank > 0, -number, reason, label)
            for reason, groups in reasons.items()
            for rank, (label, number) in enumerate(groups.counts.most_common(SHOWN))
        ),
        key=lambda row: row[:2],
    )
    shown = sorted(ranked[: max(SHOWN, len(reasons))], key=lambda row: row[1])
    lines = [f"{verb} {label}: {reason}{_times(-minus)}" for _, minus, reason, label in shown]
    rest = _total(reasons) + sum(minus for _, minus, _, _ in shown)
    if rest:
        lines.append(f"{verb} {rest:,} more: see `exitgate audit show`")
    return lines


def _places(groups: _Groups, others: str = "other hosts") -> str:
    shown = groups.counts.most_common(SHOWN)
    parts = [place + _times(number) for place, number in shown]
    rest = groups.total - sum(number for _, number in shown)
    if rest:
        parts.append(others + _times(rest))
    return ", ".join(parts)


def _total(reasons: dict[str, _Groups]) -> int:
    return sum(groups.total for groups in reasons.values())


def _times(number: int) -> str:
    return "" if number == 1 else f" ({number:,} times)"


def _cut(label: str) -> str:
    """Cuts the middle: a long host name is told by its end."""
    half = MAX_WIDTH // 2
    return label if len(label) <= MAX_WIDTH else f"{label[:half]}...{label[-half:]}"
