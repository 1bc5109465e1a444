"""A model that MLflow has never changes, and workspaces that share a store keep apart."""

import logging
import os
import shutil
import threading
from pathlib import Path

import mlflow
import optuna
import pytest

import phylon
from helpers import query
from phylon.tracking.scope import DEFAULTS
from sweep_files import toy_sweep

TOY = {"population": 4, "generations": 1, "final_epochs": 1}


@pytest.fixture(autouse=True)
def _forget_the_uri():
    yield
    mlflow.set_tracking_uri(None)


def point_at(workspace):
    mlflow.set_tracking_uri(f"sqlite:///{workspace}/mlflow.db")


def content(uri):
    """Of the toy's one file, fetched as loading a model does."""
    return Path(mlflow.artifacts.download_artifacts(uri), "toy").read_bytes()


def uri_of(run):
    return f"runs:/{run.summary()['mlflow_run_id']}/model"


def as_the_first_release_left_it(run):
    """That saved the model among the run's artifacts, and logged none."""
    client, run_id = mlflow.MlflowClient(), run.summary()["mlflow_run_id"]
    folder = run.workspace / "mlflow" / run_id / "artifacts" / "model"
    for model in client.search_logged_models(["1"]):
        shutil.move(mlflow.artifacts.download_artifacts(model.model_uri), folder)
        client.delete_logged_model(model.model_id)
    (folder / "MLmodel").touch()  # as in a real one


@pytest.mark.parametrize("is_old", [False, True])
def test_registered_versions_outlast_reopening_gc_and_a_move(workspace, is_old):
    run = phylon.evolve("toy", name="run", workspace=workspace, **TOY)
    point_at(workspace)
    if is_old:
        as_the_first_release_left_it(run)
    uri, first = uri_of(run), content(uri_of(run))
    mlflow.register_model(uri, "m")
    mlflow.MlflowClient().create_model_version("m", uri)  # which stores the URI as it is

    phylon.resume(run, generations=8)
    second = content(uri)
    assert second == run._stored_model()[1] != first
    mlflow.register_model(uri, "m")
    phylon.Workspace(workspace).gc()
    mlflow.set_tracking_uri(None)
    moved = Path(shutil.move(workspace, "new place")).resolve()
    phylon.Workspace(moved)

    point_at(moved)
    assert [content(f"models:/m/{number}") for number in (1, 2, 3)] == [first, first, second]
    assert content(uri) == second


@pytest.mark.parametrize("is_old", [False, True])
def test_delete_names_the_versions_that_it_would_break(workspace, command, is_old):
    run = phylon.evolve("toy", name="run", workspace=workspace, **TOY)
    phylon.evolve("toy", name="other", workspace=workspace, mlflow=False, **TOY)
    point_at(workspace)
    if is_old:
        as_the_first_release_left_it(run)
    mlflow.register_model(uri_of(run), "first")
    client = mlflow.MlflowClient()
    client.copy_model_version("models:/first/1", "best")
    client.delete_registered_model("first")

    done = command("delete", "other", "run", "--workspace", workspace)
    assert done.exit_code == 2
    assert "'run' is registered in MLflow as 'best' version 1" in done.stderr
    assert len(phylon.Workspace(workspace).runs()) == 2
    assert content("models:/best/1")
    client.delete_model_version("best", 1)
    phylon.Workspace(workspace).delete("run")
    assert not [path for path in (workspace / "mlflow").rglob("*") if path.is_file()]


def test_a_model_whose_upload_was_cut_off_is_logged_once(workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("mlflow.MlflowClient.log_model_artifacts", None)
        run = phylon.evolve("toy", workspace=workspace, **TOY)
    phylon.resume(run)
    point_at(workspace)
    assert [model.status for model in mlflow.MlflowClient().search_logged_models(["1"])] == [
        "READY"
    ]
    assert content(uri_of(run)) == run._stored_model()[1]


def test_workspaces_that_share_a_store_keep_their_files_apart(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workspace}/mlflow.db")
    first = phylon.evolve("toy", workspace="first", **TOY)
    before = sorted(first.workspace.rglob("*"))
    second = phylon.resume(phylon.evolve("toy", workspace="second", **TOY), generations=3)
    assert sorted(first.workspace.rglob("*")) == before

    shutil.rmtree(first.workspace)
    assert content(uri_of(second)) == second._stored_model()[1]
    assert len(mlflow.search_runs(experiment_names=["phylon"])) == 2


def test_loading_from_one_workspace_sends_no_run_of_another_there(new_workspace):
    first, second = new_workspace(), new_workspace()
    phylon.evolve("toy", name="first", workspace=first, **TOY)
    point_at(first)
    run = phylon.evolve("toy", name="second", workspace=second, **TOY)

    for workspace, name in ((first, "first"), (second, "second")):
        assert query(workspace, "SELECT name FROM runs", tool="mlflow") == [(name,)]
    assert (second / "mlflow" / run.summary()["mlflow_run_id"]).exists()
    assert mlflow.get_tracking_uri() == f"sqlite:///{first}/mlflow.db"


def test_phylons_settings_hold_for_its_own_calls_only(workspace, monkeypatch):
    from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES as retries

    def create_run(*arguments):
        seen["phylon"] = retries.get()
        (meanwhile := threading.Thread(target=lambda: seen.update(user=retries.get()))).start()
        meanwhile.join()
        return usual(*arguments)

    for name in DEFAULTS.keys() - {"MLFLOW_DISABLE_TELEMETRY"}:
        monkeypatch.delenv(name)
    seen, usual, before = {}, mlflow.MlflowClient.create_run, dict(os.environ)
    monkeypatch.setattr("mlflow.MlflowClient.create_run", create_run)
    phylon.evolve("toy", workspace=workspace, **TOY)

    assert seen == {"phylon": 1, "user": retries.default}
    assert (retries.get(), dict(os.environ)) == (retries.default, before)
    assert logging.getLogger("mlflow.store").level == logging.NOTSET


def test_a_sweep_leaves_optunas_verbosity_alone_and_announces_no_study(workspace, monkeypatch):
    said = []
    for handler in logging.getLogger("optuna").handlers:
        monkeypatch.setattr(handler, "emit", said.append)
    for _ in range(2):
        phylon.sweep(toy_sweep({"elitism": [0.1]}), workspace=workspace)
    assert said == []
    optuna.create_study()
    assert said
