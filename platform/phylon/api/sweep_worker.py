"""One process's work on a sweep: it locks a (trial, seed) pair, runs it, and takes the next."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from phylon.api.driver import Driver, Pruner
from phylon.config.run_settings import RunSettings
from phylon.engine.stopping import PRUNING
from phylon.errors import (
    InfrastructureError,
    InputError,
    LockLostError,
    PhylonError,
    hide_passwords,
)
from phylon.executors import concurrent_runs
from phylon.interfaces.family import Row
from phylon.store import queries
from phylon.store.models import RunRow, TrialRow
from phylon.store.sweep_store import SweepStore
from phylon.sweeps import sampling
from phylon.sweeps.axes import label
from phylon.sweeps.checking import check_data
from phylon.sweeps.definition import Definition
from phylon.sweeps.planning import Planner
from phylon.sweeps.space import Space
from phylon.tracking.study_mirror import StudyMirror
from phylon.tracking.sweep_mirror import SweepMirror
from phylon.utils.logs import log

POLL_SECONDS = 0.5


class SweepWorker:
    def __init__(self, sweep_store: SweepStore, space: Space, driver: Driver) -> None:
        self._sweep_store, self._space, self._driver = sweep_store, space, driver
        self._sweep, self._is_waiting = sweep_store.sweep(), False
        self._planner = Planner(space, driver.executor.ask, driver.store.folder, sweep_store)
        self._study = StudyMirror(sweep_store)
        self._parent = SweepMirror(sweep_store, RunSettings.pick(space.definition.settings).mlflow)

    def work(self) -> None:
        """Returns only when no trial is running, so that it can take over from a dead process."""
        retry_on_outage = self._sweep_store.store.database.retry_on_outage
        try:
            while True:
                concurrent_runs.drain(
                    self._driver.executor, lambda: retry_on_outage(self._take_a_run)
                )
                if not retry_on_outage(self._wait_for_others):
                    break
        finally:
            self._sync(is_over=True)

    def _take_a_run(self) -> bool:
        with ExitStack() as held:
            if claimed := self._claim(held):
                self._is_waiting = False
                self._sync(is_over=False)
                self._run_and_score(*claimed)
        return claimed is not None

    def _wait_for_others(self) -> bool:
        if all(trial.status != "running" for trial in self._sweep_store.trials()):
            return False
        if not self._is_waiting:
            log.info("Waiting for the trials of other processes. Ctrl-C does not stop them.")
        self._is_waiting = True
        time.sleep(POLL_SECONDS)
        return True

    def _claim(self, held: ExitStack) -> tuple[TrialRow, int] | None:
        """A free (trial, seed) pair, or else a new trial's first. Its lock goes into `held`."""
        sweep_store = self._sweep_store
        with sweep_store.lock("claim"):
            self._reload_definition()
            definition, trials = self._space.definition, sweep_store.trials()
            for trial in (trial for trial in trials if trial.status == "running"):
                # A trial's first run decides whether it is pruned, so its other seeds wait.
                may_be_pruned = definition.pruner and not trial.scores
                for seed in definition.seeds[: 1 if may_be_pruned else None]:
                    if str(seed) in trial.scores:
                        continue
                    if held.enter_context(sweep_store.claim(trial.number, seed)):
                        return sweep_store.trial(trial.id), seed
            if point := sampling.next_point(self._space, self._sweep.direction, trials):
                seed = definition.seeds[0]
                held.enter_context(sweep_store.claim(len(trials), seed))
                trial = sweep_store.add_trial(len(trials), point.key, point.choices, point.params)
                return trial, seed
        return None

    def _reload_definition(self) -> None:
        """Another process may have been started with a newer version of the sweep's file."""
        definition = Definition(**self._sweep_store.sweep().definition)
        if definition != self._space.definition:
            self._space = Space(definition, self._space.family)

    def _run_and_score(self, trial: TrialRow, seed: int) -> None:
        if trial.status != "running" or str(seed) in trial.scores:
            return  # another process finished it just before this one locked it
        params = self._sweep_store.params()[trial.number]
        log.info("\nTrial %d, seed %d: %s", trial.number, seed, label(params))
        try:
            run = self._run_seed(trial, params, seed)
        except LockLostError as error:
            log.warning("%s", error)
            return
        except (OSError, SQLAlchemyError, InfrastructureError):
            raise  # a failure of the machine, which would fail every trial
        except Exception as error:
            if isinstance(error, InputError):  # missing data would also fail every trial
                check_data(self._sweep_store.sweep(), self._planner)
            reason = str(error) if isinstance(error, PhylonError) else hide_passwords(repr(error))
            self._sweep_store.end_trial(trial.id, "failed", f"seed {seed}: {reason}")
            log.warning("Trial %d failed: %s", trial.number, reason)
            return
        if run.stop_reason == PRUNING:
            self._sweep_store.end_trial(trial.id, "pruned")
        else:
            score = self._score(run)
            self._sweep_store.add_score(trial.id, seed, score)
            log.info("Validation %s: %.4g", self._sweep.metric, score["value"])

    def _run_seed(self, trial: TrialRow, params: Row, seed: int) -> RunRow:
        now, store = self._driver.executor.now, self._sweep_store.store
        stem = run_name(self._sweep.name, trial.number, seed)
        concurrent_runs.name_this_one(stem)
        began, runs = now(), self._sweep_store.runs()
        pruner = None if trial.scores else self._pruner(seed, runs)
        if run := runs.get((trial.number, seed)):
            with store.lock(run.uid, -1):  # `phylon resume` may be running it
                self._driver.resume(store.run(run.name), now(), pruner=pruner)
        else:
            plan = self._planner.plan(params, seed=seed)
            if plan.dataset.fingerprint not in self._sweep.datasets.values():
                check_data(self._sweep_store.sweep(), self._planner)
            name = None if store.has_run(stem) else stem
            run = self._driver.start(plan, name, began, stem=stem, trial_id=trial.id, pruner=pruner)
        return store.run(run.name)

    def _pruner(self, seed: int, runs: Mapping[tuple[int, int], RunRow]) -> Pruner | None:
        """Compares a trial's first run with the complete trials' runs that have the same seed."""
        if self._space.definition.pruner is None:
            return None
        curve = partial(self._sweep_store.curve, metric=self._sweep.metric)
        keys = [(t.number, seed) for t in self._sweep_store.trials() if t.status == "complete"]
        complete = [curve(runs[key]) for key in keys if key in runs]
        direction = self._sweep.direction
        return lambda run: sampling.should_prune(self._space, direction, curve(run), complete)

    def _score(self, run: RunRow) -> Row:
        with self._sweep_store.store.database.read() as session:
            summary = queries.summary(session, run)
            valid = queries.valid_metrics(session, run.id)
        return {
            "run": run.name,
            "value": valid[self._sweep.metric],
            "test": (summary["test"] or {}).get(self._sweep.metric),
            "params": summary["champion"]["params"],
            **{name: summary[name] for name in ("seconds", "evaluations", "compute")},
        }

    def _sync(self, is_over: bool) -> None:
        self._study.sync(self._space)
        self._parent.sync(is_over)


def run_name(sweep: str, trial: int, seed: int) -> str:
    return f"{sweep}-t{trial}-s{seed}"
