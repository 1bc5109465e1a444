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
from phylon.engine.progress import Callback, Progress, Watcher
from phylon.engine.run_settings import Budget
from phylon.errors import InputError
from phylon.genomes.base import digest
from phylon.names import stem_of
from phylon.plan import Plan
from phylon.store.evaluations import EvaluationLog
from phylon.store.models import AncestorRow, RunRow
from phylon.store.store import Store
from phylon.tracking.mirror import Mirror

log = logging.getLogger("phylon")

Pruner = Callable[[RunRow], bool]

CHANGES = {
    "jobs": "The trainer or torch has another version",
    "code": "Your strategy or fitness function has other code",
}


class Driver:
    """Its runs share one pool of workers. `command` continues them, if `resume` does not."""

    def __init__(
        self,
        store: Store,
        workers: int | None,
        watch: Watcher | None,
        command: Sequence[str] = (),
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self._callbacks = callbacks
        self._store, self._workers, self._watch = store, workers, watch
        self._pool, self._command = Pool(), command
        self._resuming: Sequence[str] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self._pool.close()
        if kind is KeyboardInterrupt and (command := self._command or self._resuming):
            words = ["phylon", *command, *self._store.option]
            log.warning("Interrupted. To continue: %s", shlex.join(words))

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
            basis=plan.trainer.basis,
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
        limits = budget.model_dump() if budget else {}
        plan = self._plan_again(row, limits)
        if budget:
            self._store.journal(row).reopen(row.settings | limits)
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
            scope = digest([row.uid, plan.code()])  # mended code must not meet its old failures
            evaluator = Evaluator(evaluations, snapshots, self._pool, scope)
            parts = (settings, plan.strategy, plan.trainer)
            hooks = (on_progress, is_hopeless, self._callbacks)
            Coordinator(journal, evaluator, *parts, clock, *hooks).run()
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

    def _plan_again(self, row: RunRow, limits: Mapping[str, Any]) -> Plan:
        values = self._store.inputs_of(row) | dict(limits)
        basis = row.basis if self._store.has_ancestors(row) else None
        try:
            plan = Plan.make(row.trainer, values.pop("data"), {}, values, basis)
        except InputError as error:
            raise InputError(
                f"Run {row.name!r} needs the data, code and device with which it started. {error}"
            ) from None
        self._refuse_changed_data(row, plan)
        now = plan.environment()
        for part, what in CHANGES.items():
            if now[part] != row.environment[part]:
                log.warning(
                    "%s than when this run started. What was stored stays, but from here on the "
                    "run may differ from an unbroken one.",
                    what,
                )
        return plan

    def _refuse_changed_data(self, row: RunRow, plan: Plan) -> None:
        then, now = self._store.dataset(row), plan.trainer.dataset
        changed = [s for s, found in now.fingerprints.items() if then.fingerprints.get(s) != found]
        if changed:
            inputs = self._store.inputs_of(row)
            places = dict.fromkeys(inputs.get(split) or inputs["data"] for split in changed)
            raise InputError(
                f"The data of run {row.name!r} has changed: the {', '.join(changed)} split of "
                f"{' and '.join(places)}. Expected {then.description}. Found {now.description}"
                f"{', with other contents' if now.description == then.description else ''}. "
                "Put it back as it was, or start a new run."
            )


def check_workers(workers: int | None) -> None:
    if workers is not None and (not isinstance(workers, Integral) or workers < 1):
        raise InputError(f"Bad number of workers: expected 1 or more, found {workers!r}.")


def checked_callbacks(given: Callback | Sequence[Callback]) -> list[Callback]:
    callbacks = list(given) if isinstance(given, Sequence) else [given]
    if not all(map(callable, callbacks)):
        raise InputError(f"Bad callbacks: expected a list of functions, found {given!r}.")
    return callbacks
