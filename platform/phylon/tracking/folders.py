"""Where MLflow's files are: each workspace has its own folder, whichever store lists the runs.

MLflow stores absolute paths, and has no call that changes them. So its rows are updated here.
"""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import url2pathname

from sqlalchemy import Connection, NullPool, create_engine, make_url, text
from sqlalchemy.exc import SQLAlchemyError

from phylon.config.run_settings import EXPERIMENT
from phylon.store.location import OWN_DATABASE
from phylon.store.sqlite import Sqlite, url_of
from phylon.store.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
IS_OWN = "phylon.own_folder"  # a tag on an experiment whose files are in the store's workspace

FOLDERS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
)
VERSIONS = (("model_versions", "source"), ("model_versions", "storage_location"))
LOCATION = text(
    "SELECT artifact_location FROM experiments WHERE name = :name OR experiment_id IN "
    "(SELECT experiment_id FROM experiment_tags WHERE key = :tag)"
)


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://", "databricks"))


def artifact_root(store: Store) -> str:
    """A team's store keeps its files at PHYLON_ARTIFACTS_URL, if MLflow supports that URL."""
    is_shared = not isinstance(store.database, Sqlite) and os.environ.get("PHYLON_ARTIFACTS_URL")
    if is_shared and store.files.url.startswith(("file:", "s3:", "gs:")):
        return f"{store.files.url}/mlflow"
    return (store.folder / "mlflow").as_uri()


def workspace_of(uri: str) -> Path | None:
    """The workspace that this store belongs to, if any."""
    if not uri.startswith("sqlite"):
        return None
    file = Path(make_url(uri).database or "").resolve()
    is_own = file.name == "mlflow.db" and file.with_name(OWN_DATABASE).exists()
    return file.parent if is_own else None


def is_foreign(experiment: "Experiment", store: Store) -> bool:
    """Whether its files go to another workspace. A location that a user chose is shared."""
    place = experiment.artifact_location
    is_phylons = place.endswith("/mlflow") and EXPERIMENT_TAGS.items() <= experiment.tags.items()
    return is_phylons and place != artifact_root(store)


def move_to_workspace(client: "MlflowClient", store: Store, experiment: str, location: str) -> None:
    """Move a run's or a model's folder into this workspace, before anything is written to it.

    MLflow puts it in the experiment's folder, which is in the first workspace that used the store.
    Files that are there already are copied, and the stored paths are updated.
    """
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    root = artifact_root(store)
    if location.startswith(f"{root}/") or is_server(client.tracking_uri):
        return
    found = client.get_experiment(experiment)
    if found.artifact_location != root and not is_foreign(found, store):
        return
    new = f"{root}/{_within_root(location)}"
    there, here = map(get_artifact_repository, (location, new))
    if not here.list_artifacts() and there.list_artifacts():
        with TemporaryDirectory() as scratch:
            here.log_artifacts(there.download_artifacts("", scratch))
    # Files on another machine's disk cannot be copied, so model versions keep their old paths.
    columns = (*FOLDERS, *VERSIONS) if here.list_artifacts() else FOLDERS
    with connected(client.tracking_uri) as connection:
        _replace_paths(connection, location, new, columns)
    clear_location_cache()


def follow_move(store: Store) -> None:
    """Correct the paths in the workspace's own store, after it was moved or copied."""
    file, new = store.folder / "mlflow.db", (store.folder / "mlflow").as_uri()
    if not file.exists():
        return
    # A store that is damaged or read-only must not stop the workspace from opening.
    with suppress(SQLAlchemyError), connected(url_of(file)) as connection:
        old = connection.scalar(LOCATION, {"name": EXPERIMENT, "tag": IS_OWN}) or new
        if old != new and old.startswith("file:"):
            path = Path(url2pathname(urlsplit(old).path))
            with store.database.in_use():
                _replace_paths(connection, old, new, (*FOLDERS, *VERSIONS))
                _replace_paths(connection, str(path), new, VERSIONS)  # which may be plain paths
                connection.commit()


def _replace_paths(
    connection: Connection, old: str, new: str, columns: Sequence[tuple[str, str]]
) -> None:
    """Change each stored path that is `old`, or is inside it."""
    values = {"old": old, "new": new, "below": f"{old}/", "length": len(old) + 1}
    for table, column in columns:
        connection.execute(
            text(
                f"UPDATE {table} SET {column} = :new || substr({column}, :length) "
                f"WHERE {column} = :old OR substr({column}, 1, :length) = :below"
            ),
            values,
        )


def connected(uri: str) -> AbstractContextManager[Connection]:
    return create_engine(uri, poolclass=NullPool).begin()


def clear_location_cache() -> None:
    """MLflow remembers each run's folder by its id, which a copied workspace shares."""
    from mlflow.tracking._tracking_service import utils

    getattr(utils, "_artifact_repos_cache", {}).clear()


def _within_root(location: str) -> str:
    """`<run>/artifacts` or `models/<model>/artifacts`."""
    parts = location.split("/")
    return "/".join(parts[-3:] if parts[-2].startswith("m-") else parts[-2:])
