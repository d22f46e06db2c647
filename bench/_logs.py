"""A log like a busy shared gate's, written and sealed by the real writer on a made-up clock."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

from exitgate import __version__
from exitgate.audit.fields import TOKEN_COUNTS
from exitgate.audit.heads import HeadFile
from exitgate.audit.records import SEAL_SECONDS, timestamp
from exitgate.audit.seals import Signer
from exitgate.audit.sinks import FileSink
from exitgate.audit.writer import AuditLog
from exitgate.state import State

GATES = 2
LONG_JOB = "f" * 16
POLICY = "5f" * 32
SERVICES = [
    # Weight, service, host, method, path, secret.
    (40, "model", "api.model.example", "POST", "/v1/messages", "MODEL_KEY"),
    (20, "code", "api.code.example", "GET", "/repos/acme/app/issues/{n}", "CODE_TOKEN"),
    (3, "code", "api.code.example", "POST", "/repos/acme/app/issues/{n}/comments", "CODE_TOKEN"),
    (25, "packages", "files.packages.example", "GET", "/packages/{n}/library-1.{n}.tar.gz", None),
    (8, "docs", "project{h}.docs.example", "GET", "/en/stable/page{n}.html", None),
    (4, None, "telemetry{h}.example", "POST", "/collect", None),
]
_WEIGHTED = [row[1:] for row in SERVICES for _ in range(row[0])]


def write_log(
    directory: Path,
    requests: int,
    *,
    rotate_bytes: int = 0,
    days: float = 1,
    end: datetime | None = None,
    jobs: bool = False,
    seed: int = 1,
) -> Path:
    """Makes `directory` a state directory, and gives its log: `requests` over the `days` up to `end`.

    With `jobs`, each request is a job's, model calls have a cost, and a few have a finding.
    """
    state = State.open(directory)
    signer = Signer(state.seal_key())
    signer.publish(state)
    now = sealed = (end or datetime.now(UTC)) - timedelta(days=days)
    step, chance = timedelta(days=days) / requests, random.Random(seed)
    gates = [AuditLog(FileSink(state.audit_path, rotate_bytes), lambda: now) for _ in range(GATES)]
    for number, gate in enumerate(gates):
        start = {"version": __version__, "pid": 100 + number, "policy": POLICY, "report_only": False}
        head = HeadFile(state.directory, gate.chain, gate.destination)
        gate.start(
            start | {"listen": [f"127.0.0.1:{8080 + number}"], "state": str(state.directory)}, signer, head
        )
    for number in range(requests):
        now += step
        if (now - sealed).total_seconds() >= SEAL_SECONDS:
            sealed = now
            for gate in gates:
                gate.seal()
        gate = gates[number % GATES]
        _exchange(gate, chance, _job(gate, number, now) if jobs else None)
    for gate in gates:
        gate.stop()
    return state.audit_path


def _job(gate: AuditLog, number: int, now: datetime) -> str:
    """Every twentieth request is of one long job. Each other job has a few hundred."""
    long = number % 20 == 0
    job = LONG_JOB if long else f"{1 + number // 400:016x}"
    if number == 0 or number % 400 == 1:
        times = {"started": timestamp(now), "expires": timestamp(now + timedelta(days=1))}
        named = {"params": {"repo": "app"}, "labels": {"ticket": f"T-{number}"}}
        gate.write("job", {"job": job, "client": "fixer", **named, **times})
    return job


def _exchange(gate: AuditLog, chance: random.Random, job: str | None) -> None:
    service, host, method, path, secret = chance.choice(_WEIGHTED)
    name, host = f"{chance.getrandbits(64):016x}", host.format(h=chance.randrange(50))
    if service and chance.random() < 0.01:
        gate.write("lookup", {"id": name, "host": host})
    request = {
        "id": name,
        "client": f"agent-{chance.randrange(20)}",
        "method": method,
        "scheme": "https",
        "host": host,
        "port": 443,
        "path": path.format(n=chance.randrange(5000)),
        "query_keys": ["page", "per_page"] if service == "code" else [],
        "verdict": "allow" if service else "deny",
        "enforced": True,
        "reason": None if service else "host_not_allowed",
        "detail": None if service else f"No service lists {host}.",
        "service": service,
        "secrets": [secret] if secret else [],
        "policy": POLICY,
    }
    priced = job and service == "model"
    if job:
        request["job"] = job
    if priced:
        request["model_call"] = True
        if chance.random() < 0.001:
            found = {"kind": "api_key", "place": "body", "fingerprint": f"{chance.randrange(20):016x}"}
            request["findings"] = [found | {"action": "redact"}]
    gate.write("request", request)
    if service:
        response = {
            "id": name,
            "status": 200 if chance.random() < 0.97 else 404,
            "address": f"192.0.2.{chance.randrange(1, 255)}:443",
            "bytes_sent": int(chance.lognormvariate(9, 1.5)) if method == "POST" else 0,
            "bytes_received": int(chance.lognormvariate(9, 2)),
            "duration_ms": round(chance.lognormvariate(5, 1), 1),
            "masked": int(bool(secret) and chance.random() < 0.001),
            "error": None,
            "reason": None,
        }
        if priced:
            usage = {name: chance.randrange(5000) for name in TOKEN_COUNTS}
            cost = {"usage": usage, "cost": sum(usage.values()) / 1e6, "estimated": False}
            response |= {"model": chance.choice(("small-1", "large-2")), **cost}
        gate.write("response", response)
