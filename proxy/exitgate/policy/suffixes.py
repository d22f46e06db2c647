"""Domains below which strangers can have names of their own."""

from functools import cache
from pathlib import Path

from publicsuffixlist import PSLFILE, PublicSuffixList, encode_idn

# These give each customer a name, and are not in the public suffix list.
_TENANTED = (
    *("atlassian.net", "auth0.com", "azurecr.io", "jfrog.io", "okta.com", "openai.azure.com", "sentry.io"),
    *("service-now.com", "sharepoint.com", "slack.com", "snowflakecomputing.com", "wordpress.com"),
    "zendesk.com",
)


def shared_below(domain: str) -> str | None:
    """The domain itself if anyone can get a name right under it, or else such a domain further down."""
    suffixes, above = _lists()
    return domain if domain in _TENANTED or suffixes.is_public(domain) else above.get(domain)


@cache
def _lists() -> tuple[PublicSuffixList, dict[str, str]]:
    lines = Path(PSLFILE).read_text(encoding="utf-8").splitlines()
    rules = (line.split()[0].removeprefix("*.") for line in lines if line.strip() and line[0] not in "/!")
    above: dict[str, str] = {}
    for suffix in sorted((*rules, *_TENANTED), key=len):
        parent = suffix if suffix.isascii() else encode_idn(suffix)
        while parent := parent.partition(".")[2]:
            above.setdefault(parent, suffix)
    return PublicSuffixList(lines, accept_unknown=False), above
