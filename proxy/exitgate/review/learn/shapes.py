"""Generalises paths: identifiers become wildcards, and so does a segment in which many paths differ.

Paths here are spelled as in a rule: `*` is always a wildcard that was put in on purpose, since a request's
own star is `%2A`. A wildcard never spans segments, so `**` cannot arise.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache

from exitgate.policy.readings import canonical, spell

READS = frozenset({"GET", "HEAD", "OPTIONS"})

_OWNERS = {
    *("accounts", "buckets", "groups", "namespaces", "organizations", "orgs", "projects", "repos"),
    *("repositories", "subscriptions", "tenants", "workspaces", "zones"),
}
_GIT = re.compile(r"/(?:git-upload-pack|git-receive-pack|info/refs)\Z")
_EXTENSION = re.compile(r"(?<=.)(?:\.(?:[a-z]{1,8}|7z|bz2|h5|md5|mp[34]|sha1|sha256|sha512)){1,3}\Z")
_UNIQUE = (
    r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
    r"|(?:19|20)\d\d-[01]\d-[0-3]\d(?:[T_][\d:-]{4,8}(?:\.\d+)?Z?)?|\d{8}T\d{4,6}Z?"
    r"|(?=[a-f]*\d)[0-9a-f]{7,}|[0-9a-f]{32,}|\d{6,}"
    # A random token goes back and forth between digits and letters more than a name does.
    r"|(?=[A-Za-z\d]{12})(?=(?:[A-Za-z]*+\d++){2}[A-Za-z])[A-Za-z\d]+"
    # After a prefix such as `msg_`, mixed case is sign enough.
    r"|(?<=[a-z]_)(?=[A-Za-z\d]{12})(?=[A-Z\d]*+[a-z])(?=[a-z\d]*+[A-Z])[A-Za-z\d]+"
)
_VERSION = r"v?\d+(?:\.\d+)+"
_SMALL = rf"{_VERSION}(?:[-+~.]?(?:a|b|rc|alpha|beta|dev|post)\.?\d*)?|\d+"
_TOKEN = r"(?<![A-Za-z\d%])(?:{})(?![A-Za-z\d])"
_UNIQUE_ID = re.compile(_TOKEN.format(_UNIQUE))
_ANY_ID = re.compile(_TOKEN.format(f"{_UNIQUE}|{_SMALL}"))
_RELEASE = re.compile(rf"(?:\A|(?<=[-_@])){_VERSION}")
_NUMBERED = re.compile(rf"(?:[A-Z][A-Z\d]+-)?(?:{_SMALL})(?::[A-Za-z]+)?")
_STARS = re.compile(r"\*(?:[-_.:]*\*)+")
_SHARDS = re.compile(r"(?:/(?:[0-9a-f]{2,3}|\*)){1,2}(?=/[0-9a-f]{13,}(?:[/.]|\Z))")


def exact(path: str, secrets: Iterable[str]) -> str:
    """The narrowest rule path for a request. Only the mark of a secret that it carried is left open."""
    spelled = spell(canonical(path))
    for name in secrets:
        spelled = spelled.replace(spell(f"{{{name}}}"), "*")
    return re.sub(r"\*+", "*", spelled)


def shape(path: str, *, read: bool) -> str:
    """An exact path, with its identifiers folded."""
    if _GIT.search(path):
        return path
    if read:
        path = _SHARDS.sub(lambda found: "/*" * found[0].count("/") if found.start() else found[0], path)
    segments = path.split("/")
    return "/".join(
        segment if _is_fixed(segments, index, read) else _fold(segment, read, index == len(segments) - 1)
        for index, segment in enumerate(segments)
    )


def extension(segment: str) -> str:
    found = _EXTENSION.search(segment)
    return found[0] if found else ""


def is_identifier(segment: str) -> bool:
    return bool(_ANY_ID.fullmatch(segment))


def _is_fixed(segments: list[str], index: int, read: bool) -> bool:
    """Places that name an API's version or an owner, where another value is another thing to be allowed."""
    segment, before = segments[index], segments[index - 1]
    if index == 0 or "${" in segment or segment.endswith(".git") or before == "api":
        return True
    if index == 1:
        return _fold(segment, read, len(segments) == 2).startswith("*")
    return not read and (before in _OWNERS or segments[index - 2] == "repos")


@lru_cache(maxsize=4096)
def _fold(segment: str, read: bool, last: bool) -> str:
    suffix = extension(segment) if last else ""
    release = _RELEASE.search(segment) if read and suffix else None
    if release:
        # What follows a version, such as a wheel's tags, changes with it.
        return _STARS.sub("*", f"{segment[: release.start()]}*{suffix}")
    # To a write, `app-2` is a name and `app-3` its neighbour.
    generous = read or suffix or _NUMBERED.fullmatch(segment)
    return _STARS.sub("*", (_ANY_ID if generous else _UNIQUE_ID).sub("*", segment))


MANY = 8
_SEPARATOR = re.compile(r"(/|%2F)")

type PathParts = tuple[str, ...]
"""Segments at the even places, and between them their separators."""


def fold_siblings(paths: Counter[str], *, read: bool, banned: Callable[[str], bool]) -> Counter[str]:
    """Folds many paths that differ in one segment into one, as with the packages of an index."""
    counts = Counter({tuple(_SEPARATOR.split(path)): number for path, number in paths.items()})
    size = None
    while size != len(counts):
        size = len(counts)
        for index in range(max(map(len, counts), default=0) - 1, 0, -2):
            _fold_at(counts, index, read, banned)
    return Counter({"".join(parts): number for parts, number in counts.items()})


def _fold_at(counts: Counter[PathParts], index: int, read: bool, banned: Callable[[str], bool]) -> None:
    families: defaultdict[PathParts, list[PathParts]] = defaultdict(list)
    for parts in counts:
        if index < len(parts) and _may_fold(parts, index, read):
            families[_folded(parts, index)].append(parts)
    for folded, members in families.items():
        enough = folded in counts or len({parts[index] for parts in members}) >= MANY
        if enough and not banned("".join(folded)):
            total = sum(counts.pop(parts) for parts in members)
            counts[folded] += total


def _may_fold(parts: PathParts, index: int, read: bool) -> bool:
    segment = parts[index]
    if "${" in segment:  # A wildcard there would let each job reach what is the others'.
        return False
    # A wildcard would not cover the other readings of such a segment.
    if segment in ("", ".", "..") or re.search(r"[;\\]|%(?:[01].|2[035E]|3[BF]|5C)", segment):
        return False
    if read:
        return not (segment.endswith(".git") or parts[-3:] == ("info", "/", "refs"))
    return index > 2 and (is_identifier(segment) or (index == len(parts) - 1 and bool(extension(segment))))


def _folded(parts: PathParts, index: int) -> PathParts:
    name, last = parts[index], parts[-1]
    if index == len(parts) - 1:
        return (*parts[:index], "*" + extension(name))
    # A package's file repeats its name: /left-pad/-/left-pad-*.tgz.
    if last.startswith(name) and "*" in last:
        last = "*" + extension(last)
    return (*parts[:index], "*", *parts[index + 1 : -1], last)
