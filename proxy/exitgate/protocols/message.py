"""A request as the protocols' readers see it."""

from collections.abc import Sequence
from dataclasses import dataclass

from exitgate.http.fields import cgi_values
from exitgate.http.json_body import Json, parse_json
from exitgate.http.query import query_pairs
from exitgate.reasons import Reason

MAX_JSON_ITEMS = 1_000_000
_ALL_BUT_MARKS = bytes(range(256)).translate(None, b",{[")
JSON_TYPES = ("application/json", "text/plain")
_FORMS = ("application/x-www-form-urlencoded", "")
"""Rack, for one, takes a POST with no Content-Type for a form."""


class UnreadableRequest(Exception):
    """The message completes "it cannot be read, because", and quotes nothing of the request."""

    def __init__(self, cause: str, reason: Reason = Reason.BAD_REQUEST, status: int | None = None) -> None:
        super().__init__(cause)
        self.reason = reason
        self.status = status


@dataclass(frozen=True, slots=True)
class ProtocolRequest:
    method: str
    path: str
    query: str = ""
    fields: Sequence[tuple[bytes, bytes]] = ()
    body: bytes = b""
    """For git, perhaps only its start."""

    def header(self, name: bytes) -> list[str]:
        return [value.decode("latin-1") for value in cgi_values(self.fields, name)]

    def parameter(self, name: str) -> list[str]:
        """Its values in the query, as sent."""
        pairs = (*query_pairs(self.query), *query_pairs(self.query, "&"))
        return list(dict.fromkeys(value for key, value in pairs if key.lower() == name))

    @property
    def codings(self) -> list[str]:
        named = (value.strip().lower() for value in self.header(b"content-encoding"))
        return [coding for coding in named if coding != "identity"]

    @property
    def plain_body(self) -> bytes:
        if self.codings:
            raise UnreadableRequest("it has a Content-Encoding")
        return self.body

    @property
    def media_type(self) -> str:
        if any(key.lower() == b"content_type" for key, _ in self.fields):
            raise UnreadableRequest(
                "it has a Content_Type, which only some origins take for its Content-Type"
            )
        kind, *parameters = ",".join(self.header(b"content-type")).lower().replace('"', "").split(";")
        if any(parameter.strip() not in ("", "charset=utf-8", "charset=utf8") for parameter in parameters):
            raise UnreadableRequest(
                "its Content-Type is repeated, or has a parameter other than charset=utf-8"
            )
        return kind.strip()

    @property
    def text(self) -> str:
        try:
            return self.plain_body.decode()
        except UnicodeDecodeError:
            raise UnreadableRequest("it is not UTF-8") from None

    @property
    def items(self) -> int:
        """No fewer than the values in the body, if that is JSON."""
        return len(self.body.translate(None, _ALL_BUT_MARKS))

    @property
    def json(self) -> Json:
        # `curl -d` calls JSON a form. With no `=` in it, it holds no field for an origin that believes that.
        if self.media_type not in JSON_TYPES and (self.media_type not in _FORMS or b"=" in self.body):
            raise UnreadableRequest("its Content-Type is not application/json")
        if len(self.body) > MAX_JSON_ITEMS and self.items > MAX_JSON_ITEMS:
            raise UnreadableRequest(f"it holds more than {MAX_JSON_ITEMS:,} items")
        return parse_json(self.text)

    @property
    def batch(self) -> list[dict[str, Json]]:
        """The one JSON object, or those in a list."""
        document = self.json
        items = document if isinstance(document, list) else [document]
        objects = [item for item in items if isinstance(item, dict)]
        if not objects or len(objects) != len(items):
            raise UnreadableRequest("it is neither a JSON object nor a list of them")
        return objects
