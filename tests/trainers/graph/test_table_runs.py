"""Whole runs on tables, and their models at work."""

import csv
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

import phylon
from graphs import grown
from helpers import mlflow_uri
from phylon.config.plan import Plan
from phylon.interfaces.jobs import Job, Task

QUICK = {"phases": 3, "population": 5, "mlflow": False}


def houses(count, seed=0):
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(30, 200, count).round(1), rng.choice(["Ely", "Rye", "Wem"], count)
    price = 1000 * area + np.where(town == "Rye", 80_000, 0)
    band = np.select([price < 110_000, price < 180_000], ["Low", "Mid"], "=High")
    return pd.DataFrame(
        {"id": range(count), "area": area, "town": town, "price": price, "band": band}
    )


def test_predictions_come_in_the_users_units_for_an_untidy_file(command, workspace):
    houses(300).to_csv("houses.csv", index=False)
    result = command(
        *("evolve", "houses.csv", "--target", "PRICE", "--drop", "band", "--workspace", workspace),
        *("--set", "phases=3", "--set", "mlflow=false"),
    )
    assert "left out: band (dropped), id (ids)" in result.stderr
    Path("new.csv").write_text("Town;note;AREA\n rye ;x;100,5\nEly;;50\nBath;y;50\nEly;z;\n")
    result = command("predict", "houses-1", "new.csv", "--workspace", workspace)
    found = [float(row["prediction"]) for row in csv.DictReader(result.stdout.splitlines())]
    assert found[:2] == pytest.approx([180_500, 50_000], rel=0.03)
    assert (len(found), "'bath'" in result.stderr) == (4, True)
    assert found[3] == pytest.approx(115_000, rel=0.1)  # a gap stands for the mean area
    test = phylon.Workspace(workspace).run("houses-1").summary()["test"]
    assert test["r2"] > 0.99
    assert 0 < test["mae"] <= test["rmse"] < 3000


@pytest.mark.parametrize("target", ["band", "dear", "price,area"])
def test_predict_score_and_the_mlflow_model_agree(workspace, monkeypatch, target):
    def table(seed):
        frame = houses(200, seed)
        return frame.assign(dear=frame.price > 150_000)

    run = phylon.evolve(table(0), target=target, workspace=workspace, **QUICK | {"mlflow": True})
    new = table(1)
    rows = pd.DataFrame(run.predict(new.drop(columns=target.split(","))))
    if target == "price,area":
        answers = rows[["prediction_price", "prediction_area"]]
        errors = np.abs(answers.to_numpy() - new[["price", "area"]].to_numpy()).mean(0)
        assert [run.score(new)[f"mae_{n}"] for n in (0, 1)] == pytest.approx(errors, rel=1e-2)
    else:
        answers = rows.filter(like="probability_")
        assert run.score(new)["accuracy"] == (rows.prediction == new[target]).mean() > 0.9

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_uri(workspace))
    exported = mlflow.pyfunc.load_model(f"runs:/{run.summary()['mlflow_run_id']}/model")
    np.testing.assert_allclose(
        exported.predict(new)[answers.columns], answers, rtol=1e-4, atol=1e-5
    )


def test_arrays_resume_from_the_workspaces_copy(workspace):
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = np.where(x[:, 0] * x[:, 1] > 0, 4, 2)
    run = phylon.evolve((x, y), family="graph", generations=2, workspace=workspace, mlflow=False)
    assert phylon.resume(run, generations=30).summary()["test"]["accuracy"] > 0.85
    assert [row["prediction"] for row in run.predict(np.array([[1.0, 1.0], [1.0, -1.0]]))] == [4, 2]


def test_a_file_without_a_header_predicts_with_or_without_its_target(workspace):
    frame = houses(200)[["band", "area", "town"]]
    frame.to_csv("train.data", header=False, index=False)
    run = phylon.evolve("train.data", target=0, workspace=workspace, **QUICK)
    Path("one.data").write_text("40,Ely\n")
    assert [row["prediction"] for row in run.predict("one.data")] == ["Low"]
    assert len(run.predict("train.data")) == 200
    Path("short.data").write_text("40\n")
    with pytest.raises(phylon.InputError, match="expected 3 columns"):
        run.predict("short.data")


def test_the_final_training_continues_exactly_from_a_snapshot():
    final = Plan.make("graph", "iris", {}).family.final
    wiring = grown(0, inputs=4, outputs=3)
    task, snapshots = Task("0", Job(wiring.genome(), 0, {"epochs": 5.5}, wiring.artifact())), []

    def outcome(task):
        [found] = final.run([task], lambda key, fraction, snapshot: snapshots.append(snapshot()))
        return replace(found, seconds=0)

    unbroken = outcome(task)
    assert outcome(replace(task, snapshot=snapshots[3])) == unbroken
    assert len(snapshots) == 6 + 2


def test_a_large_tables_final_training_runs_in_a_worker(workspace, monkeypatch):
    here = phylon.evolve("wine", workspace=workspace, **QUICK).summary()["test"]
    next((workspace / "artifacts").iterdir()).unlink()
    monkeypatch.setattr("phylon_trainers.graph.family.WORKER_ROWS", 0)
    assert not Plan.make("graph", "wine", {}).family.final.in_process
    assert phylon.evolve("wine", workspace=workspace, **QUICK).summary()["test"] == here


@pytest.mark.parametrize(
    ("data", "given", "decay"),
    [("iris", {}, 75 / 102), ("diabetes", {}, 0.1), ("iris", {"weight_decay": 0}, 0)],
)
def test_few_rows_of_classes_get_a_stronger_weight_decay(data, given, decay):
    assert Plan.make("graph", data, given).values()["weight_decay"] == pytest.approx(
        decay, abs=0.01
    )


@pytest.mark.parametrize(("given", "share"), [({}, 0.1), ({"final_share": 0.5}, 0.5)])
def test_greedy_keeps_little_of_its_time_for_the_final_training(given, share):
    assert Plan.make("graph", "iris", given).settings.final_share == share
