"""Training a run's individuals again, as a new run that descends from it."""

import logging
from time import monotonic
from typing import Any

from phylon import plugins
from phylon.driver import Driver, Watcher, check_workers
from phylon.engine.run_settings import DEFAULT_FINAL_EPOCHS, Budget
from phylon.errors import InputError
from phylon.names import checked_name
from phylon.plan import PathLike, Plan, given_settings, on_disk
from phylon.store import queries
from phylon.store.database import workspace_folder
from phylon.store.models import AncestorRow, RunRow
from phylon.store.store import Store
from phylon.workspace import Run

log = logging.getLogger("phylon")


def train(
    run: Run | str,
    *,
    individual: int | None = None,
    last_generation: bool = False,
    data: Any = None,
    epochs: int | None = None,
    name: str | None = None,
    workspace: PathLike | None = None,
    workers: int | None = None,
    config: PathLike | None = None,
    progress: Watcher | None = None,
    **settings: Any,
) -> Run:
    """Give a run's champion, one individual or all its last generation a new final training.

    The data, the epochs and the trainer's settings are the run's, but for those that are given.
    """
    began = monotonic()
    check_workers(workers)
    name = None if name is None else checked_name("run", name)
    if isinstance(run, Run):
        workspace, run = run.workspace, run.name
    store = Store(workspace_folder(workspace), create=False)
    source = store.run(run)
    with store.database.read() as session:
        summary = queries.summary(session, source)
    ancestors = _ancestors(store, source, summary, individual, last_generation)

    given = given_settings(config, settings, store.folder)
    if limits := [key for key in (*Budget.model_fields, "strategy") if key in given]:
        raise InputError(f"A training has no search, so {limits[0]!r} does not apply. Give epochs.")
    before = round((summary["model"] or {}).get("epochs", DEFAULT_FINAL_EPOCHS))
    values = _inherited(source, same_data=data is None) | {"final_epochs": before} | given
    values |= {"strategy": "retrain"} | ({} if epochs is None else {"final_epochs": epochs})
    if len(ancestors) > 1 and "final_threads" in source.settings:
        values["final_threads"] = given.get("final_threads", 1)  # they train side by side

    place = source.data if data is None else on_disk(data, store.folder)
    if plugins.trainer_for(place) != source.trainer:
        reads = plugins.trainer_named(source.trainer).reads
        raise InputError(f"{place}: the networks of {source.name!r} need {reads}.")
    plan = Plan.make(source.trainer, place, values)
    _check_weights(source, plan, has_own_test="test" in given)
    with Driver(store, workers, progress) as driver:
        row = driver.start(plan, name, began, stem=f"{source.name}-train", ancestors=ancestors)
    return Run(store, row.name)


def _ancestors(
    store: Store, source: RunRow, summary: dict[str, Any], individual: int | None, is_all: bool
) -> list[AncestorRow]:
    if is_all and individual is not None:
        raise InputError("Expected one individual or the last generation, and not both.")
    if summary["champion"] is None:
        raise InputError(f"Run {source.name!r} has no individual that can be trained yet.")
    if individual is None and not is_all:
        individual = summary["champion"]["individual"]
    if individual is not None and individual not in range(summary["individuals"]):
        raise InputError(
            f"Run {source.name!r} has {summary['individuals']} individuals, numbered from 0. "
            f"There is no individual {individual!r}."
        )
    with store.database.read() as session:
        found = queries.living(
            session,
            source.id,
            individual=None if individual is None else int(individual),
            generation=summary["generations"] - 1,
        )
    if not found:
        who = "All its last generation" if is_all else f"Individual {individual}"
        raise InputError(f"{who} failed in {source.name!r}. The `evaluations` view says why.")
    return [
        AncestorRow(source_run_id=source.id, individual=number, evaluation_id=evaluation)
        for number, evaluation in found.items()
    ]


def _inherited(source: RunRow, same_data: bool) -> dict[str, Any]:
    """Only what was given: what was sized from the data or the machine is sized again."""
    kept = {*plugins.trainer_named(source.trainer).settings_type.model_fields}
    kept |= {"seed", "mlflow", "snapshot_seconds"}
    kept = kept | {"valid", "test"} if same_data else kept - {"final_images"}
    return {name: source.settings[name] for name in source.given if name in kept}


def _check_weights(source: RunRow, plan: Plan, has_own_test: bool) -> None:
    if plan.trainer.interface != source.environment["interface"]:
        raise InputError(
            f"The networks of {source.name!r} are wired to its columns, categories and classes, "
            f"and this data has others: {plan.trainer.dataset.description}\nEvolve a new network."
        )
    is_other = plan.trainer.dataset.fingerprint != source.dataset
    if plan.trainer.interface and is_other and not has_own_test:
        log.warning(
            "The weights go on from %s. If the new test split has rows that it trained on, the "
            "score will flatter: name unseen ones with --test.",
            source.name,
        )
