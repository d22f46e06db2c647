"""The beginning and the end of a gate's chain in the log."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from exitgate import __version__
from exitgate.audit.heads import HeadFile
from exitgate.audit.records import JobRecord, StartRecord, timestamp
from exitgate.audit.seals import Signer
from exitgate.audit.writer import AuditLog, AuditUnavailable
from exitgate.errors import StartError
from exitgate.gate.settings import GateSettings, RunJob
from exitgate.network.listen import GateSockets, describe
from exitgate.state import State
from exitgate.terminal import warn


@contextmanager
def chain(settings: GateSettings, sockets: GateSockets) -> Iterator[None]:
    audit, state = settings.audit, settings.state
    signer = Signer(state.seal_key())
    if state.writable:
        signer.publish(state)
    try:
        audit.start(_start_record(settings, sockets), signer, _head(audit, state))
    except AuditUnavailable as error:
        audit.close()
        raise StartError(str(error)) from None
    try:
        if settings.job and not settings.job.token:
            audit.write_or_queue("job", _plain_run_record(settings, settings.job))
        yield
    finally:
        try:
            audit.stop()
        except AuditUnavailable as error:
            warn(f"{error}. It has no stop record.")


def _head(audit: AuditLog, state: State) -> HeadFile | None:
    try:
        return HeadFile(state.directory, audit.chain, audit.destination)
    except OSError as error:
        warn(
            f"cannot write to {state.directory}: {error.strerror}. The log is sealed, but `audit verify` "
            "will not be able to tell a cut end from a crash."
        )
        return None


def _start_record(settings: GateSettings, sockets: GateSockets) -> StartRecord:
    record: StartRecord = {
        "version": __version__,
        "pid": os.getpid(),
        "policy": settings.policy.hash,
        "report_only": settings.report_only,
        "listen": list(sockets.known_as or map(describe, sockets.proxy)),
        "state": str(settings.state.directory),
        "policy_file": os.path.realpath(settings.policy.file) if settings.policy.file else None,
    }
    if settings.policy.agent:
        record["profile"] = str(settings.policy.profile)
        record["absent_secrets"] = sorted(set(settings.policy.agent.secrets) - settings.policy.secrets.keys())
    if sockets.published:
        record["published"] = list(sockets.published)
    return record


def _plain_run_record(settings: GateSettings, job: RunJob) -> JobRecord:
    redact = settings.keyring.redact
    return {
        "job": job.id,
        "client": settings.client,
        "params": {},
        "labels": {redact(name): redact(value) for name, value in job.labels.items()},
        "started": timestamp(datetime.now(UTC)),
        "expires": None,
    }
