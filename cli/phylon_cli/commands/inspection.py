"""The commands that read a workspace, or use a run's model."""

from contextlib import closing

import click

import phylon
from phylon.interfaces.progress import significant
from phylon.utils.names import composed
from phylon_cli import ancestry, options
from phylon_cli.commands import cli
from phylon_cli.output import print_csv, print_json, print_rows, say, stream_rows, use_utf8
from phylon_cli.summaries import print_run, print_sweep


@cli.command()
@options.json_and_workspace
def runs(as_json: bool, workspace: str | None) -> None:
    """List the runs."""
    rows = phylon.Workspace(workspace).runs()
    if not as_json:
        for row in rows:  # a family gives its headline metric first
            scores = (row["test"] or {}).items()
            row["test"] = next((f"{name} {significant(value)}" for name, value in scores), "")
    print_rows(rows, as_json)


@cli.command()
@click.argument("run")
@options.json_and_workspace
def show(run: str, as_json: bool, workspace: str | None) -> None:
    """Show a run's status, champion and scores, or a sweep's ranking.

    Example: phylon show digits-1
    """
    opened = phylon.Workspace(workspace)
    only_sweeps = opened.sql("SELECT name FROM sweeps EXCEPT SELECT name FROM runs")
    if {"name": composed(run)} in only_sweeps:
        (print_json if as_json else print_sweep)(opened.sweep(run).summary())
        return
    found = opened.run(run)
    if not as_json:
        print_run(found)
    elif (summary := found.summary())["strategy"] == "tendency":
        print_json(summary | {"tendency": found.tendency()})
    else:
        print_json(summary)


@cli.command()
@click.argument("run")
@click.argument("individual", type=int, required=False)
@click.option("--format", type=click.Choice(["tree", "dot", "csv"]), default="tree")
@click.option(
    "--depth", type=click.IntRange(0, 100), default=1, metavar="N", help="Levels of side branches."
)
@options.json_and_workspace
def lineage(
    run: str, individual: int | None, format: str, depth: int, as_json: bool, workspace: str | None
) -> None:
    """Show the ancestors of the champion or another individual, with each change and its gain.

    Example: phylon lineage digits-1 --format dot | dot -Tsvg > lineage.svg
    """
    rows = phylon.Workspace(workspace).run(run).lineage(individual)
    if as_json:
        print_json(rows)
    elif format == "csv":
        print_csv(ancestry.flat(rows))
    elif format == "dot":
        use_utf8()
        click.echo(ancestry.dot(rows))
    else:
        printed, left_out = ancestry.tree(rows, depth)
        print_rows(printed, as_json=False)
        if left_out:
            say(f"{left_out:,} more ancestors are on deeper branches: raise --depth.")


@cli.command()
@click.argument("query")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with every digit.")
@options.raw
@options.json_and_workspace
def sql(query: str, as_csv: bool, raw: bool, as_json: bool, workspace: str | None) -> None:
    """Run a read-only SQL query.

    Example: phylon sql "SELECT generation, max(fitness) FROM population GROUP BY 1"
    """
    if as_csv and as_json:
        raise phylon.InputError("Expected --csv or --json, and not both.")
    with closing(phylon.Workspace(workspace).iter_sql(query)) as rows:
        print_csv(rows, raw) if as_csv else stream_rows(rows, as_json)


@cli.command()
@click.argument("run")
@click.argument("inputs", metavar="INPUT")
@options.raw
@options.json_and_workspace
def predict(run: str, inputs: str, raw: bool, as_json: bool, workspace: str | None) -> None:
    """Predict for a table, an image, a folder or an .npz file, as CSV.

    Example: phylon predict photos-1 new/ > predictions.csv
    """
    rows = phylon.Workspace(workspace).run(run).predict(inputs)
    print_json(rows) if as_json else print_csv(rows, raw)


@cli.command()
@click.argument("run")
@click.argument("data")
@options.json_and_workspace
def score(run: str, data: str, as_json: bool, workspace: str | None) -> None:
    """Score a run's model on new labelled data.

    Example: phylon score photos-1 more-photos/
    """
    print_rows([phylon.Workspace(workspace).run(run).score(data)], as_json)


@cli.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=int, metavar="N", help="Default: the first free one from 5000.")
@options.workspace
def ui(host: str, port: int | None, workspace: str | None) -> None:
    """Start the MLflow UI, and print the link to the runs."""
    phylon.Workspace(workspace).ui(host=host, port=port)


@cli.group()
def db() -> None:
    """Look after the database."""


@db.command()
@options.workspace
def upgrade(workspace: str | None) -> None:
    """Create the database, or bring it to this version's schema."""
    opened = phylon.Workspace(workspace, create=True, upgrade=True)
    click.echo(f"The database is at schema {opened.schema}.")
