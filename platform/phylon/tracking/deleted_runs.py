"""Updating the mirrors when runs are deleted."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from phylon.errors import InputError, first_line
from phylon.store.store import Store
from phylon.tracking import logged_models, registry
from phylon.tracking.client import open_client
from phylon.tracking.scope import mlflow_defaults
from phylon.utils.logs import log


@dataclass(frozen=True)
class Mirrored:
    """What MLflow has of a run or a sweep."""

    name: str
    run_id: str
    model_ids: list[str]


def removable(store: Store, run_ids: Mapping[str, str]) -> list[Mirrored]:
    """`run_ids` maps MLflow ids to names. Raises InputError if a registered model needs a run.

    If the registry cannot be reached, nothing is returned, so the files are kept.
    """
    if not run_ids:
        return []
    try:
        with mlflow_defaults():
            found, versions = _look_up(store, run_ids)
    except Exception as error:
        log.warning(
            "MLflow cannot be asked for registered models: %s. Its runs and files are kept.",
            first_line(error),
        )
        return []
    for each in found:
        ids = [each.run_id, *each.model_ids]
        if needing := [str(v) for v in versions if any(part in v.location for part in ids)]:
            raise InputError(
                f"The model of {each.name!r} is registered in MLflow as {', '.join(needing)}, "
                "which could no longer be loaded. Delete that in MLflow first, or keep the run."
            )
    return found


def delete_mirrored(store: Store, mirrored: Sequence[Mirrored], studies: Sequence[str]) -> None:
    """MLflow only marks a run as deleted, so its files in the workspace are removed here."""
    try:
        for each in mirrored:
            for folder in (each.run_id, *(f"models/{model}" for model in each.model_ids)):
                shutil.rmtree(store.folder / "mlflow" / folder, ignore_errors=True)
                store.files.remove(f"mlflow/{folder}")
        with suppress(OSError):  # unless it contains other models
            (store.folder / "mlflow" / "models").rmdir()
        if mirrored:
            with mlflow_defaults():
                client = open_client(store)
                for each in mirrored:
                    for model_id in each.model_ids:
                        client.delete_logged_model(model_id)
                    client.delete_run(each.run_id)
        if studies:
            from phylon.tracking import study_mirror  # late, since it imports Optuna

            study_mirror.delete(store, studies)
    except Exception as error:
        log.warning("MLflow or Optuna may still list what was deleted: %s.", first_line(error))


def _look_up(
    store: Store, run_ids: Mapping[str, str]
) -> tuple[list[Mirrored], list[registry.Version]]:
    from mlflow.exceptions import MlflowException

    client, found = open_client(store), []
    for run_id, name in run_ids.items():
        try:
            run = client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            log.warning("This MLflow store does not have %s, so its files there are kept.", name)
            continue
        models = logged_models.of_run(client, run)
        found.append(Mirrored(name, run_id, [model.model_id for model in models]))
    return found, list(registry.versions(client))
