"""The rules in `allow`, `ask`, `deny`, `quiet` and `other_credentials`.

A mistyped `deny` would match nothing and so fail open. Text that is more likely a slip than a path or a
method is therefore refused, and the error gives the way to write it on purpose.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from exitgate.policy import operations
from exitgate.policy.jobs import TEMPLATE, Params, fill, fill_or_star
from exitgate.policy.operations import KINDS, OperationPattern, ProtocolName
from exitgate.policy.patterns import STAR, PathPattern
from exitgate.policy.readings import readings
from exitgate.policy.wording import nearest, quote

type RuleKind = Literal["allow", "ask", "deny", "quiet", "other_credentials"]
RULE_KINDS: tuple[RuleKind, ...] = ("allow", "ask", "deny", "quiet", "other_credentials")
BAD_TEMPLATE = "a param is written ${NAME}, with a name of letters, digits, _ and - that starts with a letter"

_COMMON_METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE", "WS")
METHODS = frozenset(_COMMON_METHODS) | {
    *("TRACE", "QUERY", "PURGE", "BAN", "LIST", "SCAN", "LINK", "UNLINK", "SEARCH", "REPORT", "ACL"),
    *("PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "MKCALENDAR", "MKACTIVITY"),
    *("CHECKIN", "CHECKOUT", "UNCHECKOUT", "MERGE", "LABEL", "UPDATE", "BIND", "UNBIND", "REBIND"),
}
_SHAPE = "a rule is `all`, `read` or `[METHOD[,METHOD]] /path`"
_EXAMPLES = {
    "git": "{} /acme/app",
    "graphql": "{} /graphql",
    "mcp": "{} /mcp TOOL",
    "model": "{} /v1/messages",
}
_SLIPS = {
    r"\?": "'?' is reserved: rules do not see the query (a question mark in a path is %3F)",
    r"#": "'#' cannot be in a path: put a space before a comment, or write %23",
    r"\s|,/|,\Z": "one rule has one path: write several as a list (in a path, a space is %20, a comma %2C)",
    r"\$\{": BAD_TEMPLATE,
    r"[{}]|/:": (
        "rules have no named parameters: write * for any segment, or ${NAME} for a job's param "
        "(or %7B, %7D, %3A for { } :)"
    ),
    r"[^/]\*\*|\*\*[^/]": "** stands for whole segments: write /**/ or /**/*.ext, or * within one segment",
}
_PLAIN_RULE = re.compile(r"([A-Z,]+ |)((?:/(?:\*\*?|[\w-][\w.-]*+))++)", re.ASCII)
"""A rule with no slip and only one reading, as nearly all are."""


class RuleTemplate(NamedTuple):
    path: str
    """As written. For a git rule, the repository."""
    literal_slash: bool


@dataclass(unsafe_hash=True)
class Rule:
    """Never changed once made. It is not frozen only because that slows the loading of a large policy."""

    text: str
    kind: RuleKind
    file: Path | None
    """None for `--allow`."""
    line: int
    methods: frozenset[str] | None = None
    """None for any method."""
    paths: tuple[str, ...] = ()
    """The pattern as written and then its own other readings. Empty for any path."""
    scope: OperationPattern | None = None
    """For a rule inside a protocol. The `paths` of a git rule are repositories."""
    template: RuleTemplate | None = None
    """If it has a `${NAME}`. Its `paths` then have a star there, and only `filled` may judge a request."""

    @property
    def restrictive(self) -> bool:
        """A `deny` or an `ask`. In doubt it matches, where an `allow` does not."""
        return self.kind in ("deny", "ask")

    @property
    def protocol(self) -> ProtocolName | None:
        return self.scope.protocol if self.scope else None

    @cached_property
    def patterns(self) -> tuple[PathPattern, ...]:
        """Made on first use: in a large policy, most rules never meet a request."""
        return tuple(PathPattern.compile(path, restrictive=self.restrictive) for path in self.paths)

    @lru_cache(maxsize=1024)  # noqa: B019 - it is bounded, and rules are small.
    def filled(self, params: Params) -> "Rule | None":
        """The rule with the values written in. None if it matches nothing.

        A param with no value is any text in a `deny` or an `ask`. Any other rule then matches nothing.
        """
        assert self.template
        written, literal_slash = self.template
        path = fill_or_star(written, params) if self.restrictive else fill(written, params)
        scope = self.scope and self.scope.filled(params, restrictive=self.restrictive)
        if path is None or (self.scope and not scope):
            return None
        if self.protocol == "git" and path.lower().endswith(".git") and not written.lower().endswith(".git"):
            # To a server, the value `app.git` may name the repository `app`, which is another job's.
            if not self.restrictive:
                return None
            path = path[: -len(".git")]
        try:
            paths = parse_rule(path, self.kind, None, 0, literal_slash).paths
        except ValueError:  # With these values it has too many readings.
            return replace(self, scope=scope, template=None) if self.restrictive else None
        return Rule(self.text, self.kind, self.file, self.line, self.methods, paths, scope)


def parse_rule(text: str, kind: RuleKind, file: Path | None, line: int, literal_slash: bool = False) -> Rule:
    """Raises ValueError with the cause and the fix."""
    text = text.strip()
    restrictive = kind in ("deny", "ask")
    plain = _PLAIN_RULE.fullmatch(text)
    if not plain and text and text.split()[0].lower() in KINDS:
        return _protocol_rule(text, kind, file, line, literal_slash)
    if not plain and TEMPLATE.search(text):
        return _template_rule(text, kind, file, line, literal_slash)
    head, path = plain.groups() if plain else _split(text)
    methods = _methods(head, restrictive) if head else None
    if path == "/**":
        return Rule(text, kind, file, line, methods)
    if plain:
        return Rule(text, kind, file, line, methods, (path.replace("*", STAR),))
    spelled = path if path == "*" else path.encode().decode("latin-1").replace("*", STAR)
    forms = readings(spelled, literal_slash=literal_slash, decoding_only=restrictive)
    if forms is None:
        raise ValueError("this path can be read in too many ways: write it without escapes and dot segments")
    return Rule(text, kind, file, line, methods, tuple(forms))


def _template_rule(text: str, kind: RuleKind, file: Path | None, line: int, literal_slash: bool) -> Rule:
    head, slash, tail = text.partition("/")
    if "${" in head:
        raise ValueError("${NAME} stands in a path, after its first '/', and not in a method")
    if re.search(r"%[0-9A-Fa-f]?\$\{", tail):
        raise ValueError("${NAME} cannot be a part of an escape: a percent sign in a path is %25")
    _split(TEMPLATE.sub("x", text))  # For its errors, which a star in place of a value could hide.
    rule = parse_rule(fill_or_star(text, ()), kind, file, line, literal_slash)
    return replace(rule, text=text, template=RuleTemplate(slash + tail, literal_slash))


def _protocol_rule(text: str, kind: RuleKind, file: Path | None, line: int, literal_slash: bool) -> Rule:
    if kind == "quiet":
        raise ValueError("`quiet` does not look inside a protocol: write a method and a path")
    word, path, names = [*text.split(maxsplit=2), "", ""][:3]
    scope = OperationPattern.parse(word.lower(), names)
    if not path.startswith("/"):
        raise ValueError(f"{scope.kind} needs a path, as in {_EXAMPLES[scope.protocol].format(scope.kind)}")
    if scope.protocol == "git":
        path = path.removesuffix("/").removesuffix(".git") or "/"
    rule = parse_rule(path, kind, file, line, literal_slash)
    methods = None if rule.restrictive else operations.METHODS[scope.protocol]
    template = RuleTemplate(path, literal_slash) if TEMPLATE.search(text) else None
    return replace(rule, text=text, methods=methods, scope=scope, template=template)


def _split(text: str) -> tuple[str, str]:
    head, slash, tail = text.partition("/")
    if not slash:
        return _keyword(text)
    if tail.startswith("/") and head.endswith(":"):
        raise ValueError("a rule holds a path, not a URL: the host goes in `hosts`")
    if head and not head[-1].isspace():
        raise ValueError(f"a path starts with '/', after a space if it follows a method: {_SHAPE}")
    path = slash + tail
    for slip, why in _SLIPS.items():
        if re.search(slip, path):
            raise ValueError(why)
    if not path.isprintable():
        raise ValueError("this path holds an invisible character: remove it, or percent-encode it")
    return head, path


def _keyword(text: str) -> tuple[str, str]:
    match text.lower().split():
        case ["all"]:
            return "", "/**"
        case ["read"]:
            return "GET,OPTIONS", "/**"
        case ["options", "*"]:
            return "OPTIONS", "*"
        case [word] if word.upper() in METHODS:
            raise ValueError(
                f'{quote(text)} needs a path, as in "{word.upper()} /**"; '
                'inside [ ], quote a rule that has a comma: "GET,POST /path"'
            )
    raise ValueError(f"{quote(text)} is not a rule: {_SHAPE}{nearest(text, ('all', 'read'))}")


@lru_cache(maxsize=256)
def _methods(head: str, restrictive: bool) -> frozenset[str]:
    methods = frozenset(map(_method, head.split(",")))
    if "GET" not in methods:
        return methods
    # On the wire a handshake is a GET, and an origin that ignores the upgrade answers it as one.
    return methods | ({"HEAD", "WS"} if restrictive else {"HEAD"})


def _method(text: str) -> str:
    method = text.strip().upper()
    if method not in METHODS:
        near = nearest(method, _COMMON_METHODS) or nearest(method.lower(), KINDS)
        hint = near or "; join methods with commas, or name none for any method"
        raise ValueError(f"unknown method {quote(text.strip())}{hint}")
    return method
