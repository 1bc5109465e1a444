"""A sweep in MLflow: the parent under which its runs nest."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from phylon.errors import first_line
from phylon.reports import comparison, sweep_verdict
from phylon.store.models import SweepRow, TrialRow, now
from phylon.store.sweep_store import SweepStore
from phylon.tracking import description
from phylon.tracking.client import MlflowRun, Point, as_text, connect, experiment_of, millis
from phylon.tracking.scope import mlflow_defaults
from phylon.utils.escaping import escape_formula
from phylon.utils.logs import log

COLUMNS = ("rank", "trial", "status", "mean", "spread", "params", "seconds", "error")


def parent_run(connection: tuple[Any, str], sweep_store: SweepStore) -> MlflowRun:
    with sweep_store.lock("mlflow"):
        parent = MlflowRun.of(sweep_store.store, connection, sweep := sweep_store.sweep())
        if sweep.mlflow_run_id != parent.id:
            sweep_store.set_mlflow_run(parent.id)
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
                experiment = experiment_of(sweep_store.sweep().definition["settings"])
                parent = parent_run(connect(sweep_store.store, experiment), sweep_store)
                if parent.run.info.lifecycle_stage == "active":
                    with sweep_store.lock("mlflow"):
                        self._copy(parent, is_over)
        except Exception as error:
            if not self._failed:
                log.warning("MLflow is behind on %s: %s.", sweep_store.name, first_line(error))
            self._failed = True

    def _copy(self, parent: MlflowRun, is_over: bool) -> None:
        sweep, trials = self._sweep_store.sweep(), self._sweep_store.trials()
        file, client = sweep.definition, parent.client
        parent.log_new_params({"data": file["data"], "metric": sweep.metric, **file["settings"]})
        # A param can never change, so what a file may change goes into tags.
        for key in ("sampler", "trials", "seeds", "pruner", "space"):
            if parent.run.data.tags.get(f"sweep.{key}") != (text := as_text(file[key])[:5000]):
                parent.set_tag(f"sweep.{key}", text)
        points = [
            (f"{name}_{sweep.metric}", value, trial.finished_at, trial.number)
            for trial in trials
            for name, value in (("trial_mean", trial.value), ("trial_spread", trial.spread))
            if value is not None and trial.finished_at
        ]
        parent.log_points([*points, *_best_so_far(sweep, trials)])
        if not is_over:
            client.update_run(parent.id, "RUNNING")
            return
        self._copy_ranking(parent)
        end = max((trial.finished_at or trial.started_at for trial in trials), default=now())
        is_interrupted = any(trial.status == "running" for trial in trials)
        client.set_terminated(parent.id, "KILLED" if is_interrupted else "FINISHED", millis(end))

    def _copy_ranking(self, parent: MlflowRun) -> None:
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
            "summary.json": summary,
            "report.html": comparison.of_sweep(self._sweep_store, summary).to_bytes(),
        }
        parent.log_files(files)
        if summary["best"]:
            parent.set_tag("sweep.best_run", summary["best"]["run"])
            verdict = " ".join(sweep_verdict.sentences(summary))
            description.describe(parent, description.escaped(verdict))


def _best_so_far(sweep: SweepRow, trials: Sequence[TrialRow]) -> Iterator[Point]:
    """Under the name that its runs' scores have. MLflow's lists show the last point."""
    scored = [(t.finished_at, t.value) for t in trials if t.status == "complete"]
    ends, values = zip(*sorted(scored), strict=True) if scored else ((), ())
    bests = accumulate(values, max if sweep.direction == "maximize" else min)
    for step, (end, best) in enumerate(zip(ends, bests, strict=True)):
        yield f"valid_{sweep.metric}", best, end, step
