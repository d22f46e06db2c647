"""The presets that ship with exitgate. A name is looked up among them, and never used as a path."""

from functools import cache
from pathlib import Path

from exitgate.policy.policy import Policy

MADE_UP_HOST = "mirror.example"


@cache
def directory() -> Path:
    return (Path(__file__).parent.parent / "presets").resolve()


def available() -> list[str]:
    """Each as NAME@VERSION, in order."""
    return sorted(path.stem for path in directory().glob("*@*.yaml"))


def load_preset_tests(name: str) -> Policy:
    """The preset as the one service of a policy, with its own tests. Raises PolicyError.

    One with no hosts is put on `MADE_UP_HOST`, where a test may give a path for a URL, and on the hosts that
    its tests name.
    """
    from exitgate.policy.load import load_with

    return load_with(lambda reader: reader.read_preset(name))
