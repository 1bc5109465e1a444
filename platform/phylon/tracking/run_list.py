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
ATTRIBUTES = ("Dataset", "Models", "Description")
METRICS = ("accuracy", "auc", "rmse", "r2")
LATEST_RUNS = 200


def save_view(
    client: "MlflowClient", experiment: str, store: Store, runs: Sequence[RunRow]
) -> None:
    """As MLflow's Share button does. A link with its key then opens the list with these columns."""
    with store.database.read() as session:
        found = {
            name for run in runs[-LATEST_RUNS:] for name in queries.valid_metrics(session, run.id)
        }
    metrics = [name for name in METRICS if name in found]
    columns = [f"attributes.`{name}`" for name in ATTRIBUTES]
    columns += [f"metrics.`{split}_{name}`" for name in metrics for split in ("valid", "test")]
    view = {"selectedColumns": [*columns, "params.`strategy`", "params.`family`"]}
    client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{KEY}", json.dumps(view))
