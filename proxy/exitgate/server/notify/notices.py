"""From audit records to notices. A notice says nothing that the log does not."""

import json
import re
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from exitgate.audit.records import Record, expects_response
from exitgate.reasons import OVER_BUDGET, Reason

HELD = "request.held"
EXHAUSTED = "budget.exhausted"
REJECTED = "policy.rejected"

_OF_REQUEST = ("id", "client", "job", "method", "scheme", "host", "port", "path", "service")
_POSITION = re.compile(r"[^:]+:\d+:\d+(?=: error: )")
_MOST_OPEN = 20_000
_SHOWN_CHARS = 200


@dataclass(frozen=True, slots=True)
class Notice:
    type: str
    time: str
    data: dict[str, Any]
    count: int = 1
    """How many events it stands for. It describes the last."""

    def payload(self) -> bytes:
        data = self.data | {"count": self.count}
        more = f" ({self.count - 1:,} more like it are in the audit log.)" if self.count > 1 else ""
        whole = {"type": self.type, "timestamp": self.time, "data": data, "text": self._sentence() + more}
        return json.dumps(whole, separators=(",", ":")).encode()

    def _sentence(self) -> str:
        data = self.data
        if self.type == REJECTED:
            where = f" at {_code(data['where'][-_SHOWN_CHARS:])}" if data["where"] else ""
            return f"exitgate rejected a changed policy{where}, and keeps {_code(data['policy'][:12])}."
        who = _code(data["client"]) + (f", job {_code(data['job'])}," if data["job"] else "")
        what = f"{_code(data['method'])} {_code((data['host'] or '') + (data['path'] or ''))}"
        if self.type == EXHAUSTED:
            return f"{who} has used up a budget, and {what} was stopped."
        carrying = f", with {', '.join(map(_code, data['secrets']))}" if data["secrets"] else ""
        return f"{who} waits for approval of {what}{carrying}. See `exitgate approvals show {data['id']}`."


def _code(text: str | None) -> str:
    """Text for a chat channel, where it can be no mention, link or markup, and cannot leave its quotes."""
    text = text or "?"
    plain = quote(text[:_SHOWN_CHARS], safe="/%{}", errors="replace").replace(".", "[.]")
    plain = re.sub("%3A(?=[0-9])", ":", plain)  # A port or a line number.
    return f"`{plain}`" + (" (cut)" if len(text) > _SHOWN_CHARS else "")


class NoticeReader:
    def __init__(self) -> None:
        self._open: OrderedDict[str, Record] = OrderedDict()
        """The requests under way, since a response record does not say whose it is."""

    def read(self, record: Record) -> Notice | None:
        match record["event"]:
            case "held":
                return _about(HELD, record, record, secrets=record["secrets"], expires=record["expires"])
            case "request" if record["reason"] == Reason.BUDGET_EXHAUSTED:
                return _about(EXHAUSTED, record, record, detail=record["detail"])
            case "request" if expects_response(record):
                self._open[record["id"]] = record
                if len(self._open) > _MOST_OPEN:  # A response record may never be written.
                    self._open.popitem(last=False)
            case "response":
                request = self._open.pop(record["id"], record)
                # It has no `reason` if the origin had begun to answer.
                if (record["error"] or "").startswith(OVER_BUDGET):
                    return _about(EXHAUSTED, record, request, detail=record["error"])
            case "policy" if record["outcome"] == "rejected":
                # The error's words may quote the file, and with it a secret that was pasted there.
                position = _POSITION.match(record["error"])
                data = {"policy": record["policy"], "where": position and position[0]}
                return Notice(REJECTED, record["time"], data | {"chain": record["chain"]})
        return None


def _about(kind: str, record: Record, request: Record, **more: object) -> Notice:
    data = {name: request.get(name) for name in _OF_REQUEST}
    return Notice(kind, record["time"], data | more | {"chain": record["chain"]})
