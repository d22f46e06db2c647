"""Git's settings that answer a server's request for a password with a secret's placeholder."""

from collections import defaultdict
from collections.abc import Mapping

from exitgate.policy.entries import HostEntry
from exitgate.policy.hosts import Host, Target
from exitgate.policy.policy import Policy, Service
from exitgate.policy.secrets import Place

# GitHub wants this name with an app's token, and most other servers ignore the name.
_USER = "x-access-token"
_AUTHORIZATION = Place("header", "authorization")


def git_logins(policy: Policy, client: str | None, placeholders: Mapping[str, str]) -> str:
    """A helper for each host that has one secret for git. Git asks them in order, so wildcards come last."""
    names = sorted(policy.clients[client].services) if client else policy.services
    sharing: defaultdict[HostEntry, list[Service]] = defaultdict(list)
    for service in (policy.services[name] for name in names):
        for entry in service.hosts if service.secrets else ():
            sharing[HostEntry(entry.pattern, entry.scheme, entry.port)].append(service)
    sections = []
    for entry in sorted(sharing, key=lambda entry: entry.host is None):
        services = list(filter(_has_git_rules, sharing[entry])) or sharing[entry]
        secrets = {n for s in services for n in s.secrets if _AUTHORIZATION in policy.secrets[n].places}
        if len(secrets) == 1:
            sections.append(_section(entry, placeholders[secrets.pop()]))
    return "".join(sections)


def _has_git_rules(service: Service) -> bool:
    return any(rule.text.lower().startswith("git-") for rule in (*service.allow, *service.ask))


def _section(entry: HostEntry, placeholder: str) -> str:
    """Neither a host nor a placeholder holds a character that git or the shell would read as syntax."""
    url = f"{entry.scheme}://{Target(entry.scheme, Host(entry.pattern), entry.port).authority}"
    helper = f"!f() {{ test $1 != get || echo password={placeholder}; }}; f"
    return f'[credential "{url}"]\nusername = {_USER}\nhelper = "{helper}"\n'
