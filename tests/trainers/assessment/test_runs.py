"""What a run says of its model, and what a threshold or class weights do to that model."""

import base64
import io
import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import expit
from sklearn import linear_model, metrics

import phylon
from helpers import TINY, query, stripes

QUICK = {"mlflow": False, "generations": 1, "final_epochs": 3}
FAMILIES = {"dense": {"ensemble": 1}, "graph": {"family": "graph"}}


def customers(count, seed=0):
    """A quarter of them leave, by `a` more than by `b`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 3)).round(3), columns=["a", "b", "noise"])
    leaves = rng.random(count) < expit(1.5 * table.a + table.b - 1.6)
    return table.assign(churn=np.where(leaves, "+ve", "-ve"))


@pytest.fixture
def evolve(workspace):
    def run(data, family="graph", **given):
        return phylon.evolve(data, workspace=workspace, **QUICK | FAMILIES[family] | given)

    return run


@pytest.mark.parametrize("family", FAMILIES)
def test_a_threshold_holds_in_every_use_of_the_model(evolve, family):
    new = customers(1000, seed=1)
    run = evolve(
        customers(1000),
        family,
        valid=customers(1000, 2),
        test=new,
        target="churn",
        decision_threshold="recall:0.8",
    )
    summary, rows = run.summary(), pd.DataFrame(run.predict(new))
    assert 0.8 <= summary["valid"]["recall"] < 0.82
    assert (summary["positive_class"], summary["threshold"] < 0.35) == ("+ve", True)
    assert (rows.prediction == "+ve").equals(rows["probability_+ve"] >= summary["threshold"])
    recall = metrics.recall_score(new.churn, rows.prediction, pos_label="+ve")
    assert summary["test"]["recall"] == pytest.approx(recall) == pytest.approx(0.8, abs=0.1)
    assert run.score(new) == pytest.approx(summary["test"], abs=1e-5)

    answers = run.table("answers").astype({"input": int}).set_index("input").loc[rows.input]
    assert answers.actual.tolist() == new.churn.tolist()
    assert answers.prediction.tolist() == rows.prediction.tolist()
    chances = np.where(new.churn == "+ve", rows["probability_+ve"], rows["probability_-ve"])
    np.testing.assert_allclose(answers.error, 1 - chances, atol=1e-5)
    assert run.table("importances").input.tolist() == ["a", "b", "noise"]
    assert exported(run, new).prediction.equals(rows.prediction)


def exported(run, inputs):
    run.export("out", force=True)
    network, reader = runpy.run_path("out/model.py")["load"](), runpy.run_path("out/model_io.py")
    return pd.DataFrame(reader["answers"](network(torch.from_numpy(reader["prepare"](inputs)))))


@pytest.mark.parametrize("family", FAMILIES)
def test_class_weights_move_the_predictions_and_not_the_probabilities(evolve, family):
    new = customers(2000, seed=1)
    run = evolve(customers(3000), family, target="churn", class_weight="balanced")
    rows, rate = pd.DataFrame(run.predict(new)).drop(columns="input"), (new.churn == "+ve").mean()
    assert rows["probability_+ve"].mean() == pytest.approx(rate, abs=0.03)
    assert (rows.prediction == "+ve").mean() > rate + 0.08
    pd.testing.assert_frame_equal(exported(run, new), rows, atol=1e-5)


def test_the_classifier_predicts_by_its_threshold():
    table, own = customers(400), {"family": "graph", "decision_threshold": 0.1}
    x, y = table[["a", "b"]], table.churn
    model = phylon.PhylonClassifier(generations=1, settings=own).fit(x, y)
    assert ((model.predict(x) == "+ve") == (model.predict_proba(x)[:, 0] >= 0.1)).all()


@pytest.mark.parametrize(
    ("data", "given", "message"),
    [
        ("iris", {"decision_threshold": 0.3}, "two classes, and this has 3"),
        ("diabetes", {"positive_class": "a"}, "two classes, and this has no classes"),
        ("iris", {"fitness": "positive_f1"}, "Unknown fitness"),
        ("iris", {"decision_threshold": "recall:80"}, "`recall:0.8`"),
    ],
)
def test_bad_settings(evolve, data, given, message):
    with pytest.raises(phylon.InputError, match=message):
        evolve(data, **given)


def test_the_baselines_are_those_of_the_same_split(evolve):
    train, new = customers(1500), customers(500, seed=1)
    run = evolve(train, valid=customers(200, 2), test=new, target="churn", positive_class="-VE")
    found, inputs = run.summary()["baselines"], ["a", "b", "noise"]
    linear = linear_model.LogisticRegression().fit(train[inputs], train.churn)
    expected = metrics.log_loss(new.churn, linear.predict_proba(new[inputs]))
    assert found["linear"]["loss"] == pytest.approx(expected, rel=1e-3)
    assert (
        found["trivial"]["accuracy"] == found["trivial"]["precision"] == (new.churn == "-ve").mean()
    )
    [warning] = run.summary()["warnings"]  # the truth is linear
    assert "better than a logistic regression" in warning


def test_a_model_of_noise_is_called_that_once_wherever_it_is_shown(command, workspace):
    table = customers(600).assign(churn=np.where(np.arange(600) % 17 == 0, "+ve", "-ve"))
    table.to_csv("noise.csv", index=False)
    options = ["--target", "churn", "--family", "graph", "--generations", 1, "--name", "run"]
    done = command("evolve", "noise.csv", *options, "--workspace", workspace)
    warnings = phylon.Workspace(workspace).run("run").summary()["warnings"]
    causes = ["always predicting the most common class", "fewer than 10", "never predicted"]
    assert [cause in text for cause, text in zip(causes, warnings, strict=True)] == [True] * 3
    shown = command("show", "run", "--workspace", workspace).stdout
    assert [(done.output.count(each), shown.count(each)) for each in warnings] == [(1, 1)] * 3
    sql = "SELECT value FROM tags WHERE key = 'mlflow.note.content'"
    [(description,)] = query(workspace, sql, tool="mlflow")
    [report] = workspace.glob("mlflow/*/artifacts/report.html")
    assert all(cause in description and cause in report.read_text() for cause in causes)


def test_a_leak_is_named_and_tiny_units_keep_their_digits(either, command):
    table = customers(700).drop(columns="churn")
    table["dose"] = 1e-9 * (table.noise + 0.1 * np.sin(3 * table.a))
    options = QUICK | {"family": "graph", "workspace": either}
    run = phylon.evolve(table, target="dose", name="run", **options)
    summary, shown = run.summary(), command("show", "run", "--workspace", either).stdout
    assert any("everything to the column 'noise'" in each for each in summary["warnings"])
    for value in (summary["test"]["rmse"], *summary["intervals"]["rmse"]):
        assert 0 < value < 1e-9
        assert f"{value:.3e}" in shown
    assert "in the units of 'dose'" in shown
    answers = run.table("answers")
    assert (answers.actual - answers.prediction).abs().mean() == pytest.approx(
        summary["test"]["mae"], abs=0
    )
    [(mean,)] = query(either, "SELECT avg(error) FROM answers")
    assert mean == pytest.approx(summary["test"]["mae"], abs=0, rel=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_without_a_test_split_the_answers_are_those_of_the_validation(evolve, family):
    table = customers(200)
    table.to_csv("table.csv", index=False)
    run = evolve("table.csv", family, target="churn", test_fraction=0)
    answers = run.table("answers")
    assert (set(answers.split), run.summary()["intervals"]) == ({"valid"}, {})
    assert answers.actual.tolist() == table.churn[answers.input.astype(int) - 2].tolist()


def test_training_on_new_data_shows_both_models_on_the_same_unseen_rows(evolve, command):
    first = evolve(customers(400), target="churn", decision_threshold=0.3)
    new = customers(300, seed=2).assign(a=lambda own: -own.a)
    drifted = customers(1500, seed=1).assign(a=lambda own: -own.a)
    second = phylon.train(first, data=drifted, test=new, epochs=20)
    summary = second.summary()
    assert summary["baselines"]["parent"] == pytest.approx(first.score(new))
    assert summary["test"]["auc"] > summary["baselines"]["parent"]["auc"] + 0.2
    assert "earlier model" in command("show", second.name, "--workspace", first.workspace).stdout
    assert "parent" not in phylon.train(first).summary()["baselines"]


def test_the_positive_class_stays_when_it_becomes_the_common_one(evolve):
    names = {"+ve": "sick", "-ve": "well"}
    first = evolve(customers(300).replace(names), target="churn", decision_threshold="recall:0.9")
    swapped = customers(300, seed=1).replace({"+ve": "well", "-ve": "sick"})
    assert phylon.train(first, data=swapped).summary()["positive_class"] == "sick"


def test_each_target_is_judged_by_itself_whatever_its_units(evolve):
    table = customers(800).drop(columns="churn")
    table = table.assign(noise=1e6 * table.noise, rate=table.a.abs() + table.b)
    warning, *_ = evolve(table, target="rate,noise").summary()["warnings"]
    assert warning.startswith("For 'noise', the model is not shown to be better than always")


def test_a_model_of_weighted_rows_is_compared_on_weighted_rows(evolve):
    table = customers(4000).assign(weight=lambda own: np.where(own.churn == "+ve", 10, 1))
    summary = evolve(table, "dense", target="churn", sample_weight="weight", folds=2).summary()
    assert summary["test"]["loss"] > metrics.log_loss(table.churn, [0.75] * 4000)
    assert not [each for each in summary["warnings"] if "always predicting" in each]


def test_the_groups_of_a_test_file_count(evolve):
    train, test = (customers(n, n).assign(shop=np.arange(n) // 40) for n in (800, 200))
    summary = evolve(train, test=test, target="churn", group_by="shop").summary()
    assert any("only 5 groups" in each for each in summary["warnings"])


def test_copies_of_test_rows_do_not_narrow_an_interval(evolve):
    def width(test):
        summary = evolve(customers(500), test=test, target="churn").summary()
        return np.ptp(summary["intervals"]["loss"])

    test = customers(200, seed=1)
    assert width(pd.concat([test] * 9, ignore_index=True)) == pytest.approx(width(test), rel=0.3)


def test_a_threshold_that_rests_on_few_examples_is_named(evolve):
    summary = evolve(customers(300), target="churn", decision_threshold="precision:1").summary()
    assert any("threshold for precision:1 finds only" in each for each in summary["warnings"])


def test_a_fault_in_the_assessment_leaves_the_model(evolve, monkeypatch, caplog):
    monkeypatch.setattr("phylon_trainers.assessment.baselines.linear", None)
    run = evolve("iris")
    assert "could not be assessed" in run.summary()["warnings"][0]
    assert (len(run.predict("iris")), run.report().exists()) == (150, True)
    caplog.clear()


def test_labels_come_back_safe_for_a_spreadsheet_or_as_they_are(evolve, command):
    run = evolve(customers(100), target="churn")
    customers(20).to_csv("new.csv", index=False)
    predict = ["predict", run.name, "new.csv", "--workspace", run.workspace]
    safe, raw = command(*predict), command(*predict, "--raw")
    assert set(pd.read_csv(io.StringIO(safe.stdout)).prediction) == {"'+ve", "'-ve"}
    assert set(pd.read_csv(io.StringIO(raw.stdout)).prediction) == {"+ve", "-ve"}
    assert ("add --raw" in safe.stderr, raw.stderr) == (True, "")


def test_the_worst_mistakes_among_images_are_the_wrong_labels(tmp_path, monkeypatch):
    monkeypatch.setattr("phylon_trainers.cnn.runners.CnnRunner.in_process", True)
    (images, labels), (new, truth) = stripes(200, classes=2), stripes(40, classes=2, seed=1)
    truth[[4, 17]] ^= 1
    options = TINY | QUICK | {"population": 2, "final_epochs": 12, "final_threads": 1}
    options |= {"workspace": tmp_path, "class_weight": "1:3", "decision_threshold": 0.5}
    run = phylon.evolve((images, labels), test=(new, truth), **options)
    assert set(run.table("answers").input[:2]) == {"4", "17"}
    assert run.summary()["baselines"]["linear"]["accuracy"] == 38 / 40
    rows = pd.DataFrame(run.predict(new)).drop(columns="input")
    pd.testing.assert_frame_equal(exported(run, new), rows, atol=1e-5)

    [(charts,)] = query(tmp_path, "SELECT answers FROM core_finals")
    charts, page = json.loads(charts), run.report().read_text()
    assert len(charts["pictures"]) == 2
    for mistake, picture in zip(charts["mistakes"], charts["pictures"], strict=True):
        shown = np.array(Image.open(io.BytesIO(base64.b64decode(picture))).convert("L"), float)
        own = np.array(Image.fromarray(new[int(mistake["input"])]).convert("L"))
        assert (np.abs(shown - own).mean() < 5, picture in page) == (True, True)

    more = {"data": stripes(60, classes=2, seed=2), "test": (new, truth), "epochs": 1}
    private = phylon.train(run, report_pictures=False, **more)
    assert private.summary()["baselines"]["parent"]["accuracy"] == 38 / 40
    assert "data:image/jpeg" not in Path(private.report()).read_text()
