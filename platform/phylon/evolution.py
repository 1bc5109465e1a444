"""Starting a run and resuming one. Both end in the same call to the coordinator."""

import logging
import re
import shlex
from collections.abc import Callable, Mapping
from numbers import Integral
from pathlib import Path
from time import monotonic
from typing import Any
from uuid import uuid4

from phylon import plugins
from phylon.engine.budget import CONVERGENCE, Clock, revise
from phylon.engine.coordinator import Coordinator
from phylon.engine.evaluator import Evaluator
from phylon.engine.pool import Pool
from phylon.engine.progress import Progress
from phylon.engine.run_settings import Budget
from phylon.errors import InputError
from phylon.plan import PathLike, Plan, on_disk, read_config
from phylon.store import queries
from phylon.store.database import workspace_folder
from phylon.store.evaluations import EvaluationLog
from phylon.store.models import RunRow
from phylon.store.store import Store
from phylon.tracking.mirror import Mirror
from phylon.workspace import Run

log = logging.getLogger("phylon")

Watcher = Callable[[Progress], None]

# Another command may hold a free run's lock for a moment, to see that it is free.
LOCK_SECONDS = 2
NAME = re.compile(r"\w[\w .+=@-]{0,99}")


def evolve(
    data: Any,
    *,
    name: str | None = None,
    workspace: PathLike | None = None,
    workers: int | None = None,
    config: PathLike | None = None,
    progress: Watcher | None = None,
    **settings: Any,
) -> Run:
    """Evolve a network for `data`, train the champion, and score it once on the test split.

    `settings` override those in the TOML file `config`. `progress` is called a few times a second.
    """
    clock = Clock(0.0, monotonic())
    _check_workers(workers)
    if name is not None and not (isinstance(name, str) and NAME.fullmatch(name)):
        raise InputError(
            f"Bad run name {name!r}: expected up to 100 letters, digits, spaces and . _ - + = @, "
            "with a letter or digit first."
        )
    folder = workspace_folder(workspace)
    source = on_disk(data, folder)
    given = (read_config(config) if config else {}) | settings
    given |= {s: on_disk(given[s], folder) for s in ("valid", "test") if given.get(s) is not None}
    trainer = plugins.trainer_for(source)
    plan = Plan.make(trainer, source, given)

    store = Store(folder, create=True)
    row = RunRow(
        uid=uuid4().hex,
        name=name,
        strategy=plan.settings.strategy,
        trainer=trainer,
        data=source,
        seed=plan.settings.seed,
        settings=plan.values(),
        environment=plan.environment(),
        status="running",
    )
    with store.lock(row.uid):
        stem = re.sub(r"\W+", "-", Path(source).stem).strip("-")[:80] or "run"
        store.add_run(row, plan.trainer.dataset, stem)
        log.info("Run %s: %s", row.name, plan.trainer.dataset.description)
        _drive(store, row, plan, clock, workers, progress)
    return Run(store, row.name)


def resume(
    run: Run | str | None = None,
    *,
    generations: int | None = None,
    time: float | str | None = None,
    patience: int | None = None,
    workspace: PathLike | None = None,
    workers: int | None = None,
    progress: Watcher | None = None,
) -> Run:
    """Continue a run from its checkpoint; by default the newest interrupted one, or the newest.

    The limits are totals for the whole run. A finished run reopens only if one of them is raised.
    """
    began = monotonic()
    _check_workers(workers)
    asked = Budget.pick({"generations": generations, "time": time, "patience": patience})
    if isinstance(run, Run):
        workspace, run = run.workspace, run.name
    store = Store(workspace_folder(workspace), create=False)
    store.mark_killed_runs()
    row = store.run(run) if run is not None else _newest(store)
    with store.lock(row.uid, LOCK_SECONDS) as was_free:
        if not was_free:
            raise InputError(f"Run {row.name!r} is running in another process. Stop that first.")
        row = store.run(row.name)  # it may have moved on before the lock was ours
        with store.database.read() as session:
            done = queries.summary(session, row)["generations"]
        budget = revise(Budget.pick(row.settings), asked, done, row.seconds, row.stop_reason)
        if row.status == "finished" and budget is None:
            advice = f"To reopen it, raise its {row.stop_reason}."
            if row.stop_reason == CONVERGENCE:
                advice = "Its strategy came to an end, so a larger budget would change nothing."
            log.info("Run %s has finished. %s", row.name, advice)
            Mirror(store, row, row.settings["mlflow"]).sync()
            return Run(store, row.name)

        if budget is None and asked != Budget():
            log.warning(
                "The search has stopped, and these limits do not reopen it: they are unused."
            )
        values = row.settings | (budget.model_dump() if budget else {})
        plan = _plan_again(store, row, values)
        if budget:
            store.journal(row).reopen(values)
        log.info("Resuming %s; generations done: %d.", row.name, done)
        _drive(store, row, plan, Clock(row.seconds, began), workers, progress)
    return Run(store, row.name)


def _drive(
    store: Store, row: RunRow, plan: Plan, clock: Clock, workers: int | None, watch: Watcher | None
) -> None:
    """Take a run, whose lock is held, to its end, and record how it ended."""
    journal, snapshots = store.journal(row), store.snapshots(row)
    mirror = Mirror(store, row, plan.settings.mlflow)

    def on_progress(progress: Progress) -> None:
        mirror.keep_up(progress.generation)
        if watch:
            watch(progress)

    try:
        journal.set_status("running")
        with Pool(workers or plan.trainer.default_workers, plan.settings.snapshot_seconds) as pool:
            evaluations = EvaluationLog(store.database, store.artifacts, row.id)
            evaluator = Evaluator(evaluations, snapshots, pool)
            Coordinator(
                journal, evaluator, plan.settings, plan.strategy, plan.trainer, clock, on_progress
            ).run()
        snapshots.clear()
        mirror.sync()  # before `finished`, so that a kill in here leaves a run to resume
        journal.beat(clock.seconds)
        journal.set_status("finished")
    except KeyboardInterrupt:
        journal.beat(clock.seconds)
        journal.set_status("interrupted")
        log.warning("Interrupted. To continue: %s", _resume_command(store, row))
        mirror.sync_status()
        raise
    except Exception as error:
        journal.set_status("failed", str(error) or type(error).__name__)
        mirror.sync_status()
        raise
    mirror.sync_status()


def _newest(store: Store) -> RunRow:
    runs = store.runs()
    if not runs:
        raise InputError(f"There is no run to resume in {store.folder}. Use `phylon evolve DATA`.")
    return ([run for run in runs if run.status == "interrupted"] or runs)[-1]


def _plan_again(store: Store, row: RunRow, values: Mapping[str, Any]) -> Plan:
    try:
        plan = Plan.make(row.trainer, row.data, values)
    except InputError as error:
        raise InputError(
            f"Run {row.name!r} needs its data and device where they were when it started. {error}"
        ) from None
    _refuse_changed_data(store, row, plan)
    if plan.environment()["jobs"] != row.environment["jobs"]:
        log.warning(
            "The trainer or torch has another version than when this run started. What was stored "
            "stays, but from here on the run may differ from an unbroken one."
        )
    return plan


def _refuse_changed_data(store: Store, row: RunRow, plan: Plan) -> None:
    then, now = store.dataset(row), plan.trainer.dataset
    changed = [s for s, found in now.fingerprints.items() if then.fingerprints.get(s) != found]
    if changed:
        places = dict.fromkeys(row.settings.get(split) or row.data for split in changed)
        raise InputError(
            f"The data of run {row.name!r} has changed: the {', '.join(changed)} split of "
            f"{' and '.join(places)}. Expected {then.description}. Found {now.description}"
            f"{', with other contents' if now.description == then.description else ''}. "
            "Put it back as it was, or start a new run."
        )


def _check_workers(workers: int | None) -> None:
    if workers is not None and (not isinstance(workers, Integral) or workers < 1):
        raise InputError(f"Bad number of workers: expected 1 or more, found {workers!r}.")


def _resume_command(store: Store, row: RunRow) -> str:
    elsewhere = [] if store.folder == workspace_folder() else ["--workspace", str(store.folder)]
    return shlex.join(["phylon", "resume", row.name, *elsewhere])
