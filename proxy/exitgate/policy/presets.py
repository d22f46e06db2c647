"""The presets that ship with exitgate. A name is looked up among them, and never used as a path."""

from functools import cache
from pathlib import Path


@cache
def directory() -> Path:
    return (Path(__file__).parent.parent / "presets").resolve()


def available() -> list[str]:
    """Each as NAME@VERSION, in order."""
    return sorted(path.stem for path in directory().glob("*@*.yaml"))
