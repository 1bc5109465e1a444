"""Reaching a workspace's MLflow store. MLflow is slow to import, so it is imported here, late."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

from phylon.config.run_settings import EXPERIMENT
from phylon.errors import PhylonError
from phylon.store.models import RunRow, SweepRow
from phylon.store.schema import alembic_lock
from phylon.store.store import Store
from phylon.tracking import folders
from phylon.tracking.folders import EXPERIMENT_TAGS, IS_OWN, artifact_root, is_server
from phylon.tracking.scope import mlflow_defaults
from phylon.utils.forking import at_fork
from phylon.utils.logs import log

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run


UID = "phylon.uid"
SQL_STORES = ("mlflow.store.tracking", "mlflow.store.model_registry")

Point = tuple[str, float, datetime, int]


def tracking_uri(store: Store) -> str:
    """It may contain a password. The workspace's own store is made if it is missing."""
    if uri := named_uri(store):
        return uri
    with mlflow_defaults(), store.lock("mlflow", -1):
        return str(store.database.mirror("mlflow", create_tables))


def named_uri(store: Store) -> str | None:
    """The store that the user has named for the runs, if any.

    `mlflow.set_tracking_uri` sets the variable too. A program that pointed MLflow at one workspace,
    to load a model from it, does not want another workspace's runs to go there.
    """
    uri = os.environ.get("MLFLOW_TRACKING_URI", "").strip()
    utils = sys.modules.get("mlflow.tracking._tracking_service.utils")
    is_set_by_call = uri == getattr(utils, "_tracking_uri", None)
    if is_set_by_call and folders.workspace_of(uri) not in (None, store.folder):
        return None
    return uri or None


def open_client(store: Store) -> "MlflowClient":
    """Its connections are closed when the workspace's are."""
    with mlflow_defaults():
        folders.clear_location_cache()
        client = client_at(uri := tracking_uri(store))
        store.database.on_idle[uri] = partial(_close_connections, uri)
    folders.follow_move(store)
    return client


def client_at(uri: str, registry_uri: str | None = None) -> "MlflowClient":
    from mlflow import MlflowClient

    with alembic_lock:  # it makes the tables of an empty store
        return MlflowClient(uri, registry_uri)


def experiment_of(settings: Mapping[str, Any]) -> str:
    """A sweep has only the settings that were given, and an earlier release had no such one."""
    return str(settings.get("mlflow_experiment", EXPERIMENT))


def connect(
    store: Store, name: str = EXPERIMENT, restores: bool = False
) -> tuple["MlflowClient", str]:
    """A client, and the id of the experiment of that name.

    A deleted experiment keeps its name and accepts no runs. With `restores` it is restored.
    """
    client = open_client(store)
    uri, root = client.tracking_uri, artifact_root(store)
    # A workspace's own store keeps its files in that workspace, whoever creates the experiment.
    owner = folders.workspace_of(uri)
    place = (owner / "mlflow").as_uri() if owner else root
    experiment = _experiment(client, name, None if is_server(uri) else place, bool(owner))
    is_local = experiment.artifact_location.startswith("file:")
    if is_server(uri) and is_local and folders.is_foreign(experiment, store):
        # Another workspace's `phylon ui`. Only an experiment can choose its folder on a server.
        name = f"{name}-{hashlib.sha256(root.encode()).hexdigest()[:8]}"
        experiment = _experiment(client, name, root)
    if experiment.lifecycle_stage != "active":
        if not restores:
            raise PhylonError(f"its experiment {experiment.name!r} is deleted")
        client.restore_experiment(experiment.experiment_id)
        log.info("MLflow's experiment %r was deleted, and is now restored.", experiment.name)
    return client, experiment.experiment_id


@dataclass(frozen=True)
class MlflowRun:
    """The MLflow run of one of our runs or sweeps, as it was when it was found."""

    client: "MlflowClient"
    store: Store
    run: "Run"

    @classmethod
    def of(
        cls,
        store: Store,
        connection: tuple["MlflowClient", str],
        row: RunRow | SweepRow,
        more_tags: Callable[[], dict[str, str]] = dict,
    ) -> Self:
        """A run that a user deleted in MLflow is found too, and so is not made again."""
        from mlflow.entities import ViewType

        client, experiment = connection
        if found := client.search_runs([experiment], f"tags.`{UID}` = '{row.uid}'", ViewType.ALL):
            return cls(client, store, found[0])
        tags = {UID: row.uid, "mlflow.source.name": "phylon"} | more_tags()
        run = client.create_run(experiment, millis(row.started_at), tags, row.name)
        folders.move_to_workspace(client, store, experiment, run.info.artifact_uri)
        return cls(client, store, client.get_run(run.info.run_id))

    @property
    def id(self) -> str:
        return str(self.run.info.run_id)

    def set_tag(self, name: str, value: object) -> None:
        self.client.set_tag(self.id, name, value)

    def log_new_params(self, params: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        if new := [
            Param(k, as_text(v)) for k, v in params.items() if k not in self.run.data.params
        ]:
            self.client.log_batch(self.id, params=new)

    def log_points(self, points: Sequence[Point], model_id: str | None = None) -> None:
        """Points carry their stored times, so MLflow drops one that is sent again."""
        from mlflow.entities import Metric

        metrics = [Metric(k, v, millis(at), step, model_id) for k, v, at, step in points]
        self.client.log_batch(self.id, metrics)

    def log_files(self, files: Mapping[str, Any]) -> None:
        """What is not bytes is written as JSON."""
        self.move_here(self.run.info.artifact_uri)
        with TemporaryDirectory() as folder:
            for name, content in files.items():
                if not isinstance(content, bytes):
                    content = json.dumps(content, indent=2, default=str).encode()
                Path(folder, name).write_bytes(content)
            self.client.log_artifacts(self.id, folder)

    def move_here(self, location: str) -> None:
        folders.move_to_workspace(self.client, self.store, self.run.info.experiment_id, location)


def all_pages(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """Every result of one of MLflow's paged searches."""
    yield from (page := search(*arguments, **options))
    while page.token:
        yield from (page := search(*arguments, **options, page_token=page.token))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def millis(time: datetime) -> int:
    return round(time.replace(tzinfo=UTC).timestamp() * 1000)


def create_tables(uri: str) -> None:
    with mlflow_defaults(), alembic_lock:
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        # This artifact location is only for MLflow's default experiment, which stays empty.
        SqlAlchemyStore(uri, "mlflow-artifacts:/").engine.dispose()


def _experiment(
    client: "MlflowClient", name: str, place: str | None, is_own: bool = False
) -> "Experiment":
    from mlflow.exceptions import MlflowException

    if found := client.get_experiment_by_name(name):
        return found
    tags = EXPERIMENT_TAGS | ({IS_OWN: "true"} if is_own else {})
    try:
        return client.get_experiment(client.create_experiment(name, place, tags))
    except MlflowException:
        if found := client.get_experiment_by_name(name):  # another process was quicker
            return found
        raise


def _close_connections(uri: str | None = None) -> None:
    """MLflow keeps an engine for each URL forever. An engine that is used again reconnects."""
    for name in SQL_STORES:
        kind = getattr(sys.modules.get(f"{name}.sqlalchemy_store"), "SqlAlchemyStore", None)
        for key, engine in list(getattr(kind, "_engine_map", {}).items()):
            if uri in (None, key) and engine.url.database not in (None, "", ":memory:"):
                # The engine's own `dispose` would leave open one that another thread is using.
                engine.pool.dispose()


at_fork(before=_close_connections)
