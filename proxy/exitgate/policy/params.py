"""A job's params where no job is running: in `explain`, `tests`, `replay` and `learn`."""

from collections.abc import Mapping
from dataclasses import replace

from exitgate.errors import UserError
from exitgate.policy.jobs import JOB_PARAM, JobSettings, Params, check_params, names_in
from exitgate.policy.model import Client, Policy
from exitgate.policy.request import PolicyRequest

EXAMPLE_JOB = "0123456789abcdef"


def example_params(client: Client | None, given: Mapping[str, str]) -> Params:
    """Those of a made-up job. Any may be left out, and `job` may be given. Raises UserError."""
    if not (client and client.jobs):
        if given:
            raise UserError("Params go with a client that has `jobs`: name one.")
        return ()
    unknown = given.keys() - client.jobs.params - {JOB_PARAM}
    params = {JOB_PARAM: EXAMPLE_JOB, **given}
    expected = client.jobs.params | {JOB_PARAM} if unknown else frozenset(params)
    return check_params(client.name, JobSettings(expected), params)


def with_declared_params(policy: Policy, request: PolicyRequest) -> PolicyRequest:
    """As at the gate, a job has only the params that its client declares in this policy."""
    if not request.params:
        return request
    declared = declared_params(policy.clients.get(request.client or ""))
    return replace(request, params=tuple(param for param in request.params if param[0] in declared))


def missing_params(policy: Policy, request: PolicyRequest) -> list[str]:
    """Those that a job of this client would have, that a rule for the host names, and the request lacks."""
    lacking = declared_params(policy.clients.get(request.client or "")) - dict(request.params).keys()
    if not lacking:
        return []
    rules = (rule for binding in policy.bindings(request.target.host) for rule in binding.service.rules)
    return sorted(lacking.intersection(name for rule in rules for name in names_in(rule.text)))


def declared_params(client: Client | None) -> frozenset[str]:
    return client.jobs.params | {JOB_PARAM} if client and client.jobs else frozenset()
