"""`exitgate addon`: where the script for stock mitmproxy is."""

from pathlib import Path

import click

import exitgate


@click.command()
def addon() -> None:
    """Print the path of the mitmproxy addon.

    \b
      mitmdump -s "$(exitgate addon)" --set exitgate_policy=policy.yaml
    """
    click.echo(Path(exitgate.__file__).parent / "addon" / "script" / "exitgate_addon.py")
