"""What a person finds in MLflow: the experiment, the data, the description and the model."""

import shutil
import socket
import threading
from pathlib import Path

import mlflow
import pytest

import phylon
from helpers import mlflow_of, orders, query
from phylon.store.store import Store
from phylon.tracking import mirror, ui
from phylon.tracking.description import NOTE
from sweep_files import toy_sweep


def mirrored(run):
    client, _ = mlflow_of(run.workspace)
    return client, client.get_run(run.summary()["mlflow_run_id"])


def test_a_run_has_its_data_scores_and_a_model_that_can_be_evaluated(workspace, monkeypatch):
    table = orders(200).drop(columns="band").assign(count=range(200, 0, -1))
    table.to_csv("my_[orders].csv", index=False)
    options = {"target": "cost", "family": "graph", "generations": 5, "population": 3}
    run = phylon.evolve("my_[orders].csv", mlflow_notes="<b>*", workspace=workspace, **options)
    (client, found), summary = mirrored(run), run.summary()
    assert [each.dataset.name for each in found.inputs.dataset_inputs] == ["my_[orders].csv"]
    headline, notes, *_ = found.data.tags[NOTE].split("\n\n")
    assert headline.startswith("greedy (graph) on my&#95;&#91;orders&#93;.csv: test rmse")
    assert notes == "&lt;b&gt;&#42;"
    assert found.data.metrics["linear/test_rmse"] == summary["baselines"]["linear"]["rmse"]
    learning = run.table("generations").query("phase == 'learning'").generation.tolist()
    assert [
        m.step for m in client.get_metric_history(found.info.run_id, "best_fitness")
    ] == learning
    assert "growing_trials/best_fitness" in found.data.metrics

    [logged] = client.search_logged_models([found.info.experiment_id])
    assert {m.key: m.value for m in logged.metrics}["test_rmse"] == summary["test"]["rmse"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    model = mlflow.pyfunc.load_model(logged.model_uri)
    assert model.metadata.get_input_schema().optional_input_names()[:2] == ["Weight (g)", "stamp"]
    assert len(model.predict(model.input_example)) == 1
    retyped = table.rename(columns=lambda name: f" {name.upper()}")
    assert model.predict(retyped).equals(model.predict(table))
    with mlflow.start_run(experiment_id=found.info.experiment_id):
        result = mlflow.models.evaluate(
            model, table, targets="cost", model_type="regressor", evaluators="regressor"
        )
    assert result.metrics["mean_absolute_error"] == pytest.approx(run.score(table)["mae"], rel=1e-4)


def test_an_experiment_tags_and_an_edited_description_outlast_a_reopening_and_a_move(workspace):
    own = {"mlflow_experiment": "churn", "mlflow_tags": "team:risk, url:a:b"}
    run = phylon.evolve("toy", name="run", generations=1, workspace=workspace, **own)
    client, found = mirrored(run)
    assert client.get_experiment(found.info.experiment_id).name == "churn"
    assert {"team": "risk", "url": "a:b"}.items() <= found.data.tags.items()
    client.set_tag(found.info.run_id, NOTE, "mine")
    client.delete_experiment(client.get_experiment_by_name("phylon").experiment_id)
    client._tracking_client.store._hard_delete_experiment("2")  # which `mirrored` has made

    moved = Path(shutil.move(workspace, "moved")).resolve()
    run = phylon.resume(phylon.Workspace(moved).run("run"), generations=3)
    assert ui.sync_all(Store(moved, create=False)) == found.info.experiment_id
    _, found = mirrored(run)
    assert found.data.tags[NOTE] == "mine"
    assert found.info.artifact_uri.startswith(moved.as_uri())


@pytest.mark.parametrize("tags", ["team", "mlflow.user:me", {"a=b": "c"}, {"../a": "b"}])
def test_bad_tags(tags):
    with pytest.raises(phylon.InputError, match="Bad setting 'mlflow_tags'"):
        phylon.evolve("toy", mlflow_tags=tags)


def interrupt(progress):
    if progress.generation == 29:
        raise KeyboardInterrupt


def test_an_interrupt_brings_the_mirror_up_to_date(workspace):
    with pytest.raises(KeyboardInterrupt):
        phylon.evolve("toy", generations=50, workspace=workspace, callbacks=[interrupt])
    steps = "SELECT count(*) FROM metrics WHERE key = 'best_fitness'"
    assert query(workspace, steps, tool="mlflow") == [(30,)]
    assert query(workspace, "SELECT status FROM runs", tool="mlflow") == [("KILLED",)]


def test_an_interrupt_does_not_wait_for_a_server_that_hangs(workspace, monkeypatch, caplog):
    monkeypatch.setattr(mirror, "CLOSE_SECONDS", 0.1)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    before = set(threading.enumerate())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(KeyboardInterrupt):
            phylon.evolve("toy", generations=50, workspace=workspace, callbacks=[interrupt])
        assert "it did not answer in time" in caplog.text
    for thread in set(threading.enumerate()) - before:
        thread.join(30)


def test_a_sweeps_parent_has_the_score_of_its_best_trial(workspace):
    file = toy_sweep({"generations": [6, 1]}, {"mlflow": True, "mlflow_experiment": "tries"})
    summary = phylon.sweep(file, workspace=workspace).summary()
    best, last = summary["trials"]
    assert (best["trial"], best["mean"] != last["mean"]) == (0, True)
    client, _ = mlflow_of(workspace)
    parent = client.get_run(summary["mlflow_run_id"])
    assert parent.data.metrics[f"valid_{summary['metric']}"] == best["mean"]
    assert "trial 0 (generations = 6)" in parent.data.tags[NOTE]
    assert len(client.search_runs([client.get_experiment_by_name("tries").experiment_id])) == 3
