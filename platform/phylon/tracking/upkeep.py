"""Keeping the mirrors in step when runs are deleted."""

import logging
import shutil
from collections.abc import Sequence

from phylon.errors import first_line
from phylon.store.store import Store
from phylon.tracking.client import connect

log = logging.getLogger("phylon")


def forget(store: Store, mlflow_run_ids: Sequence[str], studies: Sequence[str]) -> None:
    """MLflow only marks a run as deleted, so its files in the workspace are removed here."""
    try:
        if studies:
            from phylon.tracking import study_mirror  # late, since it imports Optuna

            study_mirror.delete(store, studies)
        for run_id in mlflow_run_ids:
            shutil.rmtree(store.folder / "mlflow" / run_id, ignore_errors=True)
            store.files.remove(f"mlflow/{run_id}")
        if mlflow_run_ids:
            client, _ = connect(store)
            for run_id in mlflow_run_ids:
                client.delete_run(run_id)
    except Exception as error:
        log.warning("MLflow or Optuna may still list what was deleted: %s.", first_line(error))
