"""What the control listener does for a caller who has the token. docs/control.openapi.yaml describes it.

Every call here may block. Bad input raises UserError.
"""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec

from exitgate.approvals.queue import MAX_GRANT_SECONDS, Answer, ApprovalQueue
from exitgate.errors import UserError
from exitgate.gate.settings import Snapshot
from exitgate.jobs.manager import JobManager, NewJob, parse_job_ca, parse_job_proxy
from exitgate.policy.quantities import parse_duration

if TYPE_CHECKING:
    from exitgate.jobs.shared_approvals import AnswererStore

_NAME_CHARS = 256

type DescribeStart = Callable[[NewJob, str, str], dict[str, Any]]
"""From a new job, the proxy's URL and the CA's path, to what `exitgate jobs start` prints."""


class ControlError(Exception):
    def __init__(self, status: int, reason: str, message: str, *fields: tuple[str, str]) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.fields = fields


class StartBody(msgspec.Struct, forbid_unknown_fields=True):
    client: str
    params: dict[str, str] = {}
    ttl: str | int | float | None = None
    labels: dict[str, str] = {}
    secrets: dict[str, str] = {}
    proxy: str | None = None
    ca: str | None = None


class AnswerBody(msgspec.Struct, forbid_unknown_fields=True):
    action: Literal["approve", "deny"] | None = None
    approve: bool | None = None
    duration: str | int | float | None = msgspec.field(default=None, name="for")
    by: str = "control"


class ControlRequest(NamedTuple):
    snapshot: Snapshot
    id: str
    """From the path, if the route has one."""
    body: bytes


@dataclass(frozen=True, slots=True)
class ControlApi:
    jobs: JobManager
    approvals: ApprovalQueue
    describe_start: DescribeStart
    proxy: str | None
    """The gate's own URL. A Unix socket has none."""
    ca: str
    replicas: "AnswererStore | None"
    """What waits at any gate of `--store`."""

    def start_job(self, request: ControlRequest) -> object:
        body = _decode(request.body, StartBody)
        proxy = self.proxy if body.proxy is None else _parsed("proxy", body.proxy, parse_job_proxy)
        if proxy is None:
            raise UserError("The gate listens on a Unix socket. Say in `proxy` where the job finds it.")
        ca = self.ca if body.ca is None else _parsed("ca", body.ca, parse_job_ca)
        new = self.jobs.start(
            request.snapshot.policy,
            body.client,
            params=body.params,
            ttl=body.ttl,
            labels=body.labels,
            secrets=body.secrets,
        )
        return self.describe_start(new, proxy, ca)

    def list_jobs(self, request: ControlRequest) -> object:
        return {"jobs": [self.jobs.describe(None, job) for job in self.jobs.jobs()]}

    def show_job(self, request: ControlRequest) -> object:
        job = self.jobs.job(request.id)
        if job is None:
            raise _no_job()
        return self.jobs.describe(request.snapshot.policy, job)

    def revoke_job(self, request: ControlRequest) -> None:
        if not self.jobs.revoke(request.id):
            raise _no_job()

    def list_approvals(self, request: ControlRequest) -> object:
        everywhere = self.replicas.waiting() if self.replicas else []
        waiting = {held.id: held for held in everywhere + self.approvals.waiting()}
        return {"approvals": [asdict(held) for held in waiting.values()]}

    def answer_approval(self, request: ControlRequest) -> object:
        body = _decode(request.body, AnswerBody)
        if (body.action is None) == (body.approve is None):
            raise UserError('Say one of {"action": "approve"} and {"action": "deny"}.')
        if not (0 < len(body.by) <= _NAME_CHARS and body.by.isprintable()):
            raise UserError(f"`by` must be printable text of at most {_NAME_CHARS} characters.")
        approve = body.approve or body.action == "approve"
        seconds = None if body.duration is None else _grant_seconds(approve, str(body.duration))
        answer = Answer(approve, request.snapshot.keyring.redact(body.by), "control", seconds)
        settled_here = self.approvals.settle(request.id, answer)
        if not (settled_here or (self.replicas and self.replicas.settle(request.id, answer))):
            why = "No such request is waiting: it was answered, its time ran out or its client left."
            raise ControlError(404, "not_found", why)
        return {"id": request.id, "outcome": "approved" if approve else "denied", "seconds": seconds}


class Route(NamedTuple):
    method: str
    path: str
    status: int
    handle: Callable[[ControlApi, ControlRequest], object]


ROUTES = (
    Route("POST", "/v1/jobs", 201, ControlApi.start_job),
    Route("GET", "/v1/jobs", 200, ControlApi.list_jobs),
    Route("GET", "/v1/jobs/{id}", 200, ControlApi.show_job),
    Route("DELETE", "/v1/jobs/{id}", 204, ControlApi.revoke_job),
    Route("GET", "/v1/approvals", 200, ControlApi.list_approvals),
    Route("POST", "/v1/approvals/{id}", 200, ControlApi.answer_approval),
)


def find_route(method: str, target: str) -> tuple[Route, str]:
    """With the id in its path."""
    if "?" in target:  # A caller who took a list for filtered might revoke all that is on it.
        raise UserError("No route takes a query.")
    allowed = []
    for route in ROUTES:
        if found := re.fullmatch(route.path.replace("{id}", "(?P<id>[^/]+)"), target):
            if route.method == method:
                return route, found.groupdict().get("id", "")
            allowed.append(route.method)
    if allowed:
        methods = ", ".join(allowed)
        raise ControlError(405, "method_not_allowed", f"This path takes {methods}.", ("Allow", methods))
    paths = ", ".join(dict.fromkeys(route.path for route in ROUTES))
    raise ControlError(404, "not_found", f"There are {paths}.")


def _decode[T](body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.ValidationError as error:
        raise UserError(f"The body does not fit this route: {error}.") from None
    except (msgspec.DecodeError, UnicodeError):
        raise UserError("The body must be a JSON object, in UTF-8.") from None


def _parsed(key: str, text: str, parse: Callable[[str], str]) -> str:
    try:
        return parse(text)
    except ValueError as error:
        raise UserError(f"In `{key}`, {error}") from None


def _grant_seconds(approve: bool, text: str) -> float:
    if not approve:
        raise UserError("`for` goes with an approval, and not with a denial.")
    try:
        return parse_duration(text, MAX_GRANT_SECONDS)
    except ValueError as error:
        raise UserError(f"In `for`, {error}.") from None


def _no_job() -> ControlError:
    return ControlError(404, "not_found", "There is no such job: it may have been revoked, or have expired.")
