"""The commands that take results out of a workspace, and that tidy it."""

import sys
from typing import Any

import click

import phylon
from phylon.utils.escaping import plain
from phylon.utils.names import first_few
from phylon_cli import options
from phylon_cli.commands import cli
from phylon_cli.output import echo, print_json, print_rows, say


@cli.command()
@click.argument("names", metavar="RUN...", nargs=-1, required=True)
@click.option("--output", "-o", metavar="FILE.html", help="Default: RUN.html.")
@click.option("--force", is_flag=True, help="Replace a file that is not this report.")
@options.workspace
def report(names: tuple[str, ...], workspace: str | None, **given: Any) -> None:
    """Write one HTML page about a run, or one that compares a sweep's or several.

    Example: phylon report photos-1 --output photos.html
    """
    echo(str(phylon.Workspace(workspace).report(*names, **given)))


@cli.command()
@click.argument("run")
@click.option("--format", metavar="pt2|onnx|python", help="Default: by PATH's ending, or python.")
@click.option("--output", "-o", metavar="PATH", help="A file or a folder. Default: RUN's name.")
@click.option("--individual", type=int, metavar="N", help="Default: the trained champion.")
@click.option("--force", is_flag=True, help="Replace files that are not this model's.")
@options.workspace
def export(run: str, workspace: str | None, **given: Any) -> None:
    """Write a run's model as files that work without Phylon, and list them.

    Example: phylon export houses-1 --format onnx --output houses.onnx
    """
    for path in phylon.Workspace(workspace).run(run).export(**given):
        echo(str(path))


@cli.command()
@click.argument("names", metavar="RUN...", nargs=-1, required=True)
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@options.workspace
def delete(names: tuple[str, ...], yes: bool, workspace: str | None) -> None:
    """Delete runs, or a sweep with all its runs, permanently.

    Example: phylon delete photos-1 photos-1-train-1
    """
    opened = phylon.Workspace(workspace)
    if not yes and sys.stdin.isatty():
        runs = opened.delete(*names, dry_run=True)
        question = f"Delete {len(runs)} run(s), with their models: {first_few(runs)}?"
        click.confirm(plain(question), abort=True, err=True)
    say(f"Deleted {first_few(opened.delete(*names) or list(names))}.")


@cli.command()
@click.option("--dry-run", is_flag=True, help="Only report how much would be removed.")
@options.json_and_workspace
def gc(dry_run: bool, as_json: bool, workspace: str | None) -> None:
    """Drop the weights and files that no champion or resumable run needs.

    Example: phylon gc --dry-run
    """
    freed = phylon.Workspace(workspace).gc(dry_run=dry_run)
    if as_json:
        print_json([{"kind": kind, "bytes": size} for kind, size in freed.items()])
    else:
        print_rows([{"kind": k, "MB": round(size / 1e6, 2)} for k, size in freed.items()], False)
    say(f"{'Would free' if dry_run else 'Freed'} {sum(freed.values()) / 1e6:,.1f} MB.")
