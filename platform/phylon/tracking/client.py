"""Reaching a workspace's MLflow store. MLflow is slow to import, so it is imported here, late."""

import json
import logging
import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from sqlalchemy import URL

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

EXPERIMENT, UID = "phylon", "phylon.uid"

Point = tuple[str, float, datetime, int]

PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)

DEFAULTS = {
    # Nothing leaves the machine unasked.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    # Standard output is for results, and a server that is down must not stall a run.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


def tracking_uri(workspace: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(workspace / "mlflow.db")


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://", "databricks"))


def connect(workspace: Path) -> tuple["MlflowClient", str]:
    """A client, and the id of the experiment that holds the runs."""
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient
    from mlflow.tracking._tracking_service import utils

    # MLflow remembers each run's folder by its id, which a copied workspace shares.
    getattr(utils, "_artifact_repos_cache", {}).clear()
    logging.getLogger("mlflow.store").setLevel(logging.WARNING)
    uri = tracking_uri(workspace)
    with FileLock(workspace / "locks" / "mlflow"):
        if not os.environ.get("MLFLOW_TRACKING_URI"):
            _create_store(workspace / "mlflow.db")
            follow_move(workspace)
        client = MlflowClient(uri)
        if experiment := client.get_experiment_by_name(EXPERIMENT):
            return client, experiment.experiment_id
        artifacts = None if is_server(uri) else (workspace / "mlflow").as_uri()
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return client, client.create_experiment(EXPERIMENT, artifacts, tags)


def follow_move(workspace: Path) -> None:
    """MLflow stores absolute paths, and has no call that changes them. So its rows are changed."""
    file, new = workspace / "mlflow.db", (workspace / "mlflow").as_uri()
    if not file.exists():
        return
    # A store that is damaged or read-only must not keep anyone from the workspace.
    with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as db, db:
        found = db.execute("SELECT artifact_location FROM experiments WHERE name = ?", [EXPERIMENT])
        old = next(iter(found.fetchall()), [new])[0]
        if old == new or not old.startswith("file:"):
            return
        for table, column in PATHS:
            db.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": new},
            )


def find_or_create(
    client: "MlflowClient",
    experiment: str,
    uid: str,
    name: str,
    started_at: datetime,
    more_tags: Callable[[], dict[str, str]],
) -> "Run":
    """A run that a user deleted in MLflow is found too, and so is not made again."""
    from mlflow.entities import ViewType

    if found := client.search_runs([experiment], f"tags.`{UID}` = '{uid}'", ViewType.ALL):
        return found[0]
    tags = {UID: uid, "mlflow.source.name": "phylon"} | more_tags()
    return client.create_run(experiment, millis(started_at), tags, name)


def log_points(client: "MlflowClient", run_id: str, points: Sequence[Point]) -> None:
    """Points carry their stored times, so MLflow drops one that is sent again."""
    from mlflow.entities import Metric

    client.log_batch(run_id, [Metric(k, value, millis(at), step) for k, value, at, step in points])


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def millis(time: datetime) -> int:
    return round(time.replace(tzinfo=UTC).timestamp() * 1000)


def _create_store(file: Path) -> None:
    """A kill while MLflow makes its tables would leave them unusable, so it makes them aside."""
    if file.exists():
        return
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for leftover in file.parent.glob("mlflow.partial*"):
        leftover.unlink()
    # The name is new each time because MLflow keeps one engine for each URI.
    partial = file.with_name(f"mlflow.partial-{os.urandom(4).hex()}")
    store = SqlAlchemyStore(sqlite_uri(partial), (file.parent / "mlflow").as_uri())
    # Without WAL, the UI's reading would hold up a run's writing.
    with store.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    store.engine.dispose()
    partial.replace(file)


def sqlite_uri(file: Path) -> str:
    return URL.create("sqlite", database=str(file)).render_as_string()
