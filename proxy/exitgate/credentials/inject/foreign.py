"""Telling the policy's own credentials from a stranger's.

A place for credentials may hold nothing, or placeholders and the few words that go with them. Anything else
there is foreign, also beside a placeholder, since the origin decides which of the two it reads.
Names are compared loosely, because origins fold their case and their punctuation in many ways.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache

from exitgate.credentials import refusals
from exitgate.credentials.finder import PlaceholderFinder, replace
from exitgate.http.fields import Fields, basic, body_kind, values
from exitgate.http.query import pairs, unescape
from exitgate.policy.secrets import CREDENTIAL_HEADERS, SecretLocation, SecretSpec

CREDENTIAL_KEYS = (
    "access_token",
    "api_key",
    "api_token",
    "auth",
    "auth_token",
    "authorization",
    "awsaccesskeyid",
    "bearer_token",
    "client_secret",
    "job_token",
    "key",
    "oauth_token",
    "password",
    "private_token",
    "sig",
    "subscription-key",
    "token",
    "x-amz-signature",
    "x-api-key",
    "x-goog-signature",
)
FILLER_PASSWORDS = (b"", b"x", b"x-oauth-basic", b"api_token")

# Stands for a placeholder. It is no part of UTF-8, and is removed from what the client sent.
_OWN = b"\xff"
_USUAL_SCHEME = rb"(?:bearer|basic|token|key|api-?key)"
_ANY_SCHEME = rb"[a-z][a-z-]{0,19}[0-9]?"
_ITEM = rb'(?:(?:token|key|api[_-]?key|access_token|auth|secret)=)?(?:\xff|"\xff")'
_VALUE = rb"(?:%b[ \t]+)?%b(?:[,;:] ?%b)*|%b?"
_OWN_VALUE = _VALUE % (_USUAL_SCHEME, _ITEM, _ITEM, _USUAL_SCHEME)
_OWN_AUTHORIZATION = _VALUE % (_ANY_SCHEME, _ITEM, _ITEM, _USUAL_SCHEME)
_OWN_COOKIE = rb'(?:[^=\s,\xff]+=)?(?:\xff|"\xff")'
_SIGNS = bytes(code for code in range(128) if not chr(code).isalnum())
_EMAIL = rb"[\w.+-]{1,64}@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+(?:/token)?"
_WORD = rb"(?:(?:[A-Z][a-z]{2,15}){1,3}|[a-z]{0,19}|[A-Z]{1,8})[0-9]{0,4}"


def loosely(name: str) -> str:
    if name.isascii():
        return name.encode().translate(None, _SIGNS).lower().decode()
    return "".join(filter(str.isalnum, name.upper().casefold()))


@cache
def _all_loosely(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(loosely, names))


@lru_cache(maxsize=1024)
def _names_in(places: frozenset[SecretLocation], kinds: tuple[str, ...]) -> frozenset[str]:
    return frozenset(loosely(place.name) for place in places if place.kind in kinds)


def names_of(guarded: Iterable[SecretSpec], *kinds: str) -> set[str]:
    names: set[str] = set()
    for spec in guarded:
        names |= _names_in(spec.places, kinds)
    return names


@cache
def _shape(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern, re.IGNORECASE)


def is_own(finder: PlaceholderFinder, value: bytes) -> bool:
    return bool(_shape(_OWN_VALUE).fullmatch(_outline(finder, value)))


def check_headers(
    finder: PlaceholderFinder, fields: Fields, guarded: Sequence[SecretSpec], more: tuple[str, ...]
) -> None:
    names = names_of(guarded, "header") | _all_loosely(CREDENTIAL_HEADERS + more)
    for raw_name, value in fields:
        name = raw_name.lower().decode("latin-1")
        if name == "cookie":
            _check_cookies(finder, value)
        elif loosely(name) in names:
            _check_header(finder, name, value)


def check_query(finder: PlaceholderFinder, query: bytes, guarded: Sequence[SecretSpec]) -> None:
    if query:
        # Many frameworks merge the query with the body's fields.
        names = names_of(guarded, "query", "body") | _all_loosely(CREDENTIAL_KEYS)
        for key in foreign_keys(finder, query, names):
            raise refusals.foreign(SecretLocation("query", key))


def foreign_keys(finder: PlaceholderFinder, form: bytes, names: set[str]) -> Iterator[str]:
    for separators in (b"&", b"&;") if form.count(b";") else (b"&",):
        for raw_key, start, end in pairs(form, separators):
            key = unescape(raw_key).decode(errors="replace")
            if start < end and is_watched(key, names) and not is_own(finder, unescape(form[start:end])):
                yield key


def is_watched(key: str, names: set[str]) -> bool:
    """Some origins read `token[0]` as `token`, and some end a name at a NUL."""
    start = key.partition("[")[0].partition("\0")[0]
    return loosely(key) in names or (start != key and loosely(start) in names)


def check_path(finder: PlaceholderFinder, path: bytes, usable: Sequence[SecretSpec]) -> None:
    """A stranger's key looks like any other segment, so all that can be asked for is the placeholder."""
    if usable and all(spec.places == {SecretLocation("path")} for spec in usable) and not finder.find(path):
        raise refusals.foreign_path(usable[0].name)


def check_body_type(fields: Fields, guarded: Sequence[SecretSpec]) -> None:
    """Many origins parse a body whatever its declared type, so one that is not read is refused."""
    if names_of(guarded, "body") and body_kind(fields) == "other":
        empty = values(fields, b"content-length") == [b"0"] and not values(fields, b"transfer-encoding")
        if not empty:
            raise refusals.unreadable_body("of its Content-Type")


def _check_header(finder: PlaceholderFinder, name: str, value: bytes) -> None:
    shape = _OWN_AUTHORIZATION if name.endswith("authorization") else _OWN_VALUE
    if _shape(shape).fullmatch(_outline(finder, value)):
        return
    place = SecretLocation("header", name)
    if not (login := basic(value)):
        raise refusals.foreign(place)
    user, _, password = _outline(finder, login[1]).partition(b":")
    if _OWN not in user + password:
        if user or password:
            raise refusals.foreign(place)
    elif not _is_own_login(user, password):
        raise refusals.foreign_user(place)


def _is_own_login(user: bytes, password: bytes) -> bool:
    if user == _OWN:
        return password == _OWN or password.lower() in FILLER_PASSWORDS
    return password == _OWN and _OWN not in user and _is_user_name(user)


def _is_user_name(user: bytes) -> bool:
    """Some origins take a key as the user name and ignore the password, so a name must not look like one."""
    if len(user) < 16 or re.fullmatch(_EMAIL, user):
        return True
    return len(user) <= 64 and all(re.fullmatch(_WORD, word) for word in re.split(rb"[\W_]", user))


def _check_cookies(finder: PlaceholderFinder, value: bytes) -> None:
    """Those without a placeholder are dropped later, and need no verdict."""
    for cookie in _outline(finder, value).split(b";"):
        if _OWN in cookie and not re.fullmatch(_OWN_COOKIE, cookie.strip()):
            raise refusals.foreign(SecretLocation("header", "cookie"))


def _outline(finder: PlaceholderFinder, value: bytes) -> bytes:
    value = value.replace(_OWN, b"?").strip()
    return replace(value, finder.find(value), lambda _: _OWN)
