"""Searching requests by text, as SQL for the live page and in Python for a report's rows.

A request is found if each word of the search is part of one of its values, in any case. Field names are not
searched. Nor are times and sizes, whose digits would drown a search for a status.
"""

import re

from exitgate.audit.fields import FIELDS
from exitgate.audit.records import Record
from exitgate.review.query.columns import lookup_status

_POLICY_SHOWN = 12
_TEXTS = (
    *("id", "client", "job", "method", "verdict", "reason", "detail", "service", "approval", "message_of"),
    *("chain", "status", "address", "error", "response_reason", "model"),
)
_LISTS = ("query_keys", "secrets", "operations", "overrides", "removed", "response_removed", "captured")
_OF_A_FINDING = ("kind", "place", "fingerprint")
_DEFAULT_PORTS = (("http", 80), ("https", 443))
_QUERY = re.compile(r"(://[^?#]*)[?#].*")


def search_words(text: str) -> list[str]:
    """A pasted URL loses its query, since the log has no query values."""
    return [_QUERY.sub(r"\1", word) for word in text.lower().split()]


def search_text(row: Record) -> str:
    """What is searched of a row of `requests`."""
    values = [*_urls(row), (row["policy"] or "")[:_POLICY_SHOWN]]
    values += [row[name] for name in _TEXTS]
    values += [item for name in _LISTS for item in row[name] or ()]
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


def haystacks(records: str) -> str:
    """The same as `search_text`, in one part for each request and each response of a query on `loaded`."""
    start = "scheme || '://', if(contains(host, ':'), '[' || host || ']', host)"
    is_default = " OR ".join(f"scheme = '{scheme}' AND port = {port}" for scheme, port in _DEFAULT_PORTS)
    values = [
        f"concat({start}, ':' || port, path)",
        f"if({is_default}, concat({start}, path), NULL)",
        lookup_status("record"),
        f"policy[:{_POLICY_SHOWN}]",
        *(name for name in _TEXTS if name in FIELDS),
        *(_items(name, "$[*]") for name in _LISTS if name in FIELDS),
        *(_items("findings", f"$[*].{name}") for name in _OF_A_FINDING),
    ]
    return f"""
        SELECT exchange, lower(concat_ws(' ', {", ".join(values)})) AS haystack
        FROM ({records}) record WHERE event = 'request' OR event = 'response'"""


def _items(column: str, path: str) -> str:
    """Most lists are empty, and need no parsing."""
    return f"if({column}::VARCHAR != '[]', array_to_string({column} ->> '{path}', ' '), NULL)"
