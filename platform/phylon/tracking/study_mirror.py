"""Copies a sweep from SQL to an Optuna study beside it, for optuna-dashboard and scripts.

Optuna does not allow changing a finished trial or adding to a list of choices. When an edit to a
sweep's file needs that, the study is rebuilt.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from phylon.errors import first_line
from phylon.store.schema import alembic_lock
from phylon.store.store import Store
from phylon.store.sweep_store import SweepStore
from phylon.sweeps import sampling
from phylon.sweeps.space import Space
from phylon.utils.logs import log


class StudyMirror:
    def __init__(self, sweep_store: SweepStore) -> None:
        self._sweep_store, self._warned = sweep_store, False
        self._storage: RDBStorage | None = None  # making one takes longer than a whole copy

    def sync(self, space: Space) -> None:
        store = self._sweep_store.store
        try:
            with store.lock("optuna", -1):
                url = str(store.database.mirror("optuna", _create_tables))
                with _opened(url, self._storage) as self._storage:
                    self._copy(self._storage, space)
        except Exception as error:
            if not self._warned:
                log.warning(
                    "Optuna's study is behind: %s. The sweep is safe in SQL. If this persists, "
                    "delete optuna.db or the schema optuna, and `phylon sweep` will rebuild it.",
                    first_line(error),
                )
            self._warned = True

    def _copy(self, storage: RDBStorage, space: Space) -> None:
        sweep, wanted = self._sweep_store.sweep(), self._wanted(space)

        def open_study() -> optuna.Study:
            named = {"storage": storage, "study_name": sweep.name}
            return sampling.create(sweep.direction, load_if_exists=True, **named)

        study = open_study()
        found = study.get_trials(deepcopy=False)
        about = {
            "data": sweep.definition["data"],
            "objective": f"validation {sweep.metric}",
            "sweep": sweep.uid,
        }
        if study.user_attrs.get("sweep", sweep.uid) != sweep.uid or not _can_update(found, wanted):
            optuna.delete_study(study_name=sweep.name, storage=storage)
            study, found = open_study(), []
        for key in about.keys() - study.user_attrs.keys():
            study.set_user_attr(key, about[key])
        study_id = storage.get_study_id_from_name(sweep.name)
        for old, new in zip(found, wanted, strict=False):
            if old.state != new.state:
                trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, old.number)
                for step, value in new.intermediate_values.items():
                    storage.set_trial_intermediate_value(trial_id, step, value)
                for key, attribute in new.user_attrs.items():
                    storage.set_trial_user_attr(trial_id, key, attribute)
                storage.set_trial_state_values(trial_id, new.state, new.values)
        study.add_trials(wanted[len(found) :])

    def _wanted(self, space: Space) -> list[FrozenTrial]:
        sweep_store, metric = self._sweep_store, self._sweep_store.sweep().metric
        trials, runs = sweep_store.trials(), sweep_store.runs()
        axes, wanted = sampling.distributions(space, trials), []
        for trial in trials:
            own = [run for (number, _), run in runs.items() if number == trial.number]
            names = [run.name for run in own]
            notes = {"runs": names, "spread": trial.spread, "error": trial.error}
            each = sampling.frozen(trial, axes)
            each.datetime_start = _local(trial.started_at)
            if trial.finished_at:
                each.datetime_complete, each.user_attrs = _local(trial.finished_at), notes
                if space.definition.pruner and own:
                    first = min(own, key=lambda run: run.id)
                    each.intermediate_values = sweep_store.curve(first, metric)
            wanted.append(each)
        return wanted


def delete(store: Store, names: Sequence[str]) -> None:
    with store.lock("optuna", -1):
        if url := store.database.mirror("optuna"):
            with _opened(url) as storage:
                for name in set(names) & set(optuna.get_all_study_names(storage)):
                    optuna.delete_study(study_name=name, storage=storage)


def _can_update(found: Sequence[FrozenTrial], wanted: Sequence[FrozenTrial]) -> bool:
    return len(found) <= len(wanted) and all(
        (old.params, old.distributions) == (new.params, new.distributions)
        and (old.state == TrialState.RUNNING or (old.state, old.value) == (new.state, new.value))
        for old, new in zip(found, wanted, strict=False)
    )


@contextmanager
def _opened(url: str, earlier: RDBStorage | None = None) -> Iterator[RDBStorage]:
    with alembic_lock:
        storage = earlier or RDBStorage(url)
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def _create_tables(url: str) -> None:
    with _opened(url):
        pass


def _local(time: datetime) -> datetime:
    """Optuna's times are local, and have no zone."""
    return time.replace(tzinfo=UTC).astimezone().replace(tzinfo=None)
