"""The entry point: the list of commands, and the exit status of each way to end."""

import atexit
import gc
import signal
from typing import Any

import click

import phylon
from phylon.utils import clock, streams
from phylon_cli.commands import evolution, experiments, inspection, maintenance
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


for command in (
    *evolution.COMMANDS,
    *experiments.COMMANDS,
    *inspection.COMMANDS,
    *maintenance.COMMANDS,
):
    cli.add_command(command)


def main() -> None:
    clock.start_command()
    streams.ignore_closed_pipes()
    # Schedulers stop a job with SIGTERM: it gets the same tidy end as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(50_000)  # at the usual 700, a third of importing torch is spent collecting
    atexit.register(gc.freeze)  # collecting the objects of torch and MLflow would add seconds
    cli(prog_name="phylon")
