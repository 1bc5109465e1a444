"""The life of a run: the search, the decision to stop, the final training, and MLflow.

Each commits its result, and a run always starts from what is committed. So there is no separate
path for resuming.
"""

import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Self
from uuid import uuid4

from phylon.config.plan import Plan, stored_plan
from phylon.config.run_settings import Budget
from phylon.engine.budget import Clock, TimeBudget
from phylon.engine.changed_keys import has_other_versions
from phylon.engine.context import Context
from phylon.engine.evaluator import Evaluator
from phylon.engine.final_training import FinalTraining
from phylon.engine.search import SearchLoop
from phylon.errors import InfrastructureError, InputError, LockLostError
from phylon.executors import concurrent_runs
from phylon.interfaces.executor import Executor, Limits
from phylon.interfaces.progress import Callback, Progress, Watcher
from phylon.store.artifacts import Snapshots
from phylon.store.checkpoints import Checkpoints
from phylon.store.evaluations import EvaluationLog
from phylon.store.models import AncestorRow, RunRow
from phylon.store.run_store import RunStore, schedule_of
from phylon.store.store import Store
from phylon.tracking.mirror import Mirror
from phylon.utils import user_code
from phylon.utils.collector import collecting_rarely
from phylon.utils.hashing import digest
from phylon.utils.logs import STORED, log
from phylon.utils.names import stem_of, without_endings

Pruner = Callable[[RunRow], bool]


@dataclass
class Driver:
    """Its runs share the workers. `command` continues them, if `resume` does not."""

    store: Store
    executor: Executor
    watch: Watcher | None
    command: Sequence[str] = ()
    callbacks: Sequence[Callback] = ()

    def __post_init__(self) -> None:
        self._resuming: Sequence[str] = ()
        self._watching = threading.Lock()  # a sweep's runs may be in several threads
        self._open = ExitStack()

    def __enter__(self) -> Self:
        self._open.enter_context(self.store.database.in_use())
        self._open.enter_context(collecting_rarely())
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self._open.close()
        if kind and (command := self.command or self._resuming):
            line = shlex.join(["phylon", *command, *self.executor.option, *self.store.option])
            if kind in (KeyboardInterrupt, BrokenPipeError):
                log.warning("Interrupted. To continue: %s", line)
            elif issubclass(kind, InfrastructureError):
                log.warning("Stopped. Fix the error, then run: %s", line)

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
            family=plan.family_name,
            data=plan.data,
            seed=plan.settings.seed,
            settings=plan.values(),
            given=plan.given,
            environment=plan.environment(),
            basis=plan.family.basis or plan.family.data.basis,
            overlap=overlap,
            pool=plan.family.pool,
            status="running",
            trial_id=trial_id,
        )
        stem = stem or stem_of(_short_name(plan.data))
        with self.store.lock(row.uid):
            self.store.add_run(row, plan.dataset, stem[:90], ancestors)
            log.info("Run %s: %s", row.name, plan.dataset.description)
            self._drive(row, self.store.take(row), plan, began, pruner)
        return row

    def resume(
        self, row: RunRow, began: float, budget: Budget | None = None, pruner: Pruner | None = None
    ) -> None:
        """Continue a run whose lock is held, with a new budget if there is one."""
        if row.status == "finished" and budget is None and not self.store.lost_model(row):
            Mirror(self.store, row, row.settings["mlflow"], restores=True).sync()
            return
        limits = budget.model_dump() if budget else {}
        plan = self._plan_again(row, limits)
        run_store = self.store.take(row)
        if row.status == "failed" and row.environment["code"].get("data"):  # it may be fixed now
            run_store.set_environment(row.environment | {"code": plan.code()})
        if budget:
            run_store.reopen(row.settings | limits)
        self._drive(row, run_store, plan, began, pruner)

    def _drive(
        self, row: RunRow, run_store: RunStore, plan: Plan, began: float, pruner: Pruner | None
    ) -> None:
        """Take a run to its end, and record how it ended."""
        store, settings = self.store, plan.settings
        clock = Clock(row.seconds, began, self.executor.now)
        mirror = Mirror(store, row, settings.mlflow, restores=row.owner is not None)
        limits = Limits(settings.snapshot_seconds, settings.hang_seconds)
        self.executor.begin_run(plan.family.default_workers)
        scope = digest([row.uid, plan.code()])  # fixed code must not get its old failures
        self._resuming = ["resume", row.name]
        stays_here = not self.executor.takes(plan.runner)
        if stays_here and self.executor.is_cluster and plan.method:
            log.warning("This search's jobs are not sent to a cluster, so it runs on this machine.")

        def on_progress(progress: Progress) -> None:
            concurrent_runs.check_in(has_sent_jobs=not stays_here)
            mirror.keep_up(progress.generation)
            if self.watch:
                with self._watching:
                    self.watch(progress)

        def from_what_is_committed() -> None:
            run_store.record("running", clock.seconds)
            snapshots = Snapshots(store.files, row.uid)
            evaluator = Evaluator(EvaluationLog(run_store), snapshots, self.executor, scope, limits)
            checkpoints = Checkpoints(run_store, plan.family.space, settings.spare_weights * 1e6)
            earlier = run_store.earlier_finals()
            budget = TimeBudget(
                plan, clock, evaluator, checkpoints, mirror.measure_closing, *earlier
            )
            context = Context(plan, run_store, checkpoints, evaluator, budget, on_progress)
            self._run_phases(context, lambda: bool(pruner and pruner(row)))
            snapshots.clear()
            mirror.sync()  # before `finished`, so that a kill in here leaves a run to resume
            run_store.record("finished", clock.seconds)

        try:
            store.database.retry_on_outage(from_what_is_committed, clock.skip)
        except BaseException as error:
            # What ended the run may forbid this too. Then the next command sees it as killed.
            with suppress(InfrastructureError, LockLostError):
                # A pipe that closes under a user's `print` says nothing about the run.
                if isinstance(error, Exception) and not isinstance(error, BrokenPipeError):
                    run_store.record("failed", clock.seconds, str(error) or type(error).__name__)
                else:
                    run_store.record("interrupted", clock.seconds)
            mirror.catch_up()
            raise
        mirror.finish()

    def _run_phases(self, context: Context, should_prune: Callable[[], bool]) -> None:
        row, method = context.run_store.row(), context.plan.method
        final = FinalTraining(context, lambda: None if method else self.store.parent_model(row))
        if row.stop_reason is None:
            search = method and SearchLoop(context, method, should_prune, self.callbacks)
            final.plan(search.run() if search else final.train_ancestors())
        # A sweep shows nothing of the test split but for its best trial.
        if (done := final.run()) and row.trial_id is None:
            for text in done.findings.get("warnings", ()):
                log.warning("%s", text, extra=STORED)
        if lost := self.store.lost_model(context.run_store.row()):
            log.warning("The model's file is missing or damaged, so it is trained again.")
            final.replace_model(schedule_of(lost[0]), lost[1].artifact)

    def _plan_again(self, row: RunRow, limits: Mapping[str, Any]) -> Plan:
        try:
            plan = stored_plan(self.store, row, self.executor.ask, **limits)
        except InputError as error:
            raise InputError(
                f"Run {row.name!r} needs the data, code and device with which it started. {error}"
            ) from None
        self._refuse_changed_data(row, plan)
        then, now = row.environment, plan.environment()
        if then["code"].get("data") != now["code"].get("data") and row.status != "failed":
            raise InputError(
                f"The code of {row.data} has changed, so new scores could not be compared with "
                f"those of run {row.name!r}. Put it back, or go on in a new run: phylon evolve "
                f"--from {shlex.quote(row.name)} --from-generation last"
            )
        changes = {
            "The family or torch has another version": has_other_versions(then, now),
            "Your problem, strategy or fitness has other code": then["code"] != now["code"],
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
        then, now = self.store.dataset(row), plan.dataset
        changed = [s for s, found in now.fingerprints.items() if then.fingerprints.get(s) != found]
        if changed:
            inputs = self.store.inputs_of(row)
            places = dict.fromkeys(inputs.get(split) or inputs["data"] for split in changed)
            raise InputError(
                f"The data of run {row.name!r} has changed: the {', '.join(changed)} split of "
                f"{' and '.join(places)}. Expected {then.description}. Found {now.description}"
                f"{', with other contents' if now.description == then.description else ''}. "
                "Put it back as it was, in the same order, or start a new run."
            )


def _short_name(data: str) -> str:
    is_named = user_code.is_code(data) or data.startswith(user_code.GYM)
    return data.rpartition(":")[2].lower() if is_named else without_endings(data)


def checked_callbacks(given: Callback | Sequence[Callback]) -> list[Callback]:
    callbacks = list(given) if isinstance(given, Sequence) else [given]
    if not all(map(callable, callbacks)):
        raise InputError(f"Bad callbacks: expected a list of functions, found {given!r}.")
    return callbacks
