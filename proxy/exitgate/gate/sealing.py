"""A gate's chain: begun with `start`, sealed every few seconds, and ended with `stop`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from exitgate.audit.heads import HeadFile
from exitgate.audit.records import SEAL_SECONDS, StartRecord
from exitgate.audit.seals import Signer
from exitgate.audit.writer import AuditLog, AuditUnavailable
from exitgate.errors import StartError
from exitgate.state import State
from exitgate.terminal import tell


@contextmanager
def sealed_chain(audit: AuditLog, state: State, start: StartRecord) -> Iterator[None]:
    signer = Signer(state.seal_key())
    if state.writable:
        signer.publish(state)
    try:
        audit.start(start, signer, _head(audit, state))
    except AuditUnavailable as error:
        audit.close()
        raise StartError(str(error)) from None
    timer = asyncio.create_task(_keep_sealing(audit))
    try:
        yield
    finally:
        timer.cancel()
        try:
            audit.stop()
        except AuditUnavailable as error:
            tell(f"{error}. It has no stop record.")


def _head(audit: AuditLog, state: State) -> HeadFile | None:
    try:
        return HeadFile(state.directory, audit.chain, audit.destination)
    except OSError as error:
        tell(
            f"cannot write to {state.directory}: {error.strerror}. The log is sealed, but `audit verify` "
            "will not be able to tell a cut end from a crash."
        )
        return None


async def _keep_sealing(audit: AuditLog) -> None:
    told = None
    while True:
        await asyncio.sleep(SEAL_SECONDS)
        with suppress(AuditUnavailable):
            audit.seal()
        if audit.failure != told:
            told = audit.failure
            tell(f"{told}. Requests are refused until it can." if told else "the audit log is written again.")
