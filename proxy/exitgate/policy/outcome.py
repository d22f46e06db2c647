"""What the gate would do with a request, as far as can be told without the network or its headers."""

from dataclasses import dataclass, replace

from exitgate.network import guard
from exitgate.policy import advice
from exitgate.policy.decide import Decision, Request, decide
from exitgate.policy.entries import HostEntry
from exitgate.policy.operations import Protocol
from exitgate.policy.policy import Policy
from exitgate.policy.problems import nearest, quote
from exitgate.protocols.message import Message, Unreadable
from exitgate.protocols.reader import read
from exitgate.reasons import Reason


@dataclass(frozen=True, slots=True)
class Outcome:
    """For the policy's owner: unlike a denial, it may name any client's services."""

    request: Request
    decision: Decision
    why: str
    mend: str


def foresee(policy: Policy, request: Request) -> Outcome:
    decision, caveat = decide(policy, request), ""
    if decision.unread:
        request, caveat = _without_a_body(request, decision.unread)
        decision = decide(policy, request)
    if decision.reason is None and (refused := _refused_address(request, decision)):
        return refused
    why = advice.why(request, replace(decision, foreign=False)) + _about_clients(policy, request, decision)
    return Outcome(request, decision, why + caveat, advice.mend(policy, request, decision))


def _without_a_body(request: Request, unread: frozenset[Protocol]) -> tuple[Request, str]:
    """The request as the gate would read it with an empty body, and a sentence that says so."""
    try:
        message = Message(request.method, request.path, request.query)
        found = [operation for protocol in sorted(unread) for operation in read(protocol, message)]
    except Unreadable as cause:
        return request, f" The gate could not read it, because {cause}."
    kind = found[0].kind
    caveat = f" That is with an empty body. To judge what a body holds, ask about `{kind} URL NAME...`."
    is_settled = request.method != "POST" or kind == "git-fetch"
    return replace(request, operations=(*request.operations, *found)), "" if is_settled else caveat


def _refused_address(request: Request, decision: Decision) -> Outcome | None:
    target = request.target
    host, port = decision.route.connect_to or (target.host, target.port)
    address = guard.literal(host)
    if address is None or (kind := guard.refusal(address, port, decision.route, ())) is None:
        return None
    denial = replace(decision, verdict="deny", reason=Reason.PRIVATE_ADDRESS, secrets=frozenset())
    entry = HostEntry(target.host, target.scheme, target.port)
    why = f"{host} is {kind}, which no wildcard covers. To allow it, name {entry} in a service's `hosts`."
    return Outcome(request, denial, why, "")


def _about_clients(policy: Policy, request: Request, decision: Decision) -> str:
    if decision.reason is Reason.UNKNOWN_CLIENT:
        hint = nearest(request.client or "", policy.clients) or "."
        return f" Name one, such as {quote(next(iter(policy.clients)))}{hint}"
    if not policy.clients or decision.reason in (None, Reason.DENIED_BY_RULE) or decision.expired:
        return ""
    for_anyone = decide(replace(policy, clients={}), request)
    if for_anyone.reason or for_anyone.service is None:
        return ""
    return f" The service {quote(for_anyone.service.name)} covers it, but is not among this client's."
