"""The policy lines that would allow a group of denied requests: those of each denial's reply, merged."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from exitgate.audit.records import Record
from exitgate.policy.advice import fix, why
from exitgate.policy.decide import decide
from exitgate.policy.loader import load_policy
from exitgate.policy.model import Policy
from exitgate.policy.params import missing_params, with_declared_params
from exitgate.policy.profiles import profile_service_names
from exitgate.policy.request import PolicyRequest
from exitgate.policy.wording import NEEDS_POLICY, NO_RULE
from exitgate.reasons import Reason
from exitgate.review import reconstruct

_ALLOW = re.compile(r"^    allow: \[(.*)\]$", re.MULTILINE)
_NEW_SERVICE = re.compile(r'^  "?([^"\n]+)"?:\n    hosts: ', re.MULTILINE)
_TEXT = r'"(?:[^"\\]|\\.)*"|[\w-]+'
_RULE = re.compile(_TEXT)
_REDACTED = re.compile(r"\{[A-Za-z_]\w*\}")
_SERVICE = re.compile(rf"^  (?P<name>{_TEXT}):.*(?:\n    .*)*", re.MULTILINE)


def suggest_rules(
    groups: Iterable[Sequence[Record]], policy: Policy | None, known: Iterable[str], *, with_agents: bool
) -> list[str | None]:
    """Each group's lines. A new service is named like no other of them, and like none of the `known`.

    Without a policy, the lines rest on what the records say of it, and are None where that is too little.
    So do those for the service of an agent's profile, which go under `extend`: under `services`, they would
    replace it.
    """
    of_profiles = profile_service_names() - set(policy.services if policy else ()) if with_agents else set()
    taken = {*known, *of_profiles}
    lines: list[str | None] = []
    for examples in groups:
        if examples[0]["service"] in of_profiles and examples[0]["reason"] == Reason.REQUEST_NOT_ALLOWED:
            fixable = [each for each in examples if (each["detail"] or NO_RULE).startswith(NO_RULE)]
            lines.append(_merged(_suggestions(fixable, None, taken)).replace("services:", "extend:", 1))
        elif policy or not any(map(_needs_policy, _each_client(examples))):
            lines.append(_merged(_suggestions(examples, policy, taken)))
        else:
            lines.append(None)
    return lines


def _needs_policy(record: Record) -> bool:
    """Whether lines made without the policy might clash with it, or open more than this request."""
    request = _request(record) if record["reason"] in reconstruct.UNLISTED else None
    if not request:
        return False
    # The log does not say what other clients' services list, nor which clients share a service.
    if request.client not in (None, "default") or record["overtaken"]:
        return True
    detail = record["detail"]
    if record["reason"] == Reason.REQUEST_NOT_ALLOWED:
        return bool(detail) and (not detail.startswith(NO_RULE) or detail.endswith(NEEDS_POLICY))
    # Any other sentence means that a service lists the host: an expired one, or one for another port.
    request = replace(request, client=None)
    return bool(record["service"]) or detail not in (None, why(request, decide(_no_policy(), request)))


def _suggestions(examples: Sequence[Record], policy: Policy | None, taken: set[str]) -> list[str]:
    """The lines for each example and client. Adds the names that it gives to `taken`."""
    suggestions: list[str] = []
    for records in _of_like_clients(examples):
        alike = [_lines(record, policy, taken) for record in records]
        # Only now, so that these share one new service.
        taken.update(name for lines in alike for name in _NEW_SERVICE.findall(lines))
        suggestions += alike
    return suggestions


def _merged(suggestions: Iterable[str]) -> str:
    """Each service once, with all of its rules in one `allow`."""
    blocks: dict[str, dict[str, None]] = {}
    rules: defaultdict[str, list[str]] = defaultdict(list)
    clients: dict[str, None] = {}
    for lines in suggestions:
        section, _, client = lines.removeprefix("services:\n").partition("\nclients:\n")
        clients[client] = None
        for block in _SERVICE.finditer(section):
            name = block["name"]
            heading, *settings = _ALLOW.sub("", block[0]).splitlines()
            blocks.setdefault(name, {heading: None}).update(dict.fromkeys(filter(None, settings)))
            rules[name] += _RULE.findall("".join(_ALLOW.findall(block[0])))
    services = ""
    for name, block_lines in blocks.items():
        services += "".join(f"{line}\n" for line in block_lines)
        if rules[name]:
            services += f"    allow: [{', '.join(dict.fromkeys(rules[name]))}]\n"
    parts = {"services": services, "clients": "".join(clients)}
    return "".join(f"{key}:\n{lines}" for key, lines in parts.items() if lines)


def now_allowed(examples: Iterable[Record], policy: Policy) -> bool:
    """Whether the policy no longer denies any of these, which an earlier one did."""
    requests = [_request(r) if reconstruct.verdict_of(r) == "deny" else None for r in _each_client(examples)]
    return all(
        request and decide(policy, with_declared_params(policy, request)).reason is None
        for request in requests
    )


@cache
def _no_policy() -> Policy:
    return load_policy(None)


def _each_client(examples: Iterable[Record]) -> Iterator[Record]:
    return (example | {"client": client} for example in examples for client in example["clients"] or [None])


def _of_like_clients(examples: Sequence[Record]) -> Iterable[list[Record]]:
    """Clients share a new service only if they asked for the same, so that none gains by another."""
    askers = [set(example["clients"]) for example in examples]
    alike: dict[tuple[bool, ...], list[Record]] = {}
    for record in _each_client(examples):
        asked = tuple(record["client"] in clients for clients in askers)
        alike.setdefault(asked, []).append(record)
    return alike.values()


def _request(record: Record) -> PolicyRequest | None:
    request = reconstruct.request_of(record)
    if reconstruct.by_ceiling(record):
        return None
    if not request or reconstruct.path_is_cut(record) or _REDACTED.search(request.path):
        return None
    return replace(request, time=time.time())


def _lines(record: Record, policy: Policy | None, taken: set[str]) -> str:
    request = _request(record) if record["reason"] in reconstruct.UNLISTED else None
    if not request:
        return ""
    if len(request.operations) != len(record["operations"]):
        return ""
    if policy:
        request = with_declared_params(policy, request)
        if missing_params(policy, request):
            return ""
        return fix(policy, request, decide(policy, request), taken)
    if request.client in (None, "default"):  # A plain run has a job's id in the log alone.
        request = replace(request, params=())
    empty = _no_policy()
    lines = fix(empty, request, replace(decide(empty, request), at_issue=request.operations), taken)
    allow = _ALLOW.search(lines)
    if not allow:
        return ""
    if record["reason"] == Reason.REQUEST_NOT_ALLOWED and record["service"]:
        name = json.dumps(record["service"])
        return f"services:\n  {name}:  # add to this service, for all of its hosts\n{allow[0]}\n"
    return lines
