"""One verdict from a team's policy and from its ceiling. Pure, like `decide`, which calls it.

Each judges the request by itself, and the stricter verdict stands. The request takes the ceiling's route,
carries only the secrets that both allow on it, and is held to the limits and credential checks of both.
"""

from dataclasses import replace

from exitgate.policy.decision import Decision, MessageDetails
from exitgate.policy.model import Ceiling, Route, strictest_scan
from exitgate.reasons import Reason

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}


def stricter(ceiling: Ceiling, team: Decision, upper: Decision) -> Decision:
    """`upper` is the ceiling's decision. If both deny, its denial stands, since the team cannot fix that."""
    conflict = None if upper.reason else _conflict(team, upper)
    if conflict:
        details = MessageDetails(conflict=conflict)
        upper = replace(upper, verdict="deny", reason=Reason.REQUEST_NOT_ALLOWED, details=details)
    by_ceiling = upper.verdict != "allow" and _STRICTNESS[upper.verdict] >= _STRICTNESS[team.verdict]
    stands, other = (upper, team) if by_ceiling else (team, upper)
    secrets = team.secrets & ceiling.team_names(upper.secrets) if stands.reason is None else frozenset()
    # Under a name of their own, since a rate is counted by its service's name.
    limited = [replace(service, name=f"{service.name} (ceiling)") for service in upper.limited_services]
    guarding = [decision for decision in (team, upper) if decision.guarded]
    sendable = tuple(spec for spec in upper.guarded if spec.name in upper.secrets)
    return replace(
        stands,
        rules=stands.rules + other.rules,
        route=upper.route,
        secrets=secrets,
        inject=tuple(injection for injection in team.inject if secrets.issuperset(injection.secrets)),
        masked=team.masked | ceiling.masked_names(upper.masked),
        guarded=tuple(dict.fromkeys(team.guarded + upper.guarded)),
        ceiling_secrets=() if upper.other_credentials else sendable,
        guarded_headers=tuple(dict.fromkeys(team.guarded_headers + upper.guarded_headers)),
        other_credentials=bool(guarding) and all(decision.other_credentials for decision in guarding),
        limited_services=(*team.limited_services, *limited),
        scan=strictest_scan((team.scan, upper.scan)),
        asked=team.asked or upper.asked,
        waivable=team.waivable and upper.verdict == "allow",
        unread=upper.unread if upper.reason and not upper.unread else team.unread | upper.unread,
        captures=team.captures,
        details=stands.details._replace(ceiling=ceiling.name if by_ceiling else None, team=not by_ceiling),
    )


def _conflict(team: Decision, upper: Decision) -> str | None:
    """Why the request cannot be sent both as the team says and as the ceiling does."""
    setting = route_conflict(team.route, upper.route)
    if setting:
        return f"The service's `{setting}` is not the ceiling's for this request. Remove it, or repeat that."
    if {capture[1:] for capture in team.captures} != {capture[1:] for capture in upper.captures}:
        return "The policy's `capture` is not the ceiling's for this request. It must repeat that."
    return None


def route_conflict(team: Route, upper: Route) -> str | None:
    """`private` needs no check here: the address guard is given only the ceiling's."""
    if team.connect_to not in (None, upper.connect_to):
        return "connect_to"
    return None if team.roots <= upper.roots else "ca_file"
