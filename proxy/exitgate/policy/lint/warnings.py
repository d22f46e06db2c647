"""Every warning about a policy that loads. Each one says how to fix it."""

from collections.abc import Iterator
from functools import cache
from ipaddress import ip_address
from pathlib import Path

from publicsuffixlist import PSLFILE, PublicSuffixList, encode_idn

from exitgate.policy.hosts import Host, HostEntry, Network, Target
from exitgate.policy.lint.ceiling import ceiling_warnings
from exitgate.policy.lint.dead_rules import dead_rules
from exitgate.policy.lint.jobs import job_warnings
from exitgate.policy.lint.messages import LintMessage, warning
from exitgate.policy.model import Policy, Service
from exitgate.policy.model_websockets import allows_websocket, unread_websockets
from exitgate.policy.quantities import spell_expiry
from exitgate.policy.rules import Rule
from exitgate.policy.wording import quote

_GIT = 'git clone and fetch, which POST: add "git-fetch /OWNER/*" for your repositories'
_GRAPHQL = 'GraphQL queries, which POST: add "graphql-query /graphql"'
_READ_BY_POST = {
    **dict.fromkeys(("github.com", "gitlab.com", "bitbucket.org", "codeberg.org", "git.sr.ht"), _GIT),
    "dev.azure.com": _GIT.replace("OWNER/*", "OWNER/**"),
    "api.github.com": f"most of gh's commands, or other {_GRAPHQL}",
    "api.linear.app": _GRAPHQL,
}
_LOOPBACK = tuple(map(ip_address, ("127.0.0.1", "0.0.0.0", "::1", "::")))
_WIDEST_QUIET_PREFIX = {4: (24, 16), 6: (64, 48)}
"""By IP version: of a public range, and of any other."""


def warnings(policy: Policy, time: float | None = None) -> list[LintMessage]:
    """In order of file and line."""
    found = [*dead_rules(policy), *_unused(policy), *_read_alone(policy), *_empty_tests(policy)]
    found += job_warnings(policy)
    found += ceiling_warnings(policy.ceiling) if policy.ceiling else ()
    found += _websockets_round_model_rules(policy)
    for service in policy.services.values():
        found += (warning(service, risk) for entry in service.hosts for risk in _host_risks(service, entry))
        if service.expires and service.expired(time):
            message = (
                f"expired {spell_expiry(service.expires)}, and allows nothing: move the date, or remove it"
            )
            found.append(warning(service, f"the service {quote(service.name)} {message}"))
    return sorted(dict.fromkeys(found), key=lambda finding: (str(finding.file), finding.line))


def _host_risks(service: Service, entry: HostEntry) -> Iterator[str]:
    name = f"the service {quote(service.name)}"
    pattern = f"the {'range' if entry.network else 'wildcard'} {quote(entry.pattern)}"
    if entry.host is None and service.allow:
        reach = _too_broad(entry.network) if entry.network else _open_to_anyone(entry)
        if reach:
            yield f"{name} allows {pattern}, {reach}: name the hosts that you need"
    if service.secrets and (service.allow or service.ask):
        sends = f"{name} sends the secret {', '.join(service.secrets)}"
        if entry.host is None:
            yield f"{sends} to every host under {pattern}: name those that need it"
        if entry.scheme == "http":
            yield f"{sends} over plain HTTP to {entry}, readable by anyone on the way: use HTTPS"


def _too_broad(network: Network) -> str | None:
    """The end of a warning, if the range is likely to hold more, or less, than its owner meant."""
    if network.prefixlen == 0:
        return f"which is every IPv{network.version} address, this machine's and your network's too"
    if network.is_link_local:
        return "but no range covers a link-local address"
    if any(address in network for address in _LOOPBACK) or network.is_loopback:
        return "which reaches what listens on this machine's loopback"
    widest_public, widest_private = _WIDEST_QUIET_PREFIX[network.version]
    if network.is_global and network.prefixlen < widest_public:
        return f"which is wider than /{widest_public} and public, so some of it may be a stranger's"
    if network.prefixlen < widest_private:
        return f"which is wider than /{widest_private}"
    return None


def _open_to_anyone(entry: HostEntry) -> str | None:
    """The end of a warning, if anyone can get a host name under this wildcard."""
    if entry.pattern == "*":
        return "which is every public host, so data can be sent to anyone"
    domain = entry.pattern.partition(".")[2]
    shared = shared_below(domain)
    if shared is None or (entry.is_partial and shared != domain):
        return None
    relation = f"and {domain} is" if shared == domain else f"which covers {shared},"
    return (
        f"{relation} a public suffix or shared-hosting domain, where anyone can get a name and receive data"
    )


def _unused(policy: Policy) -> Iterator[LintMessage]:
    listed = {name for client in policy.clients.values() for name in client.services}
    for service in policy.services.values():
        name = f"the service {quote(service.name)}"
        if (
            policy.clients
            and service.name not in listed
            and (service.allow or service.secrets or service.quiet)
        ):
            yield warning(service, f"no client may use {name}: add it to one's `services`, or remove it")
        has_rules = service.allow or service.ask or service.deny or service.quiet
        if not (has_rules or service.rate or service.scan) and service.max_upload is None:
            yield warning(
                service, f"{name} has no rules, so it allows nothing: add one, such as `allow: read`"
            )


def _read_alone(policy: Policy) -> Iterator[LintMessage]:
    for host, what in _READ_BY_POST.items():
        target = Target("https", Host(host), 443)
        serving = [b for b in policy.bindings(target.host) if b.entry.serves(target)]
        rules = [rule for b in serving for rule in (*b.service.allow, *b.service.ask, *b.service.deny)]
        # A rule about POST shows that the owner has thought of it.
        if not any("POST" in r.methods if r.methods else r.kind != "deny" for r in rules):
            reads = (r for b in serving if b.entry.host for r in b.service.allow if r.text.lower() == "read")
            yield from (warning(rule, f"`read` on {host} does not cover {what}") for rule in reads)


def _websockets_round_model_rules(policy: Policy) -> Iterator[LintMessage]:
    first: dict[Rule, Rule] = {}
    for _, decision in unread_websockets(policy):
        assert decision.model_rule
        for rule in filter(allows_websocket, decision.rules):
            first.setdefault(rule, decision.model_rule)
    for rule, model_rule in first.items():
        cause = f"{quote(rule.text)} goes round {quote(model_rule.text)}, which cannot read a WebSocket"
        yield warning(rule, f"{cause}: allow no WS on that path, and clients get 426 and can send a POST")


def _empty_tests(policy: Policy) -> Iterator[LintMessage]:
    for test in policy.tests:
        if policy.clients and test.expect == "deny" and not (test.request.client or test.reason):
            message = "this test names no client, so it passes whatever the rules say: add `client`"
            yield LintMessage(
                test.file, test.line, f"{message}, or `reason: unknown_client` if that is meant"
            )


# These give each customer a name, and are not in the public suffix list.
_SHARED_HOSTING = (
    *("atlassian.net", "auth0.com", "azurecr.io", "jfrog.io", "okta.com", "openai.azure.com", "sentry.io"),
    *("service-now.com", "sharepoint.com", "slack.com", "snowflakecomputing.com", "wordpress.com"),
    "zendesk.com",
)


def shared_below(domain: str) -> str | None:
    """The domain itself if anyone can get a name right under it, or else such a domain further down."""
    suffixes, above = _lists()
    return domain if domain in _SHARED_HOSTING or suffixes.is_public(domain) else above.get(domain)


@cache
def _lists() -> tuple[PublicSuffixList, dict[str, str]]:
    lines = Path(PSLFILE).read_text(encoding="utf-8").splitlines()
    rules = (line.split()[0].removeprefix("*.") for line in lines if line.strip() and line[0] not in "/!")
    above: dict[str, str] = {}
    for suffix in sorted((*rules, *_SHARED_HOSTING), key=len):
        parent = suffix if suffix.isascii() else encode_idn(suffix)
        while parent := parent.partition(".")[2]:
            above.setdefault(parent, suffix)
    return PublicSuffixList(lines, accept_unknown=False), above
