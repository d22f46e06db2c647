"""`exitgate.Jobs`, on which `exitgate jobs` is built."""

from typing import Any

from exitgate.jobs.manager import NewJob, spell_time
from exitgate.sandbox.environment import gate_variables


def started(new: NewJob, proxy: str, ca: str) -> dict[str, Any]:
    """What `exitgate jobs start` prints, and the control listener answers."""
    url = proxy.replace("://", f"://{new.job.client}:{new.token}@", 1)
    return {
        "id": new.job.id,
        "expires": spell_time(new.job.expires),
        "env": gate_variables(url, ca, new.placeholders),
    }
