"""Running a sweep. Any number of processes can: each takes a trial, runs its seeds, and goes on."""

import logging
import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from phylon import plugins
from phylon.driver import Driver, Pruner, Watcher, check_workers
from phylon.engine.budget import PRUNING
from phylon.engine.run_settings import RunSettings
from phylon.engine.trainer import Row
from phylon.errors import PhylonError
from phylon.plan import PathLike, Plan
from phylon.store import queries
from phylon.store.database import database_file, workspace_folder
from phylon.store.models import RunRow, TrialRow
from phylon.store.store import Store
from phylon.store.sweeps import Ledger
from phylon.sweeps import studies
from phylon.sweeps.axes import label
from phylon.sweeps.checking import checked, refuse_changes
from phylon.sweeps.definition import Definition
from phylon.sweeps.space import Space
from phylon.tracking.study_mirror import StudyMirror
from phylon.tracking.sweep_mirror import SweepMirror
from phylon.workspace import Sweep

log = logging.getLogger("phylon")

Source = PathLike | Mapping[str, Any]

POLL_SECONDS = 0.5


def sweep(
    file: Source,
    *,
    retry: bool = False,
    workspace: PathLike | None = None,
    workers: int | None = None,
    progress: Watcher | None = None,
) -> Sweep:
    """Run or continue the sweep in a TOML file, or in a dict of the same shape.

    `retry` gives its failed trials another try.
    """
    check_workers(workers)
    space = _space(file, workspace)
    new = checked(space)
    store = Store(workspace_folder(workspace), create=True)
    ledger = Ledger.open(store, new)
    with ledger.lock("claim"):
        refuse_changes(ledger.sweep(), new)
        ledger.revise(new, lambda trial: space.holds(trial.choices, trial.key), retry)
    command = ["sweep", "FILE.toml" if isinstance(file, Mapping) else os.fspath(file)]
    with Driver(store, workers, progress, command) as driver:
        Sweeper(ledger, space, driver).work()
    return Sweep(ledger)


def plan_sweep(file: Source, *, workspace: PathLike | None = None) -> list[Row]:
    """Check a sweep, and list its runs as far as they are known. Nothing is run."""
    space = _space(file, workspace)
    new, folder = checked(space), workspace_folder(workspace)
    trials: list[TrialRow] = []
    params: dict[int, Row] = {}
    runs: dict[tuple[int | None, int], RunRow] = {}
    if database_file(folder).exists():
        store = Store(folder, create=False)
        store.mark_killed_runs()
        if ledger := Ledger.all(store).get(new.name):
            refuse_changes(ledger.sweep(), new)
            trials, params, runs = ledger.trials(), ledger.params(), ledger.runs()
    shown = [trial for trial in trials if space.holds(trial.choices, trial.key)]
    while point := studies.next_point(space, new.direction, trials):
        if space.definition.sampler == "tpe" and len(trials) >= studies.RANDOM_TRIALS:
            log.info("TPE chooses the rest from the scores, up to %s.", space.definition.trials)
            break
        trial = TrialRow(id=-1 - len(trials), number=len(trials), key=point.key, status="running")
        trial.choices, params[trial.id] = point.choices, dict(point.params)
        trials.append(trial)
        shown.append(trial)
    return [
        {
            "run": run.name if run else _run_name(new.name, trial, seed),
            "trial": trial.number,
            "seed": seed,
            "status": run.status if run else "new",
            "settings": params[trial.id],
        }
        for trial in shown
        for seed in space.definition.seeds
        if (run := runs.get((trial.id, seed))) or trial.status not in ("pruned", "failed")
    ]


class Sweeper:
    def __init__(self, ledger: Ledger, space: Space, driver: Driver) -> None:
        self._ledger, self._space, self._driver = ledger, space, driver
        self._sweep = ledger.sweep()
        self._study = StudyMirror(ledger)
        self._parent = SweepMirror(ledger, RunSettings.pick(space.definition.settings).mlflow)

    def work(self) -> None:
        """It stays until no trial is running, and so takes over from a process that dies."""
        is_waiting = False
        while True:
            with ExitStack() as held:
                trial, others = self._claim(held)
                if trial:
                    self._sync(is_over=False)
                    self._run_trial(trial)
            if not trial and not others:
                break
            if not trial:
                if not is_waiting:
                    log.info("Waiting for the trials of other processes. Ctrl-C leaves them be.")
                time.sleep(POLL_SECONDS)
            is_waiting = not trial
        self._sync(is_over=True)

    def _claim(self, held: ExitStack) -> tuple[TrialRow | None, bool]:
        """A trial whose lock is now in `held`, or else whether other processes hold any."""
        ledger = self._ledger
        with ledger.lock("claim"):
            self._follow_the_file()
            trials = ledger.trials()
            running = [trial for trial in trials if trial.status == "running"]
            for trial in running:
                if held.enter_context(ledger.lock(trial.number, 0)):
                    return trial, False
            if point := studies.next_point(self._space, self._sweep.direction, trials):
                held.enter_context(ledger.lock(len(trials)))
                return ledger.add_trial(len(trials), point.key, point.choices, point.params), False
            return None, bool(running)

    def _follow_the_file(self) -> None:
        """Another process may have been started with a newer version of it."""
        definition = Definition(**self._ledger.sweep().definition)
        if definition != self._space.definition:
            self._space = Space(definition, self._space.trainer)

    def _run_trial(self, trial: TrialRow) -> None:
        params = self._ledger.params()[trial.id]
        while (trial := self._ledger.trial(trial.id)).status == "running":
            self._follow_the_file()
            seeds = self._space.definition.seeds
            if (seed := next((s for s in seeds if str(s) not in trial.scores), None)) is None:
                return
            log.info("\nTrial %d, seed %d: %s", trial.number, seed, label(params))
            try:
                run = self._run_seed(trial, params, seed)
            except Exception as error:
                reason = str(error) if isinstance(error, PhylonError) else repr(error)
                self._ledger.end_trial(trial.id, "failed", f"seed {seed}: {reason}")
                log.warning("Trial %d failed: %s", trial.number, reason)
                return
            if run.stop_reason == PRUNING:
                self._ledger.end_trial(trial.id, "pruned")
            else:
                score = self._score(run)
                self._ledger.add_score(trial.id, seed, score)
                log.info("Validation %s: %.4g", self._sweep.metric, score["value"])

    def _run_seed(self, trial: TrialRow, params: Row, seed: int) -> RunRow:
        began, store, space = time.monotonic(), self._ledger.store, self._space
        runs = self._ledger.runs()
        pruner = None if trial.scores else self._pruner(seed, runs)
        if run := runs.get((trial.id, seed)):
            with store.lock(run.uid, -1):  # `phylon resume` may have it
                self._driver.go_on(store.run(run.name), time.monotonic(), pruner=pruner)
        else:
            settings = space.settings(params) | {"seed": seed}
            plan = Plan.make(space.trainer, space.definition.data, settings)
            stem = _run_name(self._sweep.name, trial, seed)
            name = None if store.has_run(stem) else stem
            run = self._driver.start(plan, name, began, stem=stem, trial_id=trial.id, pruner=pruner)
        return store.run(run.name)

    def _pruner(self, seed: int, runs: Mapping[tuple[int | None, int], RunRow]) -> Pruner | None:
        """A trial is judged on its first run, against the complete trials' runs of that seed."""
        if self._space.definition.pruner is None:
            return None
        ledger, metric, direction = self._ledger, self._sweep.metric, self._sweep.direction
        keys = [(trial.id, seed) for trial in ledger.trials() if trial.status == "complete"]
        complete = [ledger.curve(runs[key], metric) for key in keys if key in runs]
        return lambda run: studies.should_prune(
            self._space, direction, ledger.curve(run, metric), complete
        )

    def _score(self, run: RunRow) -> Row:
        """The trained model's, or with no final training the champion's from the search."""
        with self._ledger.store.database.read() as session:
            summary = queries.summary(session, run)
            valid = summary["valid"] or [*queries.champion_metrics(session, run.id).values()][-1]
        return {
            "run": run.name,
            "value": valid[self._sweep.metric],
            "test": (summary["test"] or {}).get(self._sweep.metric),
            "params": summary["champion"]["params"],
            "seconds": summary["seconds"],
        }

    def _sync(self, is_over: bool) -> None:
        self._study.sync(self._space)
        self._parent.sync(is_over)


def _space(file: Source, workspace: PathLike | None) -> Space:
    definition = Definition.read(file, workspace_folder(workspace))
    return Space(definition, plugins.trainer_for(definition.data))


def _run_name(sweep: str, trial: TrialRow, seed: int) -> str:
    return f"{sweep}-t{trial.number}-s{seed}"
