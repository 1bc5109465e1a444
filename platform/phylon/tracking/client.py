"""Reaching a workspace's MLflow store. MLflow is slow to import, so it is imported here, late."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from sqlalchemy import URL

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT = "phylon"

DEFAULTS = {
    # Nothing leaves the machine unasked.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    # Standard output is for results, and a server that is down must not stall a run.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


def tracking_uri(workspace: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(workspace / "mlflow.db")


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://", "databricks"))


def connect(workspace: Path) -> tuple["MlflowClient", str]:
    """A client, and the id of the experiment that holds the runs."""
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    logging.getLogger("mlflow.store").setLevel(logging.WARNING)
    uri = tracking_uri(workspace)
    with FileLock(workspace / "locks" / "mlflow"):
        if not os.environ.get("MLFLOW_TRACKING_URI"):
            _create_store(workspace / "mlflow.db")
        client = MlflowClient(uri)
        if experiment := client.get_experiment_by_name(EXPERIMENT):
            return client, experiment.experiment_id
        artifacts = None if is_server(uri) else (workspace / "mlflow").as_uri()
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return client, client.create_experiment(EXPERIMENT, artifacts, tags)


def _create_store(file: Path) -> None:
    """A kill while MLflow makes its tables would leave them unusable, so it makes them aside."""
    if file.exists():
        return
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for leftover in file.parent.glob("mlflow.partial*"):
        leftover.unlink()
    # The name is new each time because MLflow keeps one engine for each URI.
    partial = file.with_name(f"mlflow.partial-{os.urandom(4).hex()}")
    store = SqlAlchemyStore(_sqlite_uri(partial), (file.parent / "mlflow").as_uri())
    # Without WAL, the UI's reading would hold up a run's writing.
    with store.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    store.engine.dispose()
    partial.replace(file)


def _sqlite_uri(file: Path) -> str:
    return URL.create("sqlite", database=str(file)).render_as_string()
