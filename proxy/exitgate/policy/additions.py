"""The lines that `exitgate allow` adds: those of `advice`, where they are safe to add unread.

Pure, so that a denial can name the command only if it would work.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from exitgate.errors import UserError
from exitgate.policy import advice
from exitgate.policy.decide import Decision
from exitgate.policy.hosts import HostEntry, Target, address_of
from exitgate.policy.matching import RequestReadings
from exitgate.policy.model import HostBinding, Policy, Service
from exitgate.policy.operations import Operation, repository_of
from exitgate.policy.request import PolicyRequest
from exitgate.policy.rules import Rule, parse_rule
from exitgate.policy.wording import quote
from exitgate.reasons import Reason

READS = frozenset(("GET", "HEAD", "OPTIONS"))
_REDACTED = re.compile(r"\{[A-Za-z_]\w*\}")
_NEEDS_NAME = {"git-push": "BRANCH", "mcp": "TOOL", "graphql-mutation": "FIELD"}


class NotAllowable(UserError):
    """The message says why no rule is added."""


def lines_for_request(
    policy: Policy, request: PolicyRequest, decision: Decision, taken: Collection[str] = ()
) -> str:
    """For a request that the policy denies. Raises NotAllowable."""
    if decision.reason not in (Reason.HOST_NOT_ALLOWED, Reason.REQUEST_NOT_ALLOWED):
        raise NotAllowable(f"{advice.why(request, decision)} No added rule can change that.")
    if decision.details.expired:
        raise NotAllowable(f"{advice.why(request, decision)} To renew it, move its `expires`.")
    if len(request.path) > advice.MAX_ADVISED_PATH or _REDACTED.search(request.path):
        raise NotAllowable("Its path is too long for a rule, or holds a secret's placeholder.")
    _check_address(policy, request.target)
    if not decision.at_issue:
        decision = replace(decision, at_issue=git_operations(request))
    _check_names(request, decision)
    if not decision.at_issue:
        check_model_rules(request, policy.bindings(request.target.host))
    lines = advice.fix(policy, request, decision, taken)
    if not lines:
        raise NotAllowable(f"{advice.why(request, decision)} No rule allows that request and no other.")
    return lines


def git_operations(request: PolicyRequest) -> tuple[Operation, ...]:
    """What a git request is taken for if no git rule had it read. Asking for refs counts as a fetch."""
    if request.operations or not repository_of(request.path.split("/")):
        return request.operations
    return (Operation("git-push" if "git-receive-pack" in request.path else "git-fetch"),)


def model_rules(services: Iterable[Service]) -> Iterator[Rule]:
    for service in services:
        for rule in (*service.allow, *service.ask):
            if rule.scope and rule.scope.protocol == "model":
                yield rule


def check_model_rules(request: PolicyRequest, bindings: Iterable[HostBinding]) -> None:
    """Refuses a write or a WebSocket that any reading puts at or below a `model` rule's path."""
    if READS.issuperset(request.methods):
        return
    for_any_job = replace(request, params=())
    for rule in model_rules(binding.service for binding in bindings):
        path = rule.text.split()[1].rstrip("/")
        guards = tuple(parse_rule(text, "deny", None, 0) for text in (path or "/", f"{path}/**"))
        service = Service("", (), deny=guards)
        readings = RequestReadings(for_any_job, [HostBinding(HostEntry("*"), service, service.route)])
        if any(map(readings.matched_by, guards)):
            raise NotAllowable(f"A rule for it would go round {quote(rule.text)}, which checks what is sent.")


def _check_address(policy: Policy, target: Target) -> None:
    """A service that names an address opens it, private or not, so the sandbox must not choose one."""
    named = any(
        binding.entry.host and binding.entry.serves(target) and binding.service.allow
        for binding in policy.bindings(target.host)
    )
    if not named and (address_of(target.host) or target.host.rpartition(".")[2] == "localhost"):
        raise NotAllowable(
            f"{target.host} is an address, or this machine, and a rule for it could open your own network. "
            "If you mean it, give `exitgate allow` the address in place of the ID."
        )


def _check_names(request: PolicyRequest, decision: Decision) -> None:
    for kind, word in _NEEDS_NAME.items():
        operations = [operation for operation in decision.at_issue if operation.kind == kind]
        if operations and not any(operation.name for operation in operations):
            entry = HostEntry(request.target.host, request.target.scheme, request.target.port)
            rule = "".join(advice.protocol_rules(request, operations)) or f"{kind} PATH {word}"
            raise NotAllowable(
                f"It does not say which {word.lower()} it is for. Fill that in, and run: "
                f"exitgate allow --rule '{rule}' -- {entry}"
            )
