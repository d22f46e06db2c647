"""What `decide` gives: the verdict, and all that the gate needs to carry it out."""

from dataclasses import dataclass
from typing import NamedTuple

from exitgate.policy.capture import Capture
from exitgate.policy.hosts import HostEntry
from exitgate.policy.model import Route, ScanMode, Service, Verdict
from exitgate.policy.operations import Operation, ProtocolName
from exitgate.policy.rules import Rule
from exitgate.policy.secrets import Injection, SecretSpec
from exitgate.reasons import Reason

DIRECT = Route()


class MessageDetails(NamedTuple):
    """What `advice` needs to put a decision into words. Nothing is enforced by these."""

    refused: tuple[str, str | None] | None = None
    """The method and path of the reading that was denied. No path if there were too many to list."""
    listed_as: tuple[HostEntry, ...] = ()
    """With `host_not_allowed`: the entries for this name on other ports and schemes."""
    expired: tuple[Service, ...] = ()
    """The client's services whose expiry is behind this denial."""
    foreign: bool = False
    """The deciding service is not among the client's, so the client is not told about it."""
    ceiling: str | None = None
    """The name of the ceiling's file, if the verdict is the ceiling's."""
    team: bool = False
    """There is a ceiling, and the verdict is that of the policy under it."""
    conflict: str | None = None
    """Why the request cannot be sent as both of them say."""


NO_DETAILS = MessageDetails()


@dataclass(frozen=True, slots=True)
class Decision:
    verdict: Verdict
    reason: Reason | None = None
    service: Service | None = None
    rules: tuple[Rule, ...] = ()
    """Every rule that matched some reading: `deny`, then `ask`, then `allow`, each most specific first."""
    route: Route = DIRECT
    secrets: frozenset[str] = frozenset()
    """The secrets that may go on this very request."""
    inject: tuple[Injection, ...] = ()
    """The headers to set if the client sends none. Of two for one header, the more specific service's."""
    masked: frozenset[str] = frozenset()
    """The secrets that this host may know, of every client. They are masked in replies."""
    guarded: tuple[SecretSpec, ...] = ()
    """Other credentials are refused in the places of these. Other clients' secrets count only in the head."""
    guarded_headers: tuple[str, ...] = ()
    """The headers that this host's services inject, which are checked for other credentials too."""
    ceiling_secrets: tuple[SecretSpec, ...] = ()
    """Those that a ceiling would send here. If they go only in the path, it must hold a placeholder."""
    other_credentials: bool = False
    """The request may carry a credential of its own, although the host has secrets."""
    limited_services: tuple[Service, ...] = ()
    """Every service that matches the target and has a `rate` or a `max_upload`."""
    scan: ScanMode | None = None
    """The strictest of every service that matches the target."""
    asked: bool = False
    """Some reading matched an `ask` rule, whatever the verdict."""
    waivable: bool = False
    """Whether report-only may let this denial through."""
    unread: frozenset[ProtocolName] = frozenset()
    """A rule needs the request's operations in these protocols, and has assumed the worst of them."""
    at_issue: tuple[Operation, ...] = ()
    """The operations that were denied, that no rule allows, or that need approval."""
    captures: tuple[Capture, ...] = ()
    """With any, the request must be a login's refresh, whatever the verdict, and its reply is held."""
    model_rule: Rule | None = None
    """For a WebSocket: a `model` rule for its path, which a rule that allows the WebSocket goes round."""
    details: MessageDetails = NO_DETAILS

    @property
    def denied_outright(self) -> bool:
        """A `deny` rule matched that holds whatever the request's operations are."""
        return any(rule.kind == "deny" and not rule.scope for rule in self.rules)
