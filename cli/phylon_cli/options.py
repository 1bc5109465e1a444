"""Options that several commands share."""

import click


def _own_or_outer(ctx: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    """`--workspace` may come before the command's name or after it."""
    return value or ctx.find_root().params.get("workspace")


workspace = click.option(
    "--workspace",
    metavar="FOLDER",
    callback=_own_or_outer,
    help="Where runs are kept. Default: $PHYLON_WORKSPACE, or .phylon.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
workers = click.option(
    "--workers", type=int, metavar="N", help="Worker processes. Default: one a core."
)
generations = click.option(
    "--generations", type=int, metavar="N", help="Generations in all, counting generation 0."
)
time = click.option(
    "--time", metavar="10m", help="Active time for search and final training together."
)
patience = click.option(
    "--patience", type=int, metavar="N", help="Stop after N generations without a new champion."
)
