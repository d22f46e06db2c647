"""The distinct requests of a log. They are kept on disk, to be read many times, always in the same order."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from exitgate.audit.records import Record, forwarded
from exitgate.policy.advice import MAX_ADVISED_PATH
from exitgate.policy.hosts import Target, address_of
from exitgate.policy.operations import Operation
from exitgate.policy.request import PolicyRequest
from exitgate.policy.rules import METHODS
from exitgate.reasons import Reason
from exitgate.review import reconstruct
from exitgate.review.counts import LabelCounts
from exitgate.review.wording import url, word

BARRED = "a `deny` rule, or a test that expects no `allow`, covers them"
_ASKED = "they need a person's approval, which only an `ask` rule in the file given with -p can keep"
_REFUSED: dict[str, str] = {
    Reason.HOST_NOT_ALLOWED: "they were refused; run with --report-only, or pass --denied",
    Reason.REQUEST_NOT_ALLOWED: "they were refused; run with --report-only, or pass --denied",
    Reason.SECRET_NOT_ALLOWED: "their secret was refused; give the service that secret and `allow: all`",
    Reason.FOREIGN_CREDENTIAL: "they held a credential that is no placeholder; see `other_credentials`",
    Reason.PRIVATE_ADDRESS: "the address is not public; if you mean it, add a service with `private`",
    Reason.UPSTREAM_ERROR: "the host's name could not be looked up",
}


@dataclass(frozen=True, slots=True)
class ObservedRequest:
    request: PolicyRequest
    secrets: frozenset[str] = frozenset()
    """Those that it carried at least once: git and pip try without a credential first."""
    count: int = 1
    """How often it was to be learnt. A test's request counts for nothing."""
    barred: bool = False
    """No learnt rule may allow it."""

    def __str__(self) -> str:
        target, request = self.request.target, self.request
        fields = {"scheme": target.scheme, "host": target.host, "port": target.port, "path": request.path}
        return f"{word(request.method)} {url(fields)}"


class ObservationStore:
    def __init__(self, *, by_client: bool) -> None:
        self._by_client = by_client
        self.requests = 0
        self.quiet = 0
        self.left_out: defaultdict[str, LabelCounts] = defaultdict(LabelCounts)
        self.had_policy = False
        # With no name, SQLite keeps a small cache and spills the rest to a file that it has unlinked.
        self._db = sqlite3.connect("")
        self._db.execute(
            "CREATE TABLE seen (request, secrets, barred, count, PRIMARY KEY (request, secrets, barred))"
            " WITHOUT ROWID"
        )

    def close(self) -> None:
        self._db.close()

    def read(self, records: Iterable[Record], *, denied: bool) -> None:
        for record in reconstruct.with_params(records):
            if record["event"] == "request":
                self.requests += 1
                self.had_policy |= record.get("service") not in (None, "--allow")
                why = self._take(record, denied)
                if record.get("quiet"):
                    self.quiet += 1
                elif why:
                    self.left_out[why].add(f"{word(record.get('method'))} {url(record, query=False)}")

    def add(self, observed: ObservedRequest) -> None:
        request, target = observed.request, observed.request.target
        client = request.client if self._by_client else None
        key = [target.host, target.port, target.scheme, request.path, request.methods, client]
        key.append(list(map(str, request.operations)))
        key.append(request.params if self._by_client else ())
        self._db.execute(
            "INSERT INTO seen VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count",
            (json.dumps(key), json.dumps(sorted(observed.secrets)), observed.barred, observed.count),
        )

    def __iter__(self) -> Iterator[ObservedRequest]:
        rows = self._db.execute("SELECT * FROM seen ORDER BY request")
        for key, same in groupby(rows, lambda row: row[0]):
            host, port, scheme, path, (method, *overrides), client, texts, params = json.loads(key)
            _, secrets, barred, counts = zip(*same, strict=True)
            request = PolicyRequest(Target(scheme, host, port), method, path, tuple(overrides), client)
            request = replace(
                request, operations=tuple(map(Operation.parse, texts)), params=tuple(map(tuple, params))
            )
            carried = frozenset(name for names in secrets if names != "[]" for name in json.loads(names))
            yield ObservedRequest(request, carried, sum(counts), any(barred))

    def _take(self, record: Record, denied: bool) -> str | None:
        """Why the request is left out, if it is."""
        request, reason = reconstruct.request_of(record), record.get("reason")
        if request is None:
            return "they are malformed, or no request followed the connection"
        asked = reconstruct.verdict_of(record) == "ask"
        if asked or reason == Reason.DENIED_BY_RULE:
            self.add(ObservedRequest(request, count=0, barred=True))
            return _ASKED if asked else BARRED
        if reconstruct.by_ceiling(record):
            return "the ceiling refused them"
        if record.get("quiet"):
            return "the policy expects their denial"
        if not forwarded(record):
            if not (denied and reason in reconstruct.UNLISTED):
                return _REFUSED.get(str(reason), "the gate refused them for a cause that no rule fixes")
            if address_of(request.target.host):
                return "they name an address that was never checked; if you mean it, add it yourself"
        if request.target.scheme != "tcp":
            if reconstruct.path_is_cut(record) or len(request.path) > MAX_ADVISED_PATH:
                return "the path is too long"
            if not METHODS.issuperset(request.methods):
                return "no rule can name the method, or the method of an override"
        self.add(ObservedRequest(request, frozenset(reconstruct.texts(record, "secrets"))))
        return None
