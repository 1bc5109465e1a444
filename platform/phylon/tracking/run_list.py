"""The columns of MLflow's list of runs, which shows no score unless it is told to."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from phylon.store import queries
from phylon.store.models import RunRow
from phylon.store.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient

KEY = "phylon"
OTHERS = ("attributes.`Models`", "params.`strategy`", "params.`family`")
METRICS = ("accuracy", "rmse", "auc", "r2")
LATEST_RUNS = 200


def save_view(
    client: "MlflowClient", experiment: str, store: Store, runs: Sequence[RunRow]
) -> None:
    """As MLflow's Share button does. A link with its key then opens the list with these columns."""
    with store.database.read() as session:
        found = {
            name for run in runs[-LATEST_RUNS:] for name in queries.valid_metrics(session, run.id)
        }
    # A threshold or class weights give up accuracy on purpose, and the AUC still compares.
    is_shifted = any(
        run.settings.get(n) for run in runs for n in ("decision_threshold", "class_weight")
    )
    names = dict.fromkeys(["auc", *METRICS] if is_shifted else METRICS)
    metrics = [f"{s}_{name}" for name in names if name in found for s in ("valid", "test")]
    widths = {"attributes.`Dataset`": 190} | {f"metrics.`{name}`": 130 for name in metrics}
    view = {"selectedColumns": [*widths, *OTHERS], "columnOrder": [*widths], "columnWidths": widths}
    client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{KEY}", json.dumps(view))
