"""What a candidate policy would make of logged requests. Where the log lacks a fact, nothing is guessed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from exitgate.audit.records import Record, forwarded
from exitgate.audit.requests import LoggedExchange
from exitgate.network import guard
from exitgate.policy.decide import Decision, decide, is_tcp
from exitgate.policy.model import Policy
from exitgate.policy.params import missing_params, with_declared_params
from exitgate.policy.patterns import STAR
from exitgate.policy.request import PolicyRequest
from exitgate.policy.rules import METHODS, Rule
from exitgate.reasons import Reason
from exitgate.review import reconstruct
from exitgate.review.counts import LabelCounts
from exitgate.review.wording import url, word
from exitgate.terminal import count, escape_terminal

_MARK = re.compile(r"\{[A-Za-z_][A-Za-z0-9_]*\}")
_BEFORE_THE_POLICY = (Reason.UNKNOWN_CLIENT, Reason.BAD_REQUEST, Reason.TOO_LARGE, Reason.HOST_MISMATCH)
_NEWLY = {"deny": "newly_denied", "ask": "newly_asked", "allow": "newly_allowed"}


@dataclass(frozen=True, slots=True)
class ReplayOutcome:
    kind: str
    """`unchanged`, `still_denied`, `cannot_tell`, `secret_lost`, or one of `_NEWLY`."""
    cause: str = ""
    """The candidate's reason or service, the secrets lost, or the fact that is missing."""


def judge(policy: Policy, exchange: LoggedExchange, client: str | None) -> ReplayOutcome:
    """`client` stands in where the log was made without clients."""
    record = exchange.request
    assert record
    request, before = reconstruct.request_of(record), reconstruct.verdict_of(record)
    if request is None or record.get("reason") in _BEFORE_THE_POLICY:
        return ReplayOutcome("cannot_tell", "not_judged")
    if policy.clients and request.client in (None, "default"):
        request = replace(request, client=client or request.client)
        if request.client not in policy.clients:
            return ReplayOutcome("cannot_tell", "client")
    request = with_declared_params(policy, request)
    decision = decide(policy, request)
    # Under the very same policy, what the log leaves out has had its effect already.
    same = record.get("policy") == policy.hash
    missing = _missing(policy, record, request, decision)
    if missing:
        return ReplayOutcome("unchanged") if same else ReplayOutcome("cannot_tell", missing)
    if before is None:
        return (
            ReplayOutcome("unchanged")
            if same or decision.reason
            else ReplayOutcome("cannot_tell", "later_check")
        )
    if before != decision.verdict:
        return ReplayOutcome(_NEWLY[decision.verdict], _cause(decision))
    if decision.reason:
        return (
            ReplayOutcome("still_denied", _cause(decision))
            if forwarded(record)
            else ReplayOutcome("unchanged")
        )
    lost = sorted(set(reconstruct.texts(record, "secrets")) - decision.secrets)
    if lost:
        return ReplayOutcome("secret_lost", ", ".join(lost))
    unchecked = None if same else _unchecked(record, exchange.response or {}, request, decision)
    return ReplayOutcome("cannot_tell", unchecked) if unchecked else ReplayOutcome("unchanged")


def _cause(decision: Decision) -> str:
    service = f"service {decision.service.name}" if decision.service else None
    expired = "expired" if decision.details.expired else None
    ceiling = "by the ceiling" if decision.details.ceiling else None
    return ", ".join(filter(None, (decision.reason, service, expired, ceiling)))


def _missing(policy: Policy, record: Record, request: PolicyRequest, decision: Decision) -> str | None:
    """The fact that the log lacks, if the candidate's verdict may turn on it."""
    target = request.target
    if target.scheme == "tcp":
        has_http = any(
            b.entry.port == target.port and not b.service.tcp for b in policy.bindings(target.host)
        )
        return "protocol" if has_http and decision.reason is Reason.HOST_NOT_ALLOWED else None
    if is_tcp(policy, target.host, target.port):
        return "protocol"

    if missing_params(policy, request):
        return "params"
    if decision.unread and decision.verdict != "allow" and not decision.denied_outright:
        return "operations"

    def differs(other: PolicyRequest) -> bool:
        theirs = decide(policy, other)
        return (theirs.verdict, theirs.secrets) != (decision.verdict, decision.secrets)

    if reconstruct.path_is_cut(record):
        # A path that cannot be read meets every `deny` and `ask`, and only an `allow` for any path.
        settled = decision.verdict == "allow" and not differs(replace(request, path=""))
        if not settled and any(_path_rules(policy, request)):
            return "truncated_path"
    if _MARK.search(request.path) and any(map(differs, _unredacted(policy, request))):
        return "redacted_path"
    if "?" in request.overrides and any(differs(_overridden(request, method)) for method in METHODS):
        return "unknown_override"
    return None


def _path_rules(policy: Policy, request: PolicyRequest) -> Iterator[Rule]:
    for binding in policy.bindings(request.target.host):
        for rule in (*binding.service.deny, *binding.service.ask, *binding.service.allow):
            if rule.paths and (rule.methods is None or not rule.methods.isdisjoint(request.methods)):
                yield rule


def _unredacted(policy: Policy, request: PolicyRequest) -> Iterator[PolicyRequest]:
    """The request, with each marked segment in turn as a segment that some rule looks for."""
    wanted = {segment for rule in _path_rules(policy, request) for segment in rule.paths[0].split("/")}
    segments = request.path.split("/")
    for index, segment in enumerate(segments):
        first, *rest = _MARK.split(segment)
        for text in wanted if rest else ():
            # A secret is longer than the words that paths are made of.
            filled = text.replace(STAR, "x" * 8)
            fits = filled.startswith(first) and filled.endswith(rest[-1])
            if fits and len(filled) >= len(first) + len(rest[-1]) + 8:
                yield replace(request, path="/".join([*segments[:index], filled, *segments[index + 1 :]]))


def _overridden(request: PolicyRequest, method: str) -> PolicyRequest:
    return replace(request, overrides=tuple(method if old == "?" else old for old in request.overrides))


def _unchecked(record: Record, response: Record, request: PolicyRequest, decision: Decision) -> str | None:
    """A check after the verdict that the candidate may fail."""
    address, route = guard.literal(str(response.get("address"))), decision.route
    if address and not route.connect_to and guard.refusal(address, request.target.port, route, ()):
        return "address"
    if decision.guarded and not decision.other_credentials and not record.get("secrets"):
        return "foreign_credential"
    return "budget" if decision.limited_services else None


MAX_GROUPS = 200
SHOWN = 10
_CHANGES = {
    "newly_denied": "Newly denied",
    "secret_lost": "A secret could no longer go",
    "newly_asked": "Newly asked",
    "newly_allowed": "Newly allowed",
}
_HEADINGS = _CHANGES | {
    "still_denied": "Still denied, though --report-only let them through",
    "cannot_tell": "Cannot tell",
}
_LACKS = {
    "not_judged": "they were malformed, or were refused before any rule was tried",
    "client": "the log names no client; pass --client",
    "params": "a rule for the host names a param, and no `job` record in these logs gives its value",
    "operations": "a rule looks inside the protocol, and the log does not say what the body held",
    "truncated_path": "the path was cut, and a rule may depend on the rest",
    "redacted_path": "a secret in the path was redacted, and a rule may depend on it",
    "unknown_override": "the method of an override was not logged",
    "protocol": "the port changes between HTTP and raw TCP",
    "later_check": "the rules permit them, but another check refused them then",
    "address": "they went to an address that is not public, and that this policy does not name",
    "foreign_credential": "the host has secrets, and the log does not say if they held another credential",
    "budget": "a `rate` or a `max_upload` applies",
}


class ReplayReport:
    """The outcomes, grouped in bounded memory. Its lines are safe to print."""

    def __init__(self) -> None:
        self.totals = dict.fromkeys([*_HEADINGS, "unchanged"], 0)
        self._groups: dict[str, defaultdict[str, LabelCounts]] = {
            kind: defaultdict(LabelCounts) for kind in _HEADINGS
        }

    @property
    def requests(self) -> int:
        return sum(self.totals.values())

    @property
    def changes(self) -> int:
        return sum(self.totals[kind] for kind in _CHANGES)

    def add(self, outcome: ReplayOutcome, record: Record) -> None:
        self.totals[outcome.kind] += 1
        groups = self._groups.get(outcome.kind)
        if groups is not None:
            cause = escape_terminal(outcome.cause[:200])
            groups[cause if cause in groups or len(groups) < MAX_GROUPS else "others"].add(_label(record))

    def lines(self) -> Iterator[str]:
        for kind, cause, counts in self._in_order():
            why = _LACKS[cause] if kind == "cannot_tell" else cause
            yield f"{_HEADINGS[kind]}: {count(counts.total, 'request')} ({why})"
            yield from counts.lines(SHOWN)
            yield ""
        unknown = self.totals["cannot_tell"]
        yield (
            f"{count(self.requests, 'request')}: {self.changes:,} would change, "
            f"{self.requests - self.changes - unknown:,} would not"
            + (f", and for {unknown:,} the log cannot tell." if unknown else ".")
        )

    def objects(self) -> Iterator[Record]:
        for kind, cause, counts in self._in_order():
            examples = [{"request": label, "count": n} for label, n in counts.counts.most_common()]
            yield {"kind": kind, "cause": cause, "count": counts.total, "examples": examples}
        yield {"kind": "summary", "requests": self.requests, "changes": self.changes, **self.totals}

    def _in_order(self) -> Iterator[tuple[str, str, LabelCounts]]:
        for kind, groups in self._groups.items():
            for cause, counts in sorted(groups.items(), key=lambda item: (-item[1].total, item[0])):
                yield kind, cause, counts


def _label(record: Record) -> str:
    client = record.get("client")
    who = "" if client in (None, "default") else f" client={word(client)}"
    return f"{word(record.get('method'))} {url(record, query=False)}{who}"
