"""Searching requests by text, as SQL for the live page and in Python for a report's rows.

A request is found if each word of the search is part of one of its values, in any case. Field names are not
searched. Nor are times and sizes, whose digits would drown a search for a status.
"""

import re

from exitgate.audit.records import Record

_POLICY_SHOWN = 12
_REQUEST_TEXTS = (
    *("id", "client", "job", "method", "verdict", "reason", "detail"),
    *("service", "approval", "message_of", "chain"),
)
_REQUEST_LISTS = ("query_keys", "secrets", "operations", "overrides", "removed")
_RESPONSE_TEXTS = ("status", "address", "error", "response_reason", "model")
_RESPONSE_LISTS = ("response_removed", "captured")
_OF_A_FINDING = ("kind", "place", "fingerprint")
_DEFAULT_PORTS = (("http", 80), ("https", 443))
_QUERY = re.compile(r"(://[^?#]*)[?#].*")


def search_words(text: str) -> list[str]:
    """A pasted URL loses its query, since the log has no query values."""
    return [_QUERY.sub(r"\1", word) for word in text.lower().split()]


def search_text(row: Record) -> str:
    """What is searched of a row of `requests`."""
    values = [*_urls(row), (row["policy"] or "")[:_POLICY_SHOWN]]
    values += [row[name] for name in (*_REQUEST_TEXTS, *_RESPONSE_TEXTS)]
    values += [item for name in (*_REQUEST_LISTS, *_RESPONSE_LISTS) for item in row[name] or ()]
    values += [finding[name] for finding in row["findings"] or () for name in _OF_A_FINDING]
    return " ".join(str(value) for value in values if value not in (None, "")).lower()


def _urls(row: Record) -> list[str]:
    """With the port, and also without it if it is the scheme's own."""
    host, path = row["host"] or "", row["path"] or ""
    start = (f"{row['scheme']}://" if row["scheme"] is not None else "") + (
        f"[{host}]" if ":" in host else host
    )
    port = "" if row["port"] is None else f":{row['port']}"
    return [start + port + path] + [start + path] * ((row["scheme"], row["port"]) in _DEFAULT_PORTS)


def _haystack(texts: tuple[str, ...], lists: tuple[str, ...], *more: str) -> str:
    found = ", ".join(f"f.{name}" for name in _OF_A_FINDING)
    values = [*more, *texts, *(f"array_to_string({name}, ' ')" for name in lists)]
    values.append(f"array_to_string([concat_ws(' ', {found}) FOR f IN findings], ' ')")
    return f"lower(concat_ws(' ', {', '.join(values)}))"


_START = "scheme || '://', if(contains(host, ':'), '[' || host || ']', host)"
_IS_DEFAULT = " OR ".join(f"scheme = '{scheme}' AND port = {port}" for scheme, port in _DEFAULT_PORTS)
HAYSTACK = _haystack(
    (*_REQUEST_TEXTS, *_RESPONSE_TEXTS),
    (*_REQUEST_LISTS, *_RESPONSE_LISTS),
    f"concat({_START}, ':' || port, path)",
    f"if({_IS_DEFAULT}, concat({_START}, path), NULL)",
    f"policy[:{_POLICY_SHOWN}]",
)
