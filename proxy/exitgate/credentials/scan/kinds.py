"""The well-known kinds of key. Every repeat is bounded, so a search takes linear time."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from exitgate.credentials.scan.escapes import Unescaped
from exitgate.credentials.scan.private_keys import HEADER, private_keys

PRIVATE_KEY = "private_key"


class Kind(NamedTuple):
    name: str
    prefix: str
    rest: str
    """If it has a group, that alone is the key."""
    hint: str = r"[\w%\\/.-]{16}"
    """What follows the prefix however it is escaped. Where ordinary text fits it, scanning is slow."""


class KeyMatch(NamedTuple):
    start: int
    end: int
    kind: str
    value: bytes
    """What its fingerprint is made from."""


_NOT_EXAMPLE = "|".join(
    "EXAMPLE"[:at] + f"[^{char}]" + "[A-Z0-9]" * (6 - at) for at, char in enumerate("EXAMPLE")
)
"""Seven characters that are not EXAMPLE."""
KINDS = (
    # An ID before a date is part of a signature, as in a presigned URL, and is meant to be seen.
    Kind(
        "aws_access_key_id",
        "AKIA|ASIA",
        r"[A-Z0-9]{16}(?![A-Za-z0-9]|/[0-9]{8}/)",
        hint=f"[A-Z0-9]{{9}}(?:{_NOT_EXAMPLE})(?:[^A-Za-z0-9]|$)",
    ),
    Kind(
        "aws_secret_access_key",
        "secret_access_key|SECRET_ACCESS_KEY|SecretAccessKey|secretAccessKey",
        r"""["']?[ \t]{0,16}[=:> ][ \t]{0,16}["']?([A-Za-z0-9+/]{40})(?![A-Za-z0-9+/])""",
        hint=r"[^A-Za-z0-9_].{0,60}[A-Za-z0-9+/%\\]{40}",
    ),
    Kind("github_token", "gh[pousr]_", "[A-Za-z0-9]{36,251}", hint="[A-Za-z0-9]{36}"),
    Kind("github_token", "github_pat_", "[A-Za-z0-9]{22}_[A-Za-z0-9]{59,222}"),
    Kind(
        "gitlab_token",
        "gl(?:pat|dt|rt|rtr|ptt|cbt|oas|imt|agent|soat|ft|ffct)-",
        r"[\w-]{20,300}(?:\.[0-9a-z]{2}\.[0-9a-z]{9}|\.[0-9a-z]{9}\b)?",
    ),
    Kind("anthropic_key", "sk-ant-", r"[a-z]{3,8}[0-9]{2}-[\w-]{32,300}"),
    Kind("openai_key", "sk-(?:proj|svcacct|admin|None)-", r"[\w-]{40,300}"),
    Kind("openai_key", "sk-", "[A-Za-z0-9]{48}(?![A-Za-z0-9])", hint="[A-Za-z0-9]{48}"),
    Kind("openrouter_key", "sk-or-v1-", "[0-9a-f]{64}"),
    Kind("groq_key", "gsk_", "[A-Za-z0-9]{52}"),
    Kind("xai_key", "xai-", "[A-Za-z0-9]{80}"),
    Kind("google_api_key", "AIza", r"[\w-]{35}(?![A-Za-z0-9+])"),
    Kind("google_oauth_secret", "GOCSPX-", r"[\w-]{28}"),
    Kind("google_access_token", r"ya29\.", r"(?:[a-z]\.)?[\w-]{50,2048}"),
    Kind("slack_token", "xox[abeprs]-|xapp-", "[0-9]{1,16}-[A-Za-z0-9-]{20,250}"),
    Kind("slack_webhook", r"hooks\.slack\.com/services/", r"(T\w{8,12}/B\w{8,12}/[A-Za-z0-9]{24})"),
    Kind("stripe_key", "[sr]k_(?:live|test)_", "[A-Za-z0-9]{24,247}"),
    Kind("stripe_webhook_secret", "whsec_", "[A-Za-z0-9]{32,64}"),
    Kind("npm_token", "npm_", "[A-Za-z0-9]{36}(?![A-Za-z0-9])", hint="[A-Za-z0-9]{36}"),
    Kind("pypi_token", "pypi-AgE", r"[\w-]{50,1000}"),
    Kind("huggingface_token", "hf_", "[A-Za-z0-9]{34,40}(?![A-Za-z0-9_])", hint="[A-Za-z0-9]{34}"),
    Kind("docker_token", "dckr_[po]at_", r"[\w-]{27,64}"),
    Kind("vault_token", r"hv[sbr]\.", r"[A-Za-z0-9]{6}[\w-]{18,1000}"),
    Kind("digitalocean_token", "do[opr]_v1_", "[0-9a-f]{64}"),
    Kind("sendgrid_key", r"SG\.", r"[\w-]{22}\.[\w-]{43}", hint=r"[\w%\\.-]{66}"),
    Kind("shopify_token", "shp(?:at|ca|pa|ss)_", "[0-9a-fA-F]{32}"),
    Kind("age_secret_key", "AGE-SECRET-KEY-1", "[0-9A-Z]{58}"),
    Kind("exitgate_job_token", "exitgate_job_", "[0-9a-f]{64}"),
)

_EXAMPLES = (
    b"EXAMPLE",  # AWS puts it in all of its examples.
    b"x" * 16,
    b"X" * 16,
    b"16C7e42F292c6912E7710c838347Ae178B4a",  # GitHub
    b"1B4a2e77838347a7E420ce178F2E7c6912E1",
    b"4eC39HqLyjWDarjtT1zdp7dc",  # Stripe
    b"BQokikJOvBiI2HlWgH4olfQ2",
    b"DaGmWKa4JsXZ-HjGw7ISLn_3namBGewQe",  # Google
)
SHORTEST_KEY = 20


def keys_of(kinds: Iterable[Kind], text: bytes) -> Iterator[KeyMatch]:
    """The text has had its escapes undone."""
    for kind in kinds:
        for found in _pattern(kind).finditer(text):
            key = found.lastindex or 0
            # A prefix in the middle of a word or of base64 is chance. A name may end a longer one.
            if not key and text[found.start() - 1 : found.start()].isalnum():
                continue
            if not any(example in found[key] for example in _EXAMPLES):
                yield KeyMatch(*found.span(key), kind.name, found[key])


def private_keys_in(text: bytes, *, by_line: bool = False) -> Iterator[KeyMatch]:
    return (
        KeyMatch(start, end, PRIVATE_KEY, value) for start, end, value in private_keys(text, by_line=by_line)
    )


def known_keys_in(text: str) -> list[KeyMatch]:
    """The keys of the built-in kinds in a short text, in order, with none overlapping. Placeholders too."""
    if len(text) < SHORTEST_KEY:
        return []
    sent = text.encode("ascii", "replace")  # One byte for each character.
    unescaped = Unescaped(sent) if "%" in text or "\\" in text else None
    plain = unescaped.text if unescaped else sent
    if not _any_prefix().search(plain):
        return []
    keys: list[KeyMatch] = []
    # By line, or a client could hide text from whoever approves it, between the lines of a made-up key.
    for key in sorted([*keys_of(KINDS, plain), *private_keys_in(plain, by_line=True)]):
        start, end = unescaped.as_sent(key.start, key.end) if unescaped else (key.start, key.end)
        start = max(start, keys[-1].end if keys else 0)
        if start < end:
            keys.append(key._replace(start=start, end=end))
    return keys


@cache
def _pattern(kind: Kind) -> re.Pattern[bytes]:
    return re.compile(f"(?:{kind.prefix}){kind.rest}".encode())


@cache
def _any_prefix() -> re.Pattern[bytes]:
    return re.compile("|".join([*(kind.prefix for kind in KINDS), HEADER]).encode())
