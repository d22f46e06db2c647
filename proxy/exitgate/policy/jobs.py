"""What a policy says of a client's jobs and budgets, and `${NAME}`, which stands for a job's param."""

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
MAX_PARAMS = 32
PARAM_NAME = "[A-Za-z_][A-Za-z0-9_-]{0,63}"
TEMPLATE = re.compile(rf"\$\{{({PARAM_NAME})\}}")
_VALUE = re.compile(r"[A-Za-z0-9._-]{1,128}")


@dataclass(frozen=True, slots=True)
class Budget:
    requests: int | None = None
    upload: int | None = None
    """Bytes."""
    per: Period | None = None
    """None for a job's, which is for its life."""
    cost: int | None = None
    """Billionths of a US dollar."""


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
        if not is_value(value):
            raise UserError(
                f"The param {name} must be 1 to 128 letters, digits and . _ -, and not only dots."
            )
    return tuple(sorted(given.items()))


def is_value(value: object) -> bool:
    """A value has no separator, escape or wildcard, and no segment that holds one can be a dot segment."""
    return isinstance(value, str) and bool(_VALUE.fullmatch(value) and value.strip("."))


def param_variable(name: str) -> str:
    return f"EXITGATE_PARAM_{name.upper().replace('-', '_')}"


def names_in(text: str) -> list[str]:
    """The params that the text names, each once."""
    return list(dict.fromkeys(TEMPLATE.findall(text)))


def fill(text: str, params: Params | Mapping[str, str]) -> str | None:
    """With each `${NAME}` replaced by its value. None if one has none."""
    values = dict(params)
    try:
        return TEMPLATE.sub(lambda found: values[found[1]], text)
    except KeyError:
        return None


def fill_or_star(text: str, params: Params) -> str:
    """As `fill`, with a `*` for what has no value. It makes no `**`, which would span segments."""
    values = dict(params)
    marked = TEMPLATE.sub(lambda found: values.get(found[1], "\0"), text)
    return re.sub(r"\*?\0[\0*]*", "*", marked) if "\0" in marked else marked


def as_template(path: str, params: Params) -> str:
    """The reverse of `fill`, for a suggested rule's path or branch.

    A value counts only as a whole segment, with or without `.git`, and only if no other param has it too. A
    job's id is no accident, so it counts anywhere.
    """
    values = [value for _, value in params]
    segments = path.split("/")
    for name, value in params:
        if values.count(value) == 1:
            forms = {value: f"${{{name}}}", f"{value}.git": f"${{{name}}}.git"}
            segments = [forms.get(segment, segment) for segment in segments]
    job = dict(params).get(JOB_PARAM, "")
    path = "/".join(segments)
    return path.replace(job, f"${{{JOB_PARAM}}}") if re.fullmatch("[0-9a-f]{16}", job) else path
