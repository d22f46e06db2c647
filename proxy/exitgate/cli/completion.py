"""`exitgate completion`: the script that makes Tab work."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    \b
      eval "$(exitgate completion bash)"  # in ~/.bashrc
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "exitgate", "_EXITGATE_COMPLETE").source())
