"""A sweep in MLflow: the parent under which its runs nest."""

import csv
import io
from typing import TYPE_CHECKING

from phylon.errors import first_line
from phylon.reports import comparison
from phylon.store.models import now
from phylon.store.sweep_store import SweepStore
from phylon.tracking.client import (
    as_json,
    as_text,
    connect,
    find_or_create,
    log_files,
    log_points,
    millis,
)
from phylon.tracking.scope import mlflow_defaults
from phylon.utils.escaping import escape_formula
from phylon.utils.logs import log

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


COLUMNS = ("rank", "trial", "status", "mean", "spread", "params", "seconds", "error")


def parent_run(client: "MlflowClient", experiment: str, sweep_store: SweepStore) -> "Run":
    with sweep_store.lock("mlflow"):
        sweep = sweep_store.sweep()
        parent = find_or_create(
            client, sweep_store.store, experiment, sweep.uid, sweep.name, sweep.started_at, dict
        )
        if sweep.mlflow_run_id != parent.info.run_id:
            sweep_store.set_mlflow_run(parent.info.run_id)
        return parent


class SweepMirror:
    def __init__(self, sweep_store: SweepStore, is_on: bool = True) -> None:
        self._sweep_store, self._is_on, self._failed = sweep_store, is_on, False

    def sync(self, is_over: bool) -> None:
        """After a failure it retries only at the end, so a server that is down causes no delays."""
        sweep_store = self._sweep_store
        if not self._is_on or (self._failed and not is_over):
            return
        try:
            with sweep_store.store.database.in_use(), mlflow_defaults():
                client, experiment = connect(sweep_store.store)
                parent = parent_run(client, experiment, sweep_store)
                if parent.info.lifecycle_stage == "active":
                    with sweep_store.lock("mlflow"):
                        self._copy(client, parent, is_over)
        except Exception as error:
            if not self._failed:
                log.warning("MLflow is behind on %s: %s.", sweep_store.name, first_line(error))
            self._failed = True

    def _copy(self, client: "MlflowClient", parent: "Run", is_over: bool) -> None:
        from mlflow.entities import Param, RunTag

        sweep, trials = self._sweep_store.sweep(), self._sweep_store.trials()
        run_id, file = parent.info.run_id, dict(sweep.definition)
        fixed = {"data": file.pop("data"), "metric": sweep.metric, **file.pop("settings")}
        # A param can never change, so what a file may change goes into tags.
        tags = {key: file[key] for key in ("sampler", "trials", "seeds", "pruner", "space")}
        client.log_batch(
            run_id,
            params=[Param(k, as_text(v)) for k, v in fixed.items() if k not in parent.data.params],
            tags=[RunTag(f"sweep.{key}", as_text(value)[:5000]) for key, value in tags.items()],
        )
        points = [
            (f"{name}_{sweep.metric}", value, trial.finished_at, trial.number)
            for trial in trials
            for name, value in (("trial_mean", trial.value), ("trial_spread", trial.spread))
            if value is not None and trial.finished_at
        ]
        log_points(client, run_id, points)
        if not is_over:
            client.update_run(run_id, "RUNNING")
            return
        self._copy_ranking(client, parent)
        end = max((trial.finished_at or trial.started_at for trial in trials), default=now())
        is_interrupted = any(trial.status == "running" for trial in trials)
        client.set_terminated(run_id, "KILLED" if is_interrupted else "FINISHED", millis(end))

    def _copy_ranking(self, client: "MlflowClient", parent: "Run") -> None:
        from phylon.sweeps import ranking  # late, since it imports Optuna

        summary, text = ranking.summary(self._sweep_store), io.StringIO()
        swept = list({name: None for trial in summary["trials"] for name in trial["settings"]})
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*COLUMNS, *swept])
        for trial in summary["trials"]:
            cells = [*(trial[name] for name in COLUMNS), *map(trial["settings"].get, swept)]
            writer.writerow(map(escape_formula, cells))
        files = {
            "ranking.csv": text.getvalue().encode(errors="backslashreplace"),
            "summary.json": as_json(summary),
            "report.html": comparison.of_sweep(self._sweep_store, summary).to_bytes(),
        }
        log_files(client, self._sweep_store.store, parent, files)
        if summary["best"]:
            client.set_tag(parent.info.run_id, "sweep.best_run", summary["best"]["run"])
