"""A run's models in MLflow. Each final training gives a logged model, which is never changed.

`runs:/<id>/model` loads the newest, and `mlflow.register_model` stores which one that was.
"""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from phylon.tracking import registry
from phylon.tracking.client import MlflowRun, all_pages
from phylon.utils.logs import log

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel, Run


NAME, FINAL = "model", "phylon.final_number"


def of_run(client: "MlflowClient", run: "Run") -> list["LoggedModel"]:
    """Newest first, with any that the user has logged to it."""
    run_id, can_filter = run.info.run_id, not client.tracking_uri.startswith("databricks")
    search = f"source_run_id = '{run_id}'" if can_filter else None
    found = all_pages(client.search_logged_models, [run.info.experiment_id], search)
    return [model for model in found if model.source_run_id == run_id]


class LoggedModels:
    """Each step can be interrupted, and run again."""

    def __init__(self, mirrored: MlflowRun) -> None:
        self._mirrored, self._client, self._run = mirrored, mirrored.client, mirrored.run
        self._uri = f"runs:/{mirrored.id}/{NAME}"

    def add(self, number: int, save: Callable[[Path], None]) -> str:
        """`number` is the final training's, and `save` writes the model's folder. Gives its id."""
        self._mirrored.move_here(self._run.info.artifact_uri)
        models = self._finished()
        if known := [model for model in models if model.tags[FINAL] == str(number)]:
            return str(known[0].model_id)
        listed = self._client.list_artifacts(self._mirrored.id)
        has_folder = any(each.path == NAME for each in listed)
        unpinned = self._pin(models, number, has_folder) if models or has_folder else []
        with TemporaryDirectory() as scratch:
            save(folder := Path(scratch, NAME))
            # A version that follows `runs:/<id>/model` would become this model under that name.
            is_followed = any(version.location.startswith("runs:") for version in unpinned)
            model = self._log(f"{NAME}_{number}" if is_followed else NAME, number, folder)
        if unpinned:
            log.warning(
                "The registered model %s refers to %s, and Phylon cannot change that, so "
                "the earlier model stays there. Load and register the new one as models:/%s.",
                unpinned[0],
                self._uri,
                model.model_id,
            )
        return str(model.model_id)

    def _finished(self) -> list["LoggedModel"]:
        own = [model for model in of_run(self._client, self._run) if FINAL in model.tags]
        for model in own:
            if model.status != "READY":
                self._client.delete_logged_model(model.model_id)
        return [model for model in own if model.status == "READY"]

    def _pin(
        self, models: list["LoggedModel"], number: int, has_folder: bool
    ) -> list[registry.Version]:
        """Point the versions that refer to the run at its current model. Returns any left over.

        Earlier releases saved the model among the run's artifacts. MLflow would register that
        folder in place of any newer model, so it becomes a logged model too.
        """
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        run_id, uri = self._run.info.run_id, self._client.tracking_uri
        artifacts = get_artifact_repository(self._client.get_run(run_id).info.artifact_uri, uri)
        versions = [each for each in registry.versions(self._client) if each.is_of(run_id, NAME)]
        if fixed := [each for each in versions if not each.can_be_changed]:
            return fixed
        present = next((model for model in models if model.name == NAME), None)
        if present is None and has_folder:
            with TemporaryDirectory() as scratch:
                folder = Path(artifacts.download_artifacts(NAME, scratch))
                present = self._log(NAME, number - 1, folder)
        if present:
            for version in versions:
                version.point_at(present)
        if has_folder:
            artifacts.delete_artifacts(NAME)
        return []

    def _log(self, name: str, number: int, folder: Path) -> "LoggedModel":
        from mlflow.entities import LoggedModelOutput

        client, info = self._client, self._run.info
        tags = {FINAL: str(number)}
        model = client.create_logged_model(info.experiment_id, name, info.run_id, tags)
        # Of a run's models, MLflow registers the one with the highest step.
        client.log_outputs(info.run_id, [LoggedModelOutput(model.model_id, max(number, 0))])
        self._mirrored.move_here(model.artifact_location)
        client.log_model_artifacts(model.model_id, str(folder))
        return client.finalize_logged_model(model.model_id, "READY")
