"""Takes runs to their ends. Every command that computes goes through here."""

import logging
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from phylon.engine import strands
from phylon.engine.budget import Clock
from phylon.engine.coordinator import Coordinator
from phylon.engine.evaluator import Evaluator
from phylon.engine.executor import Limits, Workers
from phylon.engine.progress import Callback, Progress, Watcher
from phylon.engine.run_settings import Budget
from phylon.engine.trainer import Ask, History
from phylon.engine.upgrades import has_other_versions
from phylon.errors import Displaced, InputError, Trouble
from phylon.genomes.base import digest
from phylon.names import stem_of
from phylon.plan import Plan
from phylon.store.artifacts import Snapshots
from phylon.store.evaluations import EvaluationLog
from phylon.store.journal import Journal
from phylon.store.models import AncestorRow, RunRow
from phylon.store.store import Store
from phylon.tracking.mirror import Mirror

log = logging.getLogger("phylon")

Pruner = Callable[[RunRow], bool]


class Driver:
    """Its runs share the workers. `command` continues them, if `resume` does not."""

    def __init__(
        self,
        store: Store,
        workers: Workers,
        watch: Watcher | None,
        command: Sequence[str] = (),
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.workers, self._store, self._watch = workers, store, watch
        self._command, self._callbacks = command, callbacks
        self._resuming: Sequence[str] = ()
        self._watching = threading.Lock()  # a sweep's runs may be in several threads
        self._open = ExitStack()

    def __enter__(self) -> Self:
        self._open.enter_context(self._store.database.in_use())
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self._open.close()
        if kind and (command := self._command or self._resuming):
            line = shlex.join(["phylon", *command, *self.workers.option, *self._store.option])
            if kind in (KeyboardInterrupt, BrokenPipeError):
                log.warning("Interrupted. To continue: %s", line)
            elif issubclass(kind, Trouble):
                log.warning("Stopped. Once the cause is mended: %s", line)

    def start(
        self,
        plan: Plan,
        name: str | None,
        began: float,
        *,
        stem: str | None = None,
        ancestors: Sequence[AncestorRow] = (),
        overlap: int | None = None,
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
            overlap=overlap,
            status="running",
            trial_id=trial_id,
        )
        stem = stem or stem_of(Path(plan.data).stem)
        with self._store.lock(row.uid):
            self._store.add_run(row, plan.trainer.dataset, stem[:90], ancestors)
            log.info("Run %s: %s", row.name, plan.trainer.dataset.description)
            self._drive(
                row, self._store.take(row), plan, Clock(0.0, began, self.workers.now), pruner
            )
        return row

    def go_on(
        self, row: RunRow, began: float, budget: Budget | None = None, pruner: Pruner | None = None
    ) -> None:
        """Continue a run whose lock is held, with a new budget if there is one."""
        if row.status == "finished" and budget is None and not self._store.lost_model_epochs(row):
            Mirror(self._store, row, row.settings["mlflow"], restores=True).sync()
            return
        limits = budget.model_dump() if budget else {}
        plan = self._plan_again(row, limits)
        journal = self._store.take(row)
        if budget:
            journal.reopen(row.settings | limits)
        self._drive(row, journal, plan, Clock(row.seconds, began, self.workers.now), pruner)

    def _drive(
        self, row: RunRow, journal: Journal, plan: Plan, clock: Clock, pruner: Pruner | None
    ) -> None:
        """Take a run to its end, and record how it ended."""
        store, settings = self._store, plan.settings
        mirror = Mirror(store, row, settings.mlflow, restores=row.owner is not None)
        limits = Limits(settings.snapshot_seconds, settings.hang_seconds)
        executor = self.workers.for_run(plan.trainer.default_workers, limits)
        scope = digest([row.uid, plan.code()])  # mended code must not meet its old failures
        self._resuming = ["resume", row.name]
        stays_here = plan.trainer.runner_for(plan.strategy).in_process
        if stays_here and self.workers.is_cluster and plan.strategy.command == "evolve":
            log.warning("This search's jobs are too short to send, so it runs on this machine.")

        def on_progress(progress: Progress) -> None:
            strands.check_in(has_sent_jobs=not stays_here)
            mirror.keep_up(progress.generation)
            if self._watch:
                with self._watching:
                    self._watch(progress)

        def is_hopeless() -> bool:
            return bool(pruner and pruner(row))

        def from_what_is_committed() -> None:
            journal.record("running", clock.seconds)
            snapshots = Snapshots(store.files, row.uid)
            evaluator = Evaluator(
                EvaluationLog(journal, store.artifacts), snapshots, executor, scope
            )
            parts = (settings, plan.strategy, plan.trainer)
            hooks = (on_progress, is_hopeless, self._callbacks)
            coordinator = Coordinator(journal, evaluator, *parts, clock, *hooks)
            coordinator.run()
            if epochs := store.lost_model_epochs(store.run(row.name)):
                log.warning("The model's file is missing or damaged, so it is trained again.")
                coordinator.replace_model(epochs)
            snapshots.clear()
            mirror.sync()  # before `finished`, so that a kill in here leaves a run to resume
            journal.record("finished", clock.seconds)

        try:
            store.database.outlast(from_what_is_committed, clock.skip)
        except BaseException as error:
            # What ended the run may forbid this too. Then the next command sees it as killed.
            with suppress(Trouble, Displaced):
                # A pipe that closes under a user's `print` says nothing about the run.
                if isinstance(error, Exception) and not isinstance(error, BrokenPipeError):
                    journal.record("failed", clock.seconds, str(error) or type(error).__name__)
                else:
                    journal.record("interrupted", clock.seconds)
            raise
        finally:
            mirror.close()

    def _plan_again(self, row: RunRow, limits: Mapping[str, Any]) -> Plan:
        try:
            plan = stored_plan(self._store, row, self.workers.ask, **limits)
        except InputError as error:
            raise InputError(
                f"Run {row.name!r} needs the data, code and device with which it started. {error}"
            ) from None
        self._refuse_changed_data(row, plan)
        then, now = row.environment, plan.environment()
        changes = {
            "The trainer or torch has another version": has_other_versions(then, now),
            "Your strategy or fitness function has other code": then["code"] != now["code"],
        }
        for what, is_so in changes.items():
            if is_so:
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
                "Put it back as it was, in the same order, or start a new run."
            )


def stored_plan(store: Store, run: RunRow, ask: Ask, **changes: Any) -> Plan:
    """With the run's own settings, and its data read and split as it stored them."""
    values, history = store.inputs_of(run) | changes, History(stored=store.stored_reading(run))
    store.fetch_data(values)
    return Plan.make(run.trainer, values.pop("data"), {}, values, history, ask)


def checked_callbacks(given: Callback | Sequence[Callback]) -> list[Callback]:
    callbacks = list(given) if isinstance(given, Sequence) else [given]
    if not all(map(callable, callbacks)):
        raise InputError(f"Bad callbacks: expected a list of functions, found {given!r}.")
    return callbacks
