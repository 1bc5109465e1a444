"""The commands for experiments: sweeps, the tendency study and retraining."""

import shlex
from typing import Any

import click

import phylon
from phylon_cli import options
from phylon_cli.commands import cli
from phylon_cli.output import print_json, print_rows, progress_display, say
from phylon_cli.summaries import print_run, print_sweep, with_setting_columns


@cli.command()
@click.argument("file", metavar="FILE.toml")
@click.option("--dry-run", is_flag=True, help="Only check the file and list its runs.")
@click.option("--retry", is_flag=True, help="Try the failed trials again.")
@options.workers
@options.cluster
@options.json_and_workspace
def sweep(file: str, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Try the settings that a file lists, and rank them.

    Run it again to continue it, or in several terminals to share the work.

    Example: phylon sweep slacks.toml
    """
    if dry_run:
        rows = phylon.plan_sweep(file, workspace=given["workspace"], cluster=given["cluster"])
        print_rows(rows if as_json else with_setting_columns(rows), as_json)
        say(f"Runs: {len(rows)}, of which {sum(row['status'] == 'new' for row in rows)} are new.")
        return
    with progress_display() as progress:
        summary = phylon.sweep(file, progress=progress, **given).summary()
    say("")
    print_json(summary["trials"]) if as_json else print_sweep(summary)
    if any(trial["status"] == "failed" for trial in summary["trials"]):
        say(f"Fix the error, then run: phylon sweep {shlex.quote(file)} --retry")
    if summary["best"] is None:
        raise phylon.PhylonError("No trial is complete.")
    where = ["--workspace", given["workspace"]] if given["workspace"] else []
    say(f"For charts: {shlex.join(['phylon', 'report', summary['name'], *where])}")


@cli.command()
@click.argument("run")
@click.option("--individual", type=int, metavar="N", help="Default: the champion.")
@click.option("--last-generation", is_flag=True, help="Train all its members, and keep the best.")
@click.option("--data", metavar="DATA", help="Other data to train on. Default: the run's.")
@options.valid
@options.test
@click.option(
    "--epochs", "--final-epochs", type=int, metavar="N", help="Default: the run's model's, or 30."
)
@options.threshold
@click.option("--name", metavar="RUN", help="The new run's name. Default: RUN-train-1, and so on.")
@options.new_run
def train(run: str, pairs: tuple[str, ...], **given: Any) -> None:
    """Train a run's champion again, on more data or for more epochs, as a new run.

    Example: phylon train photos-1 --data all-photos/ --epochs 100
    """
    with progress_display() as progress:
        new = phylon.train(run, progress=progress, **options.arguments(phylon.train, pairs, given))
    print_run(new)


@cli.command()
@click.argument("data")
@click.option("--lengths", metavar="5,10", help="Genes in a genome; a group for each length.")
@click.option("--networks", type=int, metavar="N", help="Random networks of each length.")
@click.option("--epochs", type=int, metavar="N", help="Epochs for each network.")
@options.valid
@options.name
@options.new_run
def tendency(data: str, pairs: tuple[str, ...], **given: Any) -> None:
    """Find how many epochs it takes to tell good networks from bad on these images.

    Example: phylon tendency photos/ --lengths 5,10 --networks 20 --epochs 10
    """
    arguments = options.arguments(phylon.evolve, pairs, given | {"strategy": "tendency"})
    with progress_display() as progress:
        run = phylon.evolve(data, progress=progress, **arguments)
    print_run(run)
