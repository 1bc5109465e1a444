"""The versions in MLflow's model registry. Each only points to a folder, and has no copy of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import text

from phylon.tracking import folders
from phylon.tracking.client import all_pages, client_at

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel

UPDATE_VERSION = text(
    "UPDATE model_versions SET source = :source, storage_location = :location "
    "WHERE name = :name AND version = :version"
)
COPYING = ("databricks", "uc:")  # these registries keep their own copy of a version's files


@dataclass(frozen=True)
class Version:
    registry: str
    name: str
    number: int
    location: str

    def __str__(self) -> str:
        return f"{self.name!r} version {self.number}"

    @property
    def can_be_changed(self) -> bool:
        """MLflow has no call for it, so this needs its database."""
        return not folders.is_server(self.registry)

    def is_of(self, run_id: str, name: str) -> bool:
        """Whether it refers to that artifact of the run, by its folder or by `runs:/`."""
        location = self.location.replace("\\", "/").rstrip("/")
        return location.endswith((f"/{run_id}/{name}", f"/{run_id}/artifacts/{name}"))

    def point_at(self, model: "LoggedModel") -> None:
        place = {"source": f"models:/{model.model_id}", "location": model.artifact_location}
        with folders.connected(self.registry) as connection:
            connection.execute(UPDATE_VERSION, {"name": self.name, "version": self.number, **place})


def versions(client: "MlflowClient") -> Iterator[Version]:
    """The versions in the store's own registry, and in any other that the user has set."""
    from mlflow.tracking._model_registry.utils import _resolve_registry_uri

    own = client.tracking_uri
    for uri in dict.fromkeys([own, _resolve_registry_uri(tracking_uri=own) or own]):
        if uri.startswith(COPYING):
            continue
        registry = client_at(own, uri)
        for each in all_pages(registry.search_model_versions, max_results=1000):
            location = each.source or ""
            if location.startswith("models:"):  # a logged model, or another version
                location = registry.get_model_version_download_uri(each.name, each.version)
            yield Version(uri, each.name, int(each.version), location)
