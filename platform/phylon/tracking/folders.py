"""Where MLflow's files lie: each workspace's in a folder of its own, whichever store lists them.

MLflow stores absolute paths, and has no call that changes them. So its rows are changed.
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

from phylon.store.location import OWN_DATABASE
from phylon.store.sqlite import Sqlite, url_of
from phylon.store.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

EXPERIMENT = "phylon"
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}

FOLDERS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
)
VERSIONS = (("model_versions", "source"), ("model_versions", "storage_location"))
LOCATION = text("SELECT artifact_location FROM experiments WHERE name = :name")


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://", "databricks"))


def artifact_root(store: Store) -> str:
    """A store that a team shares has its files where the team has, if MLflow can reach them."""
    is_shared = not isinstance(store.database, Sqlite) and os.environ.get("PHYLON_ARTIFACTS_URL")
    if is_shared and store.files.url.startswith(("file:", "s3:", "gs:")):
        return f"{store.files.url}/mlflow"
    return (store.folder / "mlflow").as_uri()


def workspace_of(uri: str) -> Path | None:
    """The workspace whose own store this is, if it is one's."""
    if not uri.startswith("sqlite"):
        return None
    file = Path(make_url(uri).database or "").resolve()
    is_own = file.name == "mlflow.db" and file.with_name(OWN_DATABASE).exists()
    return file.parent if is_own else None


def is_foreign(experiment: "Experiment", store: Store) -> bool:
    """Whether its files go to another workspace. A place that a user chose is for all to use."""
    place = experiment.artifact_location
    is_phylons = place.endswith("/mlflow") and EXPERIMENT_TAGS.items() <= experiment.tags.items()
    return is_phylons and place != artifact_root(store)


def keep_here(client: "MlflowClient", store: Store, experiment: str, location: str) -> None:
    """Make a run's or a model's folder one of this workspace's, before anything is written in it.

    MLflow puts it in the experiment's, which is that of the first workspace to use the store.
    Files that are there already are copied, and the stored paths follow them.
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
    # Files on another machine's disk cannot be copied, and its versions must go on finding them.
    columns = (*FOLDERS, *VERSIONS) if here.list_artifacts() else FOLDERS
    with connected(client.tracking_uri) as connection:
        _repoint(connection, location, new, columns)
    forget_locations()


def follow_move(store: Store) -> None:
    """Correct the paths in the workspace's own store, after it was moved or copied."""
    file, new = store.folder / "mlflow.db", (store.folder / "mlflow").as_uri()
    if not file.exists():
        return
    # A store that is damaged or read-only must not keep anyone from the workspace.
    with suppress(SQLAlchemyError), connected(url_of(file)) as connection:
        old = connection.scalar(LOCATION, {"name": EXPERIMENT}) or new
        if old != new and old.startswith("file:"):
            path = Path(url2pathname(urlsplit(old).path))
            with store.database.in_use():
                _repoint(connection, old, new, (*FOLDERS, *VERSIONS))
                _repoint(connection, str(path), new, VERSIONS)  # which may be plain paths
                connection.commit()


def _repoint(
    connection: Connection, old: str, new: str, columns: Sequence[tuple[str, str]]
) -> None:
    """Change each stored path that is `old`, or lies below it."""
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


def forget_locations() -> None:
    """MLflow remembers each run's folder by its id, which a copied workspace shares."""
    from mlflow.tracking._tracking_service import utils

    getattr(utils, "_artifact_repos_cache", {}).clear()


def _within_root(location: str) -> str:
    """`<run>/artifacts` or `models/<model>/artifacts`."""
    parts = location.split("/")
    return "/".join(parts[-3:] if parts[-2].startswith("m-") else parts[-2:])
