import json
import re
import signal
import socket
import sys
from pathlib import Path
from statistics import mean
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest
from mlflow import MlflowClient

import phylon
from helpers import (
    environment,
    is_gone,
    mlflow_of,
    mlflow_uri,
    query,
    query_copy,
    start,
    wait_until,
)
from phylon.tracking import ui
from postgres import free_port


def mirrored(workspace):
    mlflow, experiment = mlflow_of(workspace)
    [run] = mlflow.search_runs([experiment])
    return mlflow, run


def curve(workspace, metric):
    mlflow, run = mirrored(workspace)
    return sorted((m.step, m.value) for m in mlflow.get_metric_history(run.info.run_id, metric))


def test_the_mirror_agrees_with_sql(trained):
    mlflow, run = mirrored(trained)
    summary = phylon.Workspace(trained).run("demo").summary()
    assert (run.info.run_id, run.info.status) == (summary["mlflow_run_id"], "FINISHED")
    assert run.data.params.keys() == {"data", *summary["settings"]}
    assert (run.data.params["population"], run.data.params["depths"]) == ("6", "[4, 8]")
    assert run.data.metrics["test_accuracy"] == summary["test"]["accuracy"]
    assert [step for step, _ in curve(trained, "final_0/valid_accuracy")] == list(range(1, 9))

    for metric, column, reduce in [
        ("best_fitness", "fitness", max),
        ("mean_fitness", "fitness", mean),
        ("mean_params", "params", mean),
        ("mean_age", "age", mean),
        ("diversity", "genome", lambda genomes: len(set(genomes)) / len(genomes)),
    ]:
        sql = f"SELECT {column} FROM population WHERE generation = ?"
        expected = [
            (g, pytest.approx(reduce([v for (v,) in query(trained, sql, g)]))) for g in range(4)
        ]
        assert curve(trained, metric) == expected
    champion = Path(mlflow.download_artifacts(run.info.run_id, "champion.json"))
    assert json.loads(champion.read_text()) == summary["champion"]


def test_a_reopened_run_stays_one_run_with_each_point_once(workspace):
    phylon.evolve("toy", generations=3, workspace=workspace)
    mlflow, run = mirrored(workspace)
    for mark in ("phylon.generations", "phylon.finals"):  # as if killed before these were set
        mlflow.delete_tag(run.info.run_id, mark)
    phylon.resume(generations=5, workspace=workspace)

    assert [step for step, _ in curve(workspace, "best_fitness")] == [0, 1, 2, 3, 4]
    assert [step for step, _ in curve(workspace, "test_accuracy")] == [0, 1]
    _, run = mirrored(workspace)
    assert (run.data.params["generations"], run.data.tags["budget.generations"]) == ("3", "5")


def test_a_run_goes_on_without_mlflow_which_is_filled_in_later(workspace, monkeypatch, caplog):
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        run = phylon.evolve("toy", generations=3, workspace=workspace)
    assert (run.summary()["status"], run.summary()["mlflow_run_id"]) == ("finished", None)
    assert caplog.text.count("MLflow is behind") == 1

    phylon.resume(workspace=workspace)
    assert len(curve(workspace, "mean_age")) == 3
    assert mirrored(workspace)[1].info.status == "FINISHED"


def test_a_run_deleted_in_mlflow_stays_deleted(workspace, caplog):
    phylon.evolve("toy", generations=2, workspace=workspace)
    mlflow, run = mirrored(workspace)
    mlflow.delete_run(run.info.run_id)
    assert phylon.resume(generations=3, workspace=workspace).summary()["generations"] == 3
    assert MlflowClient(mlflow_uri(workspace)).search_runs([run.info.experiment_id]) == []
    assert "MLflow is behind" not in caplog.text


@pytest.mark.parametrize("is_purged", [False, True])
def test_a_run_outlives_its_experiment_which_is_filled_in_later(workspace, caplog, is_purged):
    def delete(progress):
        if progress.generation == 1:
            wait_until(lambda: query(workspace, "SELECT * FROM metrics", tool="mlflow"))
            mlflow, experiment = mlflow_of(workspace)
            mlflow.delete_experiment(experiment)
            if is_purged:  # as `mlflow gc` does
                mlflow._tracking_client.store._hard_delete_experiment(experiment)

    run = phylon.evolve("toy", generations=4, workspace=workspace, callbacks=[delete])
    assert run.summary()["status"] == "finished"
    assert is_purged or "its experiment 'phylon' is deleted" in caplog.text

    phylon.resume(run)
    assert [step for step, _ in curve(workspace, "mean_age")] == [0, 1, 2, 3]
    _, found = mirrored(workspace)
    assert (found.info.run_id, found.info.status) == (run.summary()["mlflow_run_id"], "FINISHED")


def test_a_server_that_freezes_and_dies_holds_no_generation_up_and_is_filled_in_once(
    workspace, new_workspace, monkeypatch, caplog
):
    home, port = new_workspace(), free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("phylon.tracking.mirror.SYNC_SECONDS", 0)

    def serve():
        options = ["--backend-store-uri", f"sqlite:///{home}/mlflow.db", "--workers", "1"]
        options += ["--host", "127.0.0.1", "--port", str(port), "--artifacts-destination", home]
        env = environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
        servers.append(psutil.Popen([sys.executable, "-m", "mlflow", "server", *options], env=env))
        assert ui._wait_until_listening(servers[-1], "127.0.0.1", port)

    def meddle(progress):
        if progress.generation == 1:
            wait_until(lambda: query(home, "SELECT * FROM metrics", tool="mlflow"))
            for process in servers[0].children(recursive=True):
                process.suspend()
        if progress.generation == 19:
            ui._stop(servers.pop())

    servers = []
    try:
        serve()
        options = {"generations": 20, "job_seconds": 0.002, "callbacks": [meddle]}
        run = phylon.evolve("toy", workspace=workspace, **options)
        assert len(query(home, "SELECT DISTINCT step FROM metrics", tool="mlflow")) < 3
        serve()
        phylon.resume(run)
        assert [step for step, _ in curve(workspace, "mean_age")] == list(range(20))
        mlflow, found = mirrored(workspace)
        [model] = mlflow.search_logged_models([found.info.experiment_id])
        assert (found.info.status, model.status) == ("FINISHED", "READY")

        # A server cannot change a version, and this one loads whatever the run calls `model`.
        mlflow.create_registered_model("m")
        mlflow.create_model_version("m", f"runs:/{found.info.run_id}/model", found.info.run_id)
        phylon.resume(run, generations=21)
        models = mlflow.search_logged_models([found.info.experiment_id])
        assert [each.name for each in models] == ["model_1", "model"]
        assert f"register the new one as models:/{models[0].model_id}" in caplog.text
        with pytest.raises(phylon.InputError, match="'m' version 1"):
            phylon.Workspace(workspace).delete(run)
    finally:
        for server in servers:
            ui._stop(server)


def test_ui_rebuilds_the_mirror_serves_it_on_loopback_and_leaves_no_process(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("phylon.tracking.mirror.connect", None)
        run = phylon.evolve("toy", generations=2, workspace=tmp_path)
    process = start(tmp_path, "ui", "--port", 0)
    try:
        link = process.stdout.readline()
        found = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/#/experiments/1/runs\?\S+\n", link)
        assert found, link
        run_id, fetch = run.summary()["mlflow_run_id"], build_opener(ProxyHandler({})).open
        with fetch(f"{found[1]}/api/2.0/mlflow/runs/get?run_id={run_id}") as response:
            assert json.load(response)["run"]["info"]["run_name"] == run.name
        with fetch(f"{found[1]}/get-artifact?run_uuid={run_id}&path=champion.json") as response:
            assert json.load(response) == run.summary()["champion"]
        servers = process.children(recursive=True)
        listening = [c for p in servers for c in p.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}

        with monkeypatch.context() as patch:  # another workspace takes it for its server
            patch.setenv("MLFLOW_TRACKING_URI", found[1])
            patch.setenv("no_proxy", "127.0.0.1")
            guest = phylon.evolve("toy", generations=1, workspace=tmp_path / "guest")
        guests = guest.summary()["mlflow_run_id"]
        assert (tmp_path / "guest/mlflow" / guests).exists()
        assert not (tmp_path / "mlflow" / guests).exists()
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    wait_until(lambda: all(map(is_gone, servers)))
    assert query_copy(tmp_path, "SELECT count(*) FROM runs", tool="mlflow") == [(2,)]


def test_ui_on_another_address_lists_runs_for_its_own_page_only(pooled):
    """On PostgreSQL behind PgBouncer, where the server too must find MLflow's schema."""
    phylon.evolve("toy", name="run", generations=1, workspace=pooled)
    process = start(pooled, "ui", "--host", "127.0.0.2", "--port", 0)

    def search(**headers):
        address = f"{origin}/ajax-api/2.0/mlflow/runs/search"
        body = json.dumps({"experiment_ids": ["1"]}).encode()
        request = Request(address, body, {"Content-Type": "application/json", **headers})
        with build_opener(ProxyHandler({})).open(request) as response:
            return [run["info"]["run_name"] for run in json.load(response)["runs"]]

    try:
        origin = process.stdout.readline().partition("/#")[0]
        assert origin.startswith("http://127.0.0.2:"), process.stderr.read()
        assert search(Origin=origin) == ["run"]
        for headers in ({"Origin": "http://127.0.0.2:1"}, {"Host": "elsewhere.invalid"}):
            with pytest.raises(HTTPError, match="403"):
                search(**headers)
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)


def test_a_server_on_every_address_allows_just_the_machines_own_names(monkeypatch):
    card = [SimpleNamespace(family=socket.AF_INET, address="127.0.0.3")]
    monkeypatch.setattr("psutil.net_if_addrs", lambda: {"card": card})
    monkeypatch.setattr("socket.gethostname", lambda: "Lab")
    monkeypatch.setattr("socket.getfqdn", lambda: "lab.invalid")
    origins = ui._allowed("0.0.0.0", 5000)["MLFLOW_SERVER_CORS_ALLOWED_ORIGINS"].split(",")
    names = ["lab", "lab.invalid", "lab.local", "127.0.0.3", "0.0.0.0"]
    assert origins == [f"http://{name}:5000" for name in names]
