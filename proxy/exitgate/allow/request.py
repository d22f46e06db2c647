"""The change that allows one logged request. A sandbox shaped its record, and all projects share the log."""

import json
import os
import shlex
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from exitgate.allow.change import PolicyChange, PolicyLoader, parse_lines
from exitgate.audit.logs import LogFiles
from exitgate.audit.reader import LogReader
from exitgate.audit.records import Record
from exitgate.policy import advice
from exitgate.policy.additions import (
    READS,
    NotAllowable,
    check_model_rules,
    git_operations,
    lines_for_request,
    model_rules,
)
from exitgate.policy.decide import decide
from exitgate.policy.loader import load_policy
from exitgate.policy.model import HostBinding, Policy
from exitgate.policy.params import missing_params, with_declared_params
from exitgate.policy.profiles import every_profile, profile_service_names
from exitgate.policy.request import PolicyRequest
from exitgate.reasons import Reason
from exitgate.review import reconstruct
from exitgate.terminal import escape_terminal


class AlreadyAllowed(NotAllowable):
    pass


def find_request(log: Path, request_id: str) -> tuple[Record, Record]:
    """Its record, and the `start` record of its gate."""
    name = escape_terminal(str(log))
    record = (
        _first(log, request_id, "request", "id") if LogFiles.named([log], must_exist=False).files() else None
    )
    if record is None:
        raise NotAllowable(f"There is no request {request_id} in {name}. Give the run's --state or --audit.")
    start = _first(log, str(record.get("chain")), "start", "chain")
    if start is None:
        raise NotAllowable(f"{name} no longer says which policy judged that request. Name its host instead.")
    job = _first(log, record["job"], "job", "job") if "job" in record else None
    return (record | {"params": job["params"]} if job else record), start


def _first(log: Path, value: str, event: str, key: str) -> Record | None:
    reader, quoted = (
        LogReader(LogFiles.named([log]), lambda note: None, typed=True),
        json.dumps(value).encode(),
    )
    with closing(reader.logs):
        # Searching a block is far quicker than parsing it.
        records = (r for block in reader.logs.read() if quoted in block.data for r in reader.records(block))
        return next((r for r in records if r["event"] == event and r.get(key) == value), None)


def check_same_policy(start: Record, file: Path) -> None:
    theirs = start.get("policy_file")
    if not theirs:
        raise NotAllowable("The log names no policy file for that request's run. Name its host instead.")
    if theirs != os.path.realpath(file):
        raise NotAllowable(
            "That request is from another project or policy. "
            f"To change that one, give -p {escape_terminal(shlex.quote(theirs))}"
        )


def change_for_request(file: Path, record: Record, start: Record) -> PolicyChange:
    """Raises NotAllowable."""
    if reconstruct.by_ceiling(record):
        raise NotAllowable("The ceiling (--within) refused that request. Only its owner can allow it.")
    profile = Path(start["profile"]) if "profile" in start else None
    whole = load_policy(file, profile=profile)
    load = _as_in_the_run(whole, start.get("absent_secrets", []))
    policy, request = load(file) if start.get("absent_secrets") else whole, _request(record)
    request = with_declared_params(policy, request)
    if missing_params(policy, request):
        raise NotAllowable("The log does not have the params of that request's job. Name its host instead.")
    as_read = replace(request, operations=git_operations(request))
    for judged in (request, as_read):
        decision = decide(policy, judged)
        if decision.verdict == "allow":
            raise AlreadyAllowed("The policy allows that request already.")
        if decision.verdict == "ask":
            raise NotAllowable(f"{advice.why(judged, decision)} No added rule can change that.")
    request = as_read if decide(policy, request).unread else request
    decision = decide(policy, request)
    lines = lines_for_request(policy, request, decision, profile_service_names())
    change = PolicyChange(policy, load, parse_lines(lines))
    if not as_read.operations:
        _mind_model_rules(whole, request, change)
    if decide(change.checked()[1], as_read).reason:
        raise NotAllowable(
            "The log says too little of it for a rule. Repeat the request, and give the new ID."
        )
    return change


def _as_in_the_run(whole: Policy, absent: list[str]) -> PolicyLoader:
    """Which of a profile's services work depends on the run's variables, and not on this shell's."""
    specs = [whole.secrets[name] for name in absent if name in whole.secrets]
    missing = [source for spec in specs for source in (spec.source, *spec.alternatives)]
    return partial(load_policy, profile=whole.profile, is_there=lambda source: source not in missing)


def _request(record: Record) -> PolicyRequest:
    reason = record.get("reason")
    if record.get("verdict") == "allow":
        raise AlreadyAllowed("That request was allowed.")
    if reason not in (*reconstruct.UNLISTED, Reason.DENIED_BY_RULE):
        why = escape_terminal(f"{reason}, which no added rule can change: {str(record.get('detail'))[:600]}")
        raise NotAllowable(f"That request got {why}")
    request = reconstruct.request_of(record)
    if request is None:
        raise NotAllowable("No request followed that connection, or it was malformed. Name its host instead.")
    if reconstruct.path_is_cut(record) or len(request.operations) != len(record.get("operations", ())):
        raise NotAllowable("The log has only a part of that request, which is too little for a rule.")
    return replace(request, time=time.time())


def _mind_model_rules(whole: Policy, request: PolicyRequest, change: PolicyChange) -> None:
    """On every host that the rule will hold for, with any profile, and whichever secrets are there."""
    bindings: list[HostBinding] = []
    for policy in (whole, *every_profile()):
        bindings += policy.bindings(request.target.host)
        for entry in (entry for service in change.services for entry in service.hosts):
            bindings += policy.bindings(entry.host) if entry.host else policy.index.get(entry.pattern, ())
    check_model_rules(request, bindings)
    if not READS.issuperset(request.methods) and any(model_rules(binding.service for binding in bindings)):
        change.notes.append("This host has `model` rules. They do not check what is sent to this path.")
