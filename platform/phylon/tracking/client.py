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

from phylon.errors import PhylonError
from phylon.passwords import hidden
from phylon.store.sqlite import Sqlite
from phylon.store.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

log = logging.getLogger("phylon")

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


def tracking_uri(store: Store) -> str:
    """It may hold a password. The workspace's own store is made if it is missing."""
    if uri := os.environ.get("MLFLOW_TRACKING_URI", "").strip():
        return uri
    load_mlflow()
    with store.lock("mlflow", -1):
        return str(store.database.mirror("mlflow", create_tables))


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://", "databricks"))


def load_mlflow() -> None:
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

    logging.getLogger("mlflow.store").setLevel(logging.WARNING)
    for handler in logging.getLogger("mlflow").handlers:
        handler.addFilter(_without_passwords)


def connect(store: Store, restores: bool = False) -> tuple["MlflowClient", str]:
    """A client, and the id of the experiment that holds the runs.

    A deleted experiment keeps its name and takes nothing. With `restores` it is brought back.
    """
    load_mlflow()
    from mlflow import MlflowClient
    from mlflow.tracking._tracking_service import utils

    # MLflow remembers each run's folder by its id, which a copied workspace shares.
    getattr(utils, "_artifact_repos_cache", {}).clear()
    uri = tracking_uri(store)
    client = MlflowClient(uri)
    if not (experiment := client.get_experiment_by_name(EXPERIMENT)):
        with store.lock("mlflow", -1):
            if not (experiment := client.get_experiment_by_name(EXPERIMENT)):
                artifacts = None if is_server(uri) else artifact_root(store)
                tags = {"mlflow.experimentKind": "custom_model_development"}
                return client, client.create_experiment(EXPERIMENT, artifacts, tags)
    follow_move(store.folder)
    if experiment.lifecycle_stage != "active":
        if not restores:
            raise PhylonError(f"its experiment {EXPERIMENT!r} is deleted")
        client.restore_experiment(experiment.experiment_id)
        log.info("MLflow's experiment %r was deleted, and is now restored.", EXPERIMENT)
    return client, experiment.experiment_id


def artifact_root(store: Store) -> str:
    """A store that a team shares has its files where the team has, if MLflow can reach them."""
    is_shared = not isinstance(store.database, Sqlite) and os.environ.get("PHYLON_ARTIFACTS_URL")
    if is_shared and store.files.url.startswith(("file:", "s3:", "gs:")):
        return f"{store.files.url}/mlflow"
    return (store.folder / "mlflow").as_uri()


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


def create_tables(uri: str) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    # The place is only that of MLflow's default experiment, which stays empty.
    SqlAlchemyStore(uri, "mlflow-artifacts:/").engine.dispose()


def _without_passwords(record: logging.LogRecord) -> bool:
    if record.name.startswith("mlflow"):  # its handler may serve other loggers too
        record.msg, record.args = hidden(record.getMessage()), ()
    return True
