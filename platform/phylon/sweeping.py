"""Starting or continuing a sweep, and listing what it would run."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from phylon import plugins
from phylon.computing import workers_of
from phylon.driver import Driver
from phylon.engine.progress import Watcher
from phylon.engine.trainer import Row
from phylon.errors import InputError
from phylon.plan import PathLike
from phylon.store import schema
from phylon.store.locating import database_of, workspace_folder
from phylon.store.models import RunRow, SweepRow, TrialRow
from phylon.store.places import relocated
from phylon.store.store import Store
from phylon.store.sweeps import Ledger
from phylon.sweeper import Sweeper, run_name
from phylon.sweeps import studies
from phylon.sweeps.checking import checked, refuse_changes
from phylon.sweeps.definition import Definition
from phylon.sweeps.planning import Planner
from phylon.sweeps.space import Space
from phylon.workspace import Sweep

log = logging.getLogger("phylon")

Source = PathLike | Mapping[str, Any]


def sweep(
    file: Source,
    *,
    retry: bool = False,
    workspace: PathLike | None = None,
    workers: int | None = None,
    cluster: Any = None,
    progress: Watcher | None = None,
) -> Sweep:
    """Run or continue the sweep in a TOML file, or in a dict of the same shape.

    `retry` gives its failed trials another try.
    """
    space, earlier = _space(file, workspace)
    command = ["sweep", "FILE.toml" if isinstance(file, Mapping) else os.fspath(file)]
    with workers_of(workers, cluster) as crew:
        new = _checked(Planner(space, crew.ask, earlier))
        store = Store(workspace_folder(workspace), create=True)
        ledger = _open(store, new, space, retry)
        with Driver(store, crew, progress, command) as driver:
            Sweeper(ledger, space, driver).work()
    return Sweep(ledger)


def plan_sweep(
    file: Source, *, workspace: PathLike | None = None, cluster: Any = None
) -> list[Row]:
    """Check a sweep, and list its runs as far as they are known. Nothing is run."""
    space, ledger = _space(file, workspace)
    with workers_of(None, cluster) as crew:
        new = _checked(Planner(space, crew.ask, ledger))
    trials: list[TrialRow] = []
    params: dict[int, Row] = {}
    runs: dict[tuple[int, int], RunRow] = {}
    if ledger and _continues(ledger, new):
        ledger.store.mark_killed_runs()
        trials, params, runs = ledger.trials(), ledger.params(), ledger.runs()
    shown = [trial for trial in trials if space.holds(trial.choices, trial.key)]
    while point := studies.next_point(space, new.direction, trials):
        if space.definition.sampler == "tpe" and len(trials) >= studies.RANDOM_TRIALS:
            log.info("TPE chooses the rest from the scores, up to %s.", space.definition.trials)
            break
        trial = TrialRow(number=len(trials), key=point.key, choices=point.choices, status="running")
        params[trial.number] = dict(point.params)
        trials.append(trial)
        shown.append(trial)
    return [
        {
            "run": run.name if run else run_name(new.name, trial.number, seed),
            "trial": trial.number,
            "seed": seed,
            "status": run.status if run else "new",
            "settings": params[trial.number],
        }
        for trial in shown
        for seed in space.definition.seeds
        if (run := runs.get((trial.number, seed))) or trial.status not in ("pruned", "failed")
    ]


def _checked(planner: Planner) -> SweepRow:
    """A sweep that starts over reads its data anew, and not as its earlier runs did."""
    new = checked(planner)
    if planner.ledger and planner.ledger.runs() and not _continues(planner.ledger, new):
        return checked(replace(planner, ledger=None))
    return new


def _open(store: Store, new: SweepRow, space: Space, retry: bool) -> Ledger:
    with store.database.in_use(), store.lock("sweeps", -1):
        if (old := Ledger.all(store).get(new.name)) and not _continues(old, new):
            log.info("The file has changed and nothing was scored, so the sweep starts over.")
            with store.database.write() as session:
                old.discard(session)
        ledger = Ledger.open(store, new)
        with ledger.lock("claim"):
            ledger.revise(new, lambda trial: space.holds(trial.choices, trial.key), retry)
    return ledger


def _continues(ledger: Ledger, new: SweepRow) -> bool:
    """False if the sweep can start over with its changed file. Raises if it cannot."""
    params, old = ledger.params(), ledger.sweep()
    old.definition = relocated(old.definition, old.home, ledger.store.folder)
    # If what was run still has its data, a way to read it that no run has used yet may change.
    used = {run.dataset for run in ledger.runs().values()}
    if used & set(new.datasets.values()):
        old.datasets = {way: found for way, found in old.datasets.items() if found in used}
    try:
        refuse_changes(old, new, [params[t.number] for t in ledger.trials()] or [{}])
    except InputError:
        if ledger.is_blank():
            return False
        raise
    return True


def _space(file: Source, workspace: PathLike | None) -> tuple[Space, Ledger | None]:
    """With the stored sweep of that name, which keeps the trainer that it began with."""
    folder, ledger = workspace_folder(workspace), None
    definition = Definition.read(file, folder)
    if schema.upgrade(database_of(folder), may_create=False):
        ledger = Ledger.all(Store(folder, create=False)).get(definition.name)
    if ledger and not ledger.is_blank():
        trainer = ledger.sweep().trainer
        if plugins.trainer_named(trainer).accepts(definition.data):
            return Space(definition, trainer), ledger
    return Space(definition, plugins.trainer_for(definition.data, definition.settings)), ledger
