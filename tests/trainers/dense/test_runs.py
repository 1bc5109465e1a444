"""Whole runs of the family `dense`, and their ensembles."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes

import phylon
from helpers import query
from phylon.config.checking import family_for
from phylon.config.plan import Plan
from phylon_trainers.dense.model import Trained
from phylon_trainers.dense.runners import FinalRunner

pytestmark = pytest.mark.xdist_group("dense")

QUICK = {"generations": 4, "folds": 2, "final_epochs": 2, "mlflow": False}
ROWS = load_diabetes(as_frame=True).data[:20]


def predictions(run, rows, column="prediction"):
    return np.array([row[column] for row in run.predict(rows)])


@pytest.fixture(scope="module")
def run(new_workspace):
    options = QUICK | {"generations": 6, "spare_weights": 0}
    return phylon.evolve(load_diabetes(as_frame=True).frame, workspace=new_workspace(), **options)


@pytest.mark.parametrize(
    ("given", "family"),
    [
        ({}, "dense"),
        ({"strategy": "aging", "max_params": 5000}, "dense"),
        ({"max_params": 300}, "graph"),
        ({"strategy": "neat"}, "graph"),
        ({"node_growth": 0.1}, "graph"),
        ({"preset": "thesis"}, "graph"),
    ],
)
def test_the_settings_choose_the_family(given, family):
    assert family_for("iris", given) == family


def test_the_model_is_the_weighted_mean_of_its_members(run, command):
    run = phylon.train(run, epochs=1)  # here no member has weights from two trainings
    members = run.table("model_members")
    assert len(members) > 1
    assert members.weight.sum() == pytest.approx(1)
    assert run.summary()["model_members"] == members[["individual", "weight"]].to_dict("records")
    parts = (
        row.weight * run._model_of(row.individual).outputs(ROWS) for row in members.itertuples()
    )
    assert sum(parts)[:, 0] == pytest.approx(predictions(run, ROWS))
    assert "an ensemble with" in command("show", run.name, "--workspace", run.workspace).stdout


def test_the_earliest_stay_in_the_pool_when_the_best_have_filled_it(workspace, monkeypatch):
    offered, choose = [], FinalRunner._choose
    monkeypatch.setattr("phylon_trainers.dense.family.POOL", 2)
    monkeypatch.setattr(
        FinalRunner, "_choose", lambda *call: offered.extend(call[2][1:]) or choose(*call)
    )
    options = QUICK | {"generations": 8, "spare_weights": 0, "drop_margin": None}
    run = phylon.evolve(load_diabetes(as_frame=True).frame, workspace=workspace, **options)
    scored = run.table("population").groupby("individual").fitness.max()
    best = list(scored.nlargest(2).index)
    assert 0 not in best
    hashes = dict(query(workspace, "SELECT individual, genome FROM individuals"))
    found = [Trained.from_bytes(each.read()).genome.hash for each in offered]
    assert found == [hashes[each] for each in (*best, 0)]


def test_the_ensemble_beats_the_champion_and_comes_from_the_whole_run(run):
    summary = run.summary()
    assert -summary["valid"]["loss"] > summary["champion"]["fitness"]
    scored = run.table("population").dropna(subset="fitness")
    assert scored[scored.generation == 5].individual.nunique() < scored.individual.nunique()
    phylon.Workspace(run.workspace).gc()
    for individual in scored.individual.unique():
        assert run.export("own.py", individual=int(individual), force=True)


def test_training_again_takes_every_member(run):
    again = phylon.train(run, epochs=1)
    assert set(again.table("lineage").parent) == set(run.table("model_members").individual)


def test_on_new_rows_its_networks_start_again_and_learn(run, caplog):
    frame = load_diabetes(as_frame=True).frame
    again = phylon.train(run, data=frame.assign(target=400 - frame.target), epochs=1)
    assert "start from new weights" in caplog.text
    assert again.summary()["valid"]["r2"] > 0.4


def test_a_lost_ensemble_is_made_again(workspace):
    run = phylon.evolve("iris", workspace=workspace, **QUICK)
    [model] = (workspace / "artifacts").iterdir()
    content = model.read_bytes()
    model.unlink()
    phylon.resume(run)
    assert model.read_bytes() == content


@pytest.mark.parametrize("cap", [{"ensemble": 1}, {"max_params": 2000}, {"max_madds": 9000}])
def test_caps_bind_the_whole_model(workspace, cap):
    run = phylon.evolve(load_breast_cancer(return_X_y=True), workspace=workspace, **QUICK | cap)
    members, summary = run._model().members, run.summary()
    assert summary["model_params"] == sum(each.networks.size for each in members)
    assert summary["model_params"] <= cap.get("max_params", np.inf)
    assert sum(len(each.networks) for each in members) <= cap.get("ensemble", 10)
    shapes = [s for each in members for n, s in each.layout.shapes.items() if "weight" in n]
    assert sum(rows * columns for rows, columns in shapes) <= cap.get("max_madds", np.inf)
    assert summary["test"]["accuracy"] > 0.9


def test_evolution_finds_that_numbers_are_codes(workspace):
    rng = np.random.default_rng(0)
    code, effects = rng.integers(0, 400, 3000), rng.normal(size=400)
    frame = pd.DataFrame({"code": code, "x": rng.normal(size=3000), "target": effects[code]})
    summary = phylon.evolve(frame, workspace=workspace, **QUICK | {"generations": 2}).summary()
    assert summary["champion"]["spec"]["columns"][0] == "category"
    assert summary["test"]["r2"] > 0.9


def test_probabilities_are_calibrated(workspace):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((3000, 2)), columns=["a", "b"])
    frame["target"] = rng.random(3000) < np.where(frame.a > 0.5, 0.3, 0.005)
    run = phylon.evolve(frame, workspace=workspace, **QUICK | {"generations": 1})
    found = predictions(run, frame, "probability_True")
    for side in (frame.a > 0.55, frame.a < 0.45):
        assert found[side].mean() == pytest.approx(frame.target[side].mean(), rel=0.08, abs=0.006)


def test_a_search_that_fits_only_chance_gives_cautious_probabilities(workspace):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2080, 6))).add_prefix("x")
    known = frame[:80].assign(target=np.arange(80) % 2)
    run = phylon.evolve(known, workspace=workspace, test_fraction=0, generations=8, mlflow=False)
    found = predictions(run, frame[80:], "probability_1")
    assert -np.log(found * (1 - found)).mean() / 2 < np.log(2) + 0.03


def shops(count, rows):
    rng = np.random.default_rng(0)
    shop, effects = rng.integers(0, count, rows), rng.normal(size=count)
    frame = pd.DataFrame({"shop": [f"s{n}" for n in shop], "x": rng.normal(size=rows)})
    return frame.assign(target=3 * effects[shop] + 0.3 * frame.x)


def test_a_category_that_occurs_once_is_learned(workspace):
    frame = shops(500, 1500)
    run = phylon.evolve(frame, workspace=workspace, test_fraction=0, generations=1, mlflow=False)
    once = frame.drop_duplicates("shop", keep=False)
    assert np.corrcoef(predictions(run, once.assign(x=0.0)), once.target)[0, 1] > 0.9


def test_a_column_that_a_cap_has_no_room_for_is_named(caplog):
    shops(2300, 9000).to_csv("shops.csv", index=False)
    first = Plan.make("dense", "shops.csv", {"max_params": 2000}).family.space.first
    assert "no room for 'shop'" in caplog.text
    assert (first.columns, len(first.layers)) == (("unused", "embedded"), 2)


@pytest.mark.parametrize("folds", [None, 3])
def test_with_a_split_in_time_the_model_knows_what_is_recent(workspace, folds):
    rng, day = np.random.default_rng(0), np.arange(1000)
    shop = np.where((day > 600) & (day % 2 == 0), "new", rng.choice(["x", "y"], 1000))
    frame = pd.DataFrame({"day": day, "shop": shop, "a": rng.normal(size=1000)})
    frame["target"] = frame.a + 10 * (shop == "new")
    options = QUICK | {"generations": 1, "folds": folds, "time_by": "day"}
    summary = phylon.evolve(frame, workspace=workspace, **options).summary()
    assert summary["test"]["r2"] > 0.98
    assert ("validation" in summary["data_description"]) == (folds is None)


@pytest.mark.parametrize("by", [{"group_by": "g"}, {"time_by": "g"}, {"time_by": "g", "folds": 2}])
def test_training_rows_of_one_group_or_time_are_not_their_own_validation(workspace, by):
    frame = weighted(100).assign(g=np.arange(100) // 80)
    with pytest.raises(phylon.InputError, match="too few values of 'g'"):
        phylon.evolve(frame, target="y", workspace=workspace, **by)


def test_a_compressed_file_gives_the_run_its_name(workspace):
    weighted(60).to_csv("sales.csv.gz", index=False)
    options = QUICK | {"generations": 1, "target": "y"}
    assert phylon.evolve("sales.csv.gz", workspace=workspace, **options).name == "sales-1"


def weighted(count=600):
    """Every other row has the opposite target, and a ninth of the weight."""
    x, is_light = np.random.default_rng(0).uniform(-1, 1, count), np.arange(count) % 2 == 0
    return pd.DataFrame({"x": x, "w": np.where(is_light, 0.1, 0.9), "y": np.where(is_light, -x, x)})


def test_rows_count_by_their_weights(workspace):
    frame, new = weighted(), pd.DataFrame({"x": [-0.5, 0.5]})
    run = phylon.evolve(frame, target="y", sample_weight="W", workspace=workspace, **QUICK)
    assert predictions(run, new) == pytest.approx([-0.4, 0.4], abs=0.1)
    summary = run.summary()
    assert summary["test"]["weighted_loss"] < summary["test"]["loss"] / 2
    estimator = phylon.PhylonRegressor(generations=1, random_state=0)
    estimator.fit(frame[["x"]], frame.y, sample_weight=frame.w)
    assert estimator.predict(new) == pytest.approx([-0.4, 0.4], abs=0.1)
    estimator.fit(frame[["x"]].to_numpy(), frame.y, sample_weight=frame.w)
    assert estimator.predict(new.to_numpy()) == pytest.approx([-0.4, 0.4], abs=0.1)
    assert "left out: w (weights the rows)" in summary["data_description"]


@pytest.mark.parametrize(
    ("cell", "given", "message"),
    [
        (-1, {}, "row 9: expected a weight of 0 or more in 'w'"),
        (None, {}, "row 9: expected a weight of 0 or more in 'w'"),
        ("heavy", {}, "row 9"),
        (1, {"sample_weight": "y"}, "'y' is the target"),
        (1, {"valid": "bare.csv"}, "Expected the sample_weight column 'w'"),
        (1, {"valid_fraction": 0.2, "folds": 3}, "this run has validation data"),
    ],
)
def test_bad_weights_and_folds_are_refused(workspace, cell, given, message):
    frame = weighted(100).astype({"w": object})
    frame.loc[7, "w"] = cell
    frame[:80].to_csv("table.csv", index=False)
    frame[80:][["x", "y"]].to_csv("bare.csv", index=False)
    with pytest.raises(phylon.InputError, match=message):
        phylon.evolve(
            "table.csv", workspace=workspace, target="y", **{"sample_weight": "w"} | given
        )


def test_several_yes_or_no_targets_are_labels(workspace):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
    frame = frame.assign(red=np.where(frame.a > 0, "Yes", "No"), big=(frame.b > 1).astype(int))
    run = phylon.evolve(frame, target="red,big", workspace=workspace, **QUICK | {"generations": 1})
    assert "multi-label classification of red, big" in run.summary()["data_description"]
    [row] = run.predict(pd.DataFrame({"a": [1.0], "b": [-1.0]}))
    assert (row["prediction_red"], row["prediction_big"]) == ("Yes", 0)
    assert row["probability_red"] > 0.9 > 0.1 > row["probability_big"]
    rows, score = pd.DataFrame(run.predict(frame)), run.score(frame)
    assert score["accuracy_0"] == (rows.prediction_red == frame.red).mean() > 0.95
    assert run.report().exists()


@pytest.mark.parametrize(
    "strategy", ["sdag", "aging", "nsga2", "nasbot", "pnas", "reinforce", "autocnn", "random"]
)
def test_other_strategies_give_ensembles_too(workspace, strategy):
    options = QUICK | {"strategy": strategy, "population": 4, "generations": 2}
    summary = phylon.evolve("diabetes", workspace=workspace, **options).summary()
    assert (summary["family"], summary["test"]["r2"] > 0.3) == ("dense", True)
    assert -summary["valid"]["loss"] >= summary["champion"]["fitness"] - 1e-3
    assert query(workspace, "SELECT count(*) FROM evaluations WHERE status != 'ok'") == [(0,)]


@pytest.mark.parametrize(("control", "operator"), [("seeds", "copy"), ("random", "random")])
def test_the_controls_evolve_nothing(workspace, control, operator):
    run = phylon.evolve("iris", workspace=workspace, control=control, **QUICK | {"generations": 2})
    assert run.table("individuals").operator.tolist() == ["starter", operator, operator]
    assert run.table("population").fitness.nunique() == 3
