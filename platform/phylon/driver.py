"""Takes runs to their ends. Every command that computes goes through here."""

import logging
import shlex
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from phylon.engine.budget import Clock
from phylon.engine.coordinator import Coordinator
from phylon.engine.evaluator import Evaluator
from phylon.engine.pool import Pool
from phylon.engine.progress import Progress
from phylon.engine.run_settings import Budget
from phylon.errors import InputError
from phylon.names import stem_of
from phylon.plan import Plan
from phylon.store.database import workspace_folder
from phylon.store.evaluations import EvaluationLog
from phylon.store.models import AncestorRow, RunRow
from phylon.store.store import Store
from phylon.tracking.mirror import Mirror

log = logging.getLogger("phylon")

Watcher = Callable[[Progress], None]
Pruner = Callable[[RunRow], bool]


class Driver:
    """Its runs share one pool of workers. `command` continues them, if `resume` does not."""

    def __init__(
        self, store: Store, workers: int | None, watch: Watcher | None, command: Sequence[str] = ()
    ) -> None:
        self._store, self._workers, self._watch = store, workers, watch
        self._pool, self._command = Pool(), command
        self._resuming: Sequence[str] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self._pool.close()
        if kind is KeyboardInterrupt and (command := self._command or self._resuming):
            folder = self._store.folder
            elsewhere = [] if folder == workspace_folder() else ["--workspace", str(folder)]
            log.warning(
                "Interrupted. To continue: %s", shlex.join(["phylon", *command, *elsewhere])
            )

    def start(
        self,
        plan: Plan,
        name: str | None,
        began: float,
        *,
        stem: str | None = None,
        ancestors: Sequence[AncestorRow] = (),
        trial_id: int | None = None,
        pruner: Pruner | None = None,
    ) -> RunRow:
        """A run without a name gets `stem`, by default from its data's name, with a number."""
        row = RunRow(
            uid=uuid4().hex,
            name=name,
            strategy=plan.settings.strategy,
            trainer=plan.trainer_name,
            data=plan.data,
            seed=plan.settings.seed,
            settings=plan.values(),
            given=plan.given,
            environment=plan.environment(),
            status="running",
            trial_id=trial_id,
        )
        stem = stem or stem_of(Path(plan.data).stem)
        with self._store.lock(row.uid):
            self._store.add_run(row, plan.trainer.dataset, stem[:90], ancestors)
            log.info("Run %s: %s", row.name, plan.trainer.dataset.description)
            self._drive(row, plan, Clock(0.0, began), pruner)
        return row

    def go_on(
        self, row: RunRow, began: float, budget: Budget | None = None, pruner: Pruner | None = None
    ) -> None:
        """Continue a run whose lock is held, with a new budget if there is one."""
        if row.status == "finished" and budget is None:
            Mirror(self._store, row, row.settings["mlflow"]).sync()
            return
        values = row.settings | (budget.model_dump() if budget else {})
        plan = self._plan_again(row, values)
        if budget:
            self._store.journal(row).reopen(values)
        self._drive(row, plan, Clock(row.seconds, began), pruner)

    def _drive(self, row: RunRow, plan: Plan, clock: Clock, pruner: Pruner | None) -> None:
        """Take a run to its end, and record how it ended."""
        store, settings = self._store, plan.settings
        journal, snapshots = store.journal(row), store.snapshots(row)
        mirror = Mirror(store, row, settings.mlflow)
        self._resuming = ["resume", row.name]

        def on_progress(progress: Progress) -> None:
            mirror.keep_up(progress.generation)
            if self._watch:
                self._watch(progress)

        def is_hopeless() -> bool:
            return bool(pruner and pruner(row))

        try:
            journal.set_status("running")
            workers = self._workers or plan.trainer.default_workers
            self._pool.begin_run(workers, settings.snapshot_seconds)
            evaluations = EvaluationLog(store.database, store.artifacts, row.id)
            evaluator = Evaluator(evaluations, snapshots, self._pool)
            parts = (settings, plan.strategy, plan.trainer)
            Coordinator(journal, evaluator, *parts, clock, on_progress, is_hopeless).run()
            snapshots.clear()
            mirror.sync()  # before `finished`, so that a kill in here leaves a run to resume
            journal.beat(clock.seconds)
            journal.set_status("finished")
        except KeyboardInterrupt:
            journal.beat(clock.seconds)
            journal.set_status("interrupted")
            raise
        except Exception as error:
            journal.set_status("failed", str(error) or type(error).__name__)
            raise
        finally:
            mirror.sync_status()

    def _plan_again(self, row: RunRow, values: Mapping[str, Any]) -> Plan:
        try:
            plan = Plan.make(row.trainer, row.data, values)
        except InputError as error:
            raise InputError(
                f"Run {row.name!r} needs its data and device where they were when it started. "
                f"{error}"
            ) from None
        self._refuse_changed_data(row, plan)
        if plan.environment()["jobs"] != row.environment["jobs"]:
            log.warning(
                "The trainer or torch has another version than when this run started. What was "
                "stored stays, but from here on the run may differ from an unbroken one."
            )
        return plan

    def _refuse_changed_data(self, row: RunRow, plan: Plan) -> None:
        then, now = self._store.dataset(row), plan.trainer.dataset
        changed = [s for s, found in now.fingerprints.items() if then.fingerprints.get(s) != found]
        if changed:
            places = dict.fromkeys(row.settings.get(split) or row.data for split in changed)
            raise InputError(
                f"The data of run {row.name!r} has changed: the {', '.join(changed)} split of "
                f"{' and '.join(places)}. Expected {then.description}. Found {now.description}"
                f"{', with other contents' if now.description == then.description else ''}. "
                "Put it back as it was, or start a new run."
            )


def check_workers(workers: int | None) -> None:
    if workers is not None and (not isinstance(workers, Integral) or workers < 1):
        raise InputError(f"Bad number of workers: expected 1 or more, found {workers!r}.")
