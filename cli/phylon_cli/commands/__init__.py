"""The command `phylon`, and the exit status of each way to end. Each file here adds commands."""

from typing import Any

import click

import phylon
from phylon.utils import streams
from phylon_cli.output import say, show_log


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except phylon.PhylonError as error:
            say(f"Error: {error}")
            ctx.exit(2 if isinstance(error, phylon.InputError) else 1)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="phylon")
@click.option("--workspace", metavar="FOLDER", help="As on each command.")
def cli(workspace: str | None) -> None:
    """Evolve a neural network for your images or your table.

    Example: phylon evolve digits
    """
    show_log()
    streams.escape_unknown_characters()
