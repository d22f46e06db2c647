"""Writing to the audit log, in the gate's two ways."""

from collections.abc import Mapping
from contextlib import suppress

from exitgate.audit.writer import AuditLog, AuditUnavailable
from exitgate.reasons import Reason, Refusal


def before(audit: AuditLog, event: str, fields: Mapping[str, object]) -> None:
    """Record what is about to happen. If that fails, it must not happen."""
    try:
        audit.write(event, fields)
    except AuditUnavailable:
        why = "The gate cannot write its audit log, and lets nothing out until it can."
        raise Refusal(Reason.AUDIT_UNAVAILABLE, why) from None


def after(audit: AuditLog, event: str, fields: Mapping[str, object]) -> None:
    """Record what has happened already, or lets nothing out."""
    with suppress(AuditUnavailable):
        audit.write(event, fields)
