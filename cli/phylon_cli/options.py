"""Options that several commands share."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeVar

import click

import phylon

F = TypeVar("F")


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
raw = click.option(
    "--raw", is_flag=True, help="Do not escape text such as +ve, which a spreadsheet would run."
)
workers = click.option(
    "--workers", type=int, metavar="N", help="Worker processes. Default: one a core."
)
cluster = click.option(
    "--cluster", metavar="tcp://HOST:PORT", help="Run the jobs on this Dask scheduler's workers."
)
generations = click.option(
    "--generations", type=int, metavar="N", help="Generations in all, counting generation 0."
)
time = click.option("--time", metavar="10m", help="Active time for the whole run.")
patience = click.option(
    "--patience",
    type=int,
    metavar="N",
    help="Stop after N generations without a new champion. Generations of trials do not count.",
)
evaluations = click.option(
    "--evaluations", type=int, metavar="N", help="Most distinct jobs in the search."
)
compute = click.option(
    "--compute", metavar="10m", help="Work for the search, added up over the workers."
)
valid = click.option(
    "--valid", metavar="DATA", help="Validation data. Default: split off from DATA."
)
test = click.option("--test", metavar="DATA", help="Test data. Default: split off from DATA.")
threshold = click.option(
    "--threshold",
    "decision_threshold",
    metavar="RULE",
    help="For two classes: a probability, or as in recall:0.8, precision:0.6, cost:5 or f1.",
)
seed = click.option("--seed", type=int, metavar="N", help="Seed of the search and of all training.")
device = click.option("--device", metavar="auto|cpu|cuda|mps", help="Where to train.")
name = click.option("--name", metavar="RUN", help="The run's name. Default: DATA's, with a number.")
config = click.option(
    "--config", metavar="FILE.toml", help="Settings from a file. Options override it."
)
pairs = click.option(
    "--set", "pairs", metavar="KEY=VALUE", multiple=True, help="Any of `phylon settings`."
)


def _together(*each: Callable[[Any], Any]) -> Callable[[F], F]:
    return lambda command: reduce(lambda inner, option: option(inner), each[::-1], command)


limits = _together(generations, time, patience, evaluations, compute)
new_run = _together(seed, workers, cluster, device, config, pairs, workspace)
json_and_workspace = _together(as_json, workspace)


def arguments(
    function: Callable[..., Any], pairs: Sequence[str], flags: Mapping[str, Any]
) -> dict[str, Any]:
    """A value from `--set` stays text: the setting's own type decides what it means."""
    found = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise phylon.InputError(f"--set expected KEY=VALUE, as in elitism=0.3, found {pair!r}.")
        key = key.replace("-", "_")
        if key in inspect.signature(function).parameters:
            raise phylon.InputError(f"{key!r} is not a setting. See the command's --help.")
        found[key] = text.strip("'\"")
    return found | {key: value for key, value in flags.items() if value not in (None, ())}
