"""Failures that a person can mend. The command line prints them as they are, with no traceback."""


class UserError(Exception):
    """The message names the cause and the mend, and never holds a secret's value."""


class StartError(UserError):
    """Usage and policy are sound, but something they need is not there: a secret, a port, the sandbox."""
