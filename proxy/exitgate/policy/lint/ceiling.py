"""What a team's policy says of a host, and its ceiling makes useless. Wildcards and paths are not tried."""

from collections.abc import Iterator

from exitgate.policy.ceiling import route_conflict
from exitgate.policy.hosts import Target
from exitgate.policy.lint.messages import LintMessage, warning
from exitgate.policy.matching import bindings_for
from exitgate.policy.model import Ceiling, Service
from exitgate.policy.wording import quote


def ceiling_warnings(ceiling: Ceiling) -> Iterator[LintMessage]:
    for service in ceiling.team.services.values():
        for entry in service.hosts if service.allow or service.ask else ():
            if entry.host:
                target = Target(entry.scheme, entry.host, entry.port)
                for problem in _problems(ceiling, service.on_host(entry), target):
                    yield warning(service, f"the service {quote(service.name)} lists {entry}, but {problem}")


def _problems(ceiling: Ceiling, service: Service, target: Target) -> Iterator[str]:
    on_target = bindings_for(target, ceiling.policy.bindings(target.host))
    granting = [binding for binding in on_target if binding.service.allow or binding.service.ask]
    if not granting:
        yield "the ceiling allows nothing there"
        return
    conflicts = [route_conflict(service.route, binding.route) for binding in granting]
    if all(conflicts):
        yield f"its `{conflicts[0]}` is not the ceiling's, so every request is refused"
    sent = ceiling.team_names(name for binding in granting for name in binding.service.secrets)
    yield from (f"the ceiling does not let {name} go there" for name in service.secrets if name not in sent)
