"""Failures that a person can fix. The command line prints them as they are, with no traceback."""

NEEDS_LINUX = (
    "the built-in sandbox needs Linux. Here, use Docker with `exitgate run --image IMAGE`, "
    "or run the gate alone with `exitgate serve`."
)


class UserError(Exception):
    """The message names the cause and the fix, and never holds a secret's value."""


class StartError(UserError):
    """Usage and policy are sound, but something they need is not there: a secret, a port, the sandbox."""


def how_to_add_extra(extra: str) -> str:
    """By path, since a package of this name in a public index is not ours."""
    return f"Install exitgate again, adding the extra {extra}. In a clone: uv tool install '.[{extra}]'"
