"""What a policy says of a client's jobs and budgets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from exitgate.errors import UserError
from exitgate.policy.wording import quote

type Period = Literal["hour", "day", "month"]
type Params = tuple[tuple[str, str], ...]
"""Names and values, in the order of their names."""

JOB_PARAM = "job"
"""Every job has this one: its id."""
DEFAULT_TTL = 3600
MAX_TTL = 30 * 86400
_VALUE = re.compile(r"[A-Za-z0-9._-]{1,128}")


@dataclass(frozen=True, slots=True)
class Budget:
    requests: int | None = None
    upload: int | None = None
    """Bytes."""
    per: Period | None = None
    """None for a job's, which is for its life."""


@dataclass(frozen=True, slots=True)
class JobSettings:
    params: frozenset[str] = frozenset()
    max_ttl: float = DEFAULT_TTL
    budget: Budget | None = None


def check_params(client: str, settings: JobSettings | None, given: Mapping[str, str]) -> Params:
    """Raises UserError unless these are exactly the client's params, and each value is plain text."""
    declared = settings.params if settings else frozenset()
    takes = f"The client {client} takes " + (", ".join(sorted(declared)) or "no params")
    if unknown := sorted(given.keys() - declared):
        raise UserError(f"There is no param {quote(unknown[0])}. {takes}.")
    if missing := sorted(declared - given.keys()):
        raise UserError(f"The param {missing[0]} is missing. {takes}.")
    for name, value in given.items():
        if not (isinstance(value, str) and _VALUE.fullmatch(value) and value.strip(".")):
            raise UserError(
                f"The param {name} must be 1 to 128 letters, digits and . _ -, and not only dots."
            )
    return tuple(sorted(given.items()))


_TEMPLATE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


def names_in(text: str) -> list[str]:
    """The params that the text names as `${NAME}`."""
    return _TEMPLATE.findall(text)


def fill(text: str, params: Params) -> str | None:
    """The text with each param's value in its place. None if one is lacking."""
    values = dict(params)
    if any(name not in values for name in names_in(text)):
        return None
    return _TEMPLATE.sub(lambda found: values[found[1]], text)
