"""What the gate has learnt of one attempt so far, and the records and denial that are made of it.

All text that leaves here has been redacted, and is cut only after that.
"""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from exitgate.approvals.grants import Grant
from exitgate.audit.records import HeldRecord, RequestRecord, ResponseRecord, spell_time
from exitgate.gate.denial import Denial, reply
from exitgate.gate.flow import Flow
from exitgate.gate.settings import Snapshot
from exitgate.http.fields import Fields
from exitgate.http.messages import Response
from exitgate.http.query import query_pairs
from exitgate.limits import QUERY_KEYS
from exitgate.policy import advice
from exitgate.policy.decide import Decision, PolicyRequest
from exitgate.policy.hosts import Target
from exitgate.policy.rules import METHODS
from exitgate.policy.wording import NEEDS_POLICY
from exitgate.reasons import AllReserved, Reason, Refusal

if TYPE_CHECKING:
    from exitgate.gate.model_call import ModelCall
    from exitgate.gate.refresh import Refresh
    from exitgate.gate.scanning import Scan
    from exitgate.jobs.caps import Reservation
    from exitgate.jobs.live import LiveJob
    from exitgate.jobs.meter import Meter

DEFAULT_CLIENT = "default"
_PATH_CHARS = 4096
_WORD_CHARS = 64
_MAX_KEYS = 50


@dataclass(slots=True, eq=False)
class Attempt:
    flow: Flow
    snapshot: Snapshot
    client: str | None = None
    job_id: str | None = None
    job: "LiveJob | None" = None
    """None for a plain run, which is a job in the log alone."""
    meter: "Meter | None" = None
    reservations: "tuple[Reservation, ...]" = ()
    model_call: "ModelCall | None" = None
    """Once it has been judged, if it is under a `model` rule."""
    method: str | None = None
    path: str | None = None
    query: str = ""
    target: Target | None = None
    request: PolicyRequest | None = None
    decision: Decision | None = None
    waived: Refusal | None = None
    """The denial that report-only set aside."""
    secrets: tuple[str, ...] = ()
    approval: str | None = None
    """The id of the approval record that decided it."""
    approved_secrets: tuple[str, ...] | None = None
    """Those that it carried when it was approved."""
    grant: Grant | None = None
    """The approval for a time under which it passed unasked."""
    judged: bool = False
    """The verdict is complete: whatever it needed of the body has been read."""
    head: tuple[bytes, Fields] = (b"", ())
    """The path with its query, and the fields, that were judged, with their placeholders."""
    removed: Sequence[str] = ()
    """The headers that the gate takes out."""
    removed_trailers: Sequence[str] = ()
    quiet: bool = False
    refresh: "Refresh | None" = None
    """If it is a login's refresh."""
    scan: "Scan | None" = None

    def __post_init__(self) -> None:
        """Taken now, because the flow's request will be given the real secrets."""
        if sent := self.flow.request or self.flow.connection_info.connect:
            self.method = sent.data.method.decode("latin-1")
            self.path, _, self.query = sent.data.path.decode("latin-1").partition("?")

    def redact(self, text: str) -> str:
        redact = self.snapshot.keyring.redact
        text = redact(text)
        if self.target and self.target.host in text:
            for spelling in self.host_spellings()[1:]:
                if (redacted := redact(spelling)) != spelling:
                    return text.replace(self.target.host, redacted.lower())
        return text

    def host_spellings(self) -> list[str]:
        """The target's host is in lower case, in which a key may not be recognised. It comes first."""
        assert self.target
        host, sent = self.target.host, self.flow.connection_info.connect or self.flow.request
        as_sent = sent.data.authority[: len(host)].decode("latin-1") if sent else host
        return list(dict.fromkeys([host, as_sent if as_sent.lower() == host else host, host.upper()]))

    @property
    def sender(self) -> str | None:
        """Who shares connections and limits: each job is by itself."""
        return self.job_id if self.job else self.client

    def settle_cost(self, cost: int | None) -> None:
        for reservation in self.reservations:
            reservation.settle(cost)
        self.reservations = ()

    def unlock_login(self) -> None:
        if self.refresh:
            self.refresh.unlock()

    @property
    def head_size(self) -> int:
        target, fields = self.head
        return len(target) + len(fields)

    @property
    def why(self) -> str:
        """The policy's verdict, in a sentence."""
        assert self.request and self.decision
        return advice.why(self.request, self.decision)

    def request_record(self, refusal: Refusal | None) -> RequestRecord:
        target, request, service = self.target, self.request, self.decision and self.decision.service
        denied = refusal or self.waived
        method = request.method if request else self.method
        path = self.path and self.redact(self.path)
        # Split at `;` as well, the rest of a value would be logged as a key.
        pairs = query_pairs(self.query and self.redact(self.query), "&")
        keys = list({key: None for key, _ in islice(pairs, QUERY_KEYS)})
        record: RequestRecord = {
            "id": self.flow.id,
            "client": self.client or (None if self.snapshot.policy.shared else DEFAULT_CLIENT),
            "method": method and self._word(method),
            "scheme": target.scheme if target else None,
            "host": self.redact(target.host) if target else None,
            "port": target.port if target else None,
            "path": path and path[:_PATH_CHARS],
            "query_keys": [self._word(key) for key in keys[:_MAX_KEYS]],
            "verdict": "deny" if denied else "allow",
            "enforced": refusal is not None or self.waived is None,
            "reason": denied.reason if denied else None,
            "detail": self._detail(denied) if denied else None,
            "service": service.name if service else None,
            "secrets": [] if refusal else list(self.secrets),
            "policy": self.snapshot.policy.hash,
        }
        if self.job_id:
            record["job"] = self.job_id
        if self.approval:
            record["approval"] = self.approval
        if self.model_call and not refusal:
            record["model_call"] = True
        if self.quiet:
            record["quiet"] = True
        if self.scan and self.scan.findings:
            record["findings"] = list(self.scan.findings)
        if self.removed and not refusal:
            record["removed"] = _names(self.removed)
        if request and request.operations:
            record["operations"] = self._operations(request)
        elif denied and self.decision and self.decision.model_rule:
            record["operations"] = ["model"]  # So that a reader with no policy suggests no `WS` rule.
        if request and request.overrides:
            record["overrides"] = [_known_method(method) for method in request.overrides[:_MAX_KEYS]]
        if len(path or "") > _PATH_CHARS or len(keys) > _MAX_KEYS or any(len(k) > _WORD_CHARS for k in keys):
            record["truncated"] = True
        return record

    def _detail(self, refusal: Refusal) -> str:
        marked = self.request and self.decision and advice.needs_policy(self.request, self.decision, refusal)
        mark = f" {NEEDS_POLICY}" if marked else ""  # Readers go by it, so it is neither redacted nor cut.
        return self.redact(refusal.why)[: _PATH_CHARS - len(mark)] + mark

    def held_record(self, secrets: Iterable[str], until: float) -> HeldRecord:
        request = self.request_record(None)
        record: HeldRecord = {
            "id": request["id"],
            "client": request["client"],
            "method": request["method"],
            "scheme": request["scheme"],
            "host": request["host"],
            "port": request["port"],
            "path": request["path"],
            "service": request["service"],
            "secrets": list(secrets),
            "expires": spell_time(until),
        }
        if self.job_id:
            record["job"] = self.job_id
        return record

    def response_record(
        self, masked: int, removed: Collection[str], answer: Refusal | None
    ) -> ResponseRecord:
        flow = self.flow
        record: ResponseRecord = {
            "id": flow.id,
            "status": answer.status if answer else flow.status,
            "address": flow.address,
            "bytes_sent": flow.body.bytes_sent,
            "bytes_received": flow.bytes_received,
            "duration_ms": round((time.monotonic() - flow.started) * 1000, 1),
            "masked": masked,
            "error": self.redact(flow.failure.why) if flow.failure else None,
            "reason": answer.reason if answer else None,
        }
        if removed or self.removed_trailers:
            record["removed"] = _names([*removed, *(f"request:{name}" for name in self.removed_trailers)])
        if self.refresh:
            record["captured"] = self.refresh.written
        if self.model_call:
            self.model_call.add_to(record, self.redact)
        if self.scan and self.scan.findings:
            record["findings"] = self.scan.findings
        return record

    def denial(self, refusal: Refusal, allow_command: str | None = None) -> Response:
        asked, why, fix = (self.redact(text) for text in (self._asked(), refusal.why, refusal.fix))
        if self.target and self.redact(self.target.host) != self.target.host:
            fix = ""  # It would name a service after the host, in a spelling that is not redacted.
        command = (
            f"{allow_command} {self.flow.id}" if allow_command and fix and self._can_be_allowed() else None
        )
        denial = Denial(
            self.flow.id, refusal.reason, refusal.status, asked[:300], why, fix, refusal.fields, command
        )
        of_cap = refusal.reason is Reason.BUDGET_EXHAUSTED or isinstance(refusal, AllReserved)
        return reply(
            denial, self.flow.request, self.model_call.format if self.model_call and of_cap else None
        )

    def _can_be_allowed(self) -> bool:
        """By `exitgate allow`, which has only the redacted record to go on."""
        from exitgate.policy.additions import NotAllowable, lines_for_request

        if not (self.request and self.decision) or self.redact(self._asked()) != self._asked():
            return False
        try:
            return bool(lines_for_request(self.snapshot.policy, self.request, self.decision))
        except NotAllowable:
            return False

    def _asked(self) -> str:
        if not (self.target and self.method):
            return "this request"
        if not self.path:
            return f"CONNECT {self.target.host}:{self.target.port}"
        return f"{self.method} {self.target.scheme}://{self.target.authority}{self.path}"

    def _operations(self, request: PolicyRequest) -> list[str]:
        """A final "?" says that some were left out or cut."""
        texts = [self.redact(str(operation)) for operation in request.operations[: _MAX_KEYS + 1]]
        kept = [text[: 4 * _WORD_CHARS] for text in texts[:_MAX_KEYS]]
        return kept if kept == texts else [*kept, "?"]

    def _word(self, text: str) -> str:
        return self.redact(text)[:_WORD_CHARS]


def _names(headers: Iterable[str]) -> list[str]:
    """They are from the gate's own lists, so they hold no text of a client's or an origin's."""
    return sorted({name.replace("_", "-") for name in headers})


def _known_method(method: str) -> str:
    """An override is a header's or a query's value, so only a real method is repeated."""
    return method if method in METHODS else "?"
