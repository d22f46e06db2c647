"""A group of commands whose modules are imported only when they are asked for."""

from importlib import import_module
from typing import Any

import click


class LazyGroup(click.Group):
    def __init__(self, *arguments: Any, prefix: str, names: tuple[str, ...], **settings: Any) -> None:
        """The command NAME is the function of that name in the module `prefix` + NAME."""
        super().__init__(*arguments, **settings)
        self._prefix, self._names = prefix, names

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(self._prefix + cmd_name), cmd_name) if cmd_name in self._names else None
