"""Whole runs on tables with the traits of real ones."""

import numpy as np
import pandas as pd
import pytest
import torch

import phylon
from phylon_trainers.export.programs import build

QUICK = {"graph": {"phases": 2, "population": 5}, "dense": {"generations": 3, "folds": 2}}


@pytest.fixture(params=QUICK)
def evolve(request, workspace):
    def run(frame, **settings):
        frame.to_csv("table.csv", index=False)
        options = QUICK[request.param] | {"mlflow": False, "workspace": workspace}
        return phylon.evolve("table.csv", target="y", **options | settings)

    return run


def line(count=400, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(0, 50, (2, count)).round(2)
    return pd.DataFrame({"a": a, "b": b, "y": (3 * a - b + rng.normal(0, 1, count)).round(2)})


def predictions(run, rows):
    return np.array([row["prediction"] for row in run.predict(rows)])


def exported(run, rows):
    files = {path.name: path.read_bytes() for path in run.export("out", format="python")}
    exec(files["model_io.py"], reader := {})
    return build(files)(torch.from_numpy(reader["prepare"](rows)))[:, 0].numpy()


@pytest.mark.parametrize("column", ["a", "y"])
@pytest.mark.parametrize("slip", [1e9, -1e9, 1e300])
def test_one_extreme_cell_is_named_and_does_no_harm(evolve, caplog, column, slip):
    frame = line()
    frame.loc[17, column] = slip
    run = evolve(frame)
    assert run.score(line(seed=1))["r2"] > 0.995
    assert run.summary()["test"]["r2"] > 0.95
    assert "row 19" in caplog.text
    assert repr(column) in caplog.text


def test_a_long_tail_is_left_as_it_is_and_never_predicted_below_zero(evolve, caplog):
    frame, new = (line(seed=seed).assign(y=lambda f: np.exp(f.y / 25)) for seed in (0, 1))
    run = evolve(frame)
    assert "far from" not in caplog.text
    lowest = predictions(run, new).min()
    assert exported(run, new).min() == pytest.approx(lowest, abs=1e-4)
    # A dense network may work on a log scale, and then it never reaches the bound.
    assert lowest == 0 if run.summary()["family"] == "graph" else lowest >= 0


def test_a_code_for_a_gap_is_asked_about_in_the_target_and_found_in_an_input(evolve, caplog):
    clean = line()
    clean = clean.mask(np.random.default_rng(0).random(clean.shape) < 0.05)
    with pytest.raises(phylon.InputError, match=r"'y' is -9999.*--set missing=-9999"):
        evolve(clean.fillna(-9999))
    runs = evolve(clean), evolve(clean.fillna(-9999), missing=-9999)
    runs += (evolve(clean.fillna({"a": -9999, "b": 999})),)
    assert runs[0].summary()["test"] == runs[1].summary()["test"] == runs[2].summary()["test"]
    assert "-9999 in 'a'" in caplog.text
    assert exported(runs[2], {"a": -9999, "b": 1}) == pytest.approx(
        predictions(runs[0], {"a": np.nan, "b": 1}), rel=1e-5
    )


def test_a_constant_with_gaps_has_no_weight_in_a_prediction(evolve):
    frame = line().assign(dose=np.where(np.arange(400) % 3, 0.1, np.nan))
    found = predictions(evolve(frame), pd.DataFrame({"a": 40, "b": 20, "dose": [0.1, 0.11, 5]}))
    assert found == pytest.approx(100, abs=1)


def test_inputs_far_outside_the_training_range_are_bounded_and_named(evolve, caplog):
    run = evolve(line())
    new = pd.DataFrame({"a": [60, 1995, 1e300], "b": 10})
    for predict in (predictions, exported):
        caplog.clear()
        found = predict(run, new)
        if run.summary()["family"] == "graph":
            assert found == pytest.approx([170, 290, 290], rel=0.06)
        assert 140 < found[0] < found[1] == pytest.approx(found[2])
        assert (
            "Column 'a' is far outside the range of the training data in rows 1, 2" in caplog.text
        )


def test_the_hour_and_the_weekday_are_learnt_from_a_timestamp(evolve):
    when = pd.Timestamp("2023-01-01") + pd.to_timedelta(np.arange(0, 8700, 11), "h")
    y = 300 * np.cos(when.hour / 24 * 2 * np.pi) - 150 * (when.day_of_week >= 5)
    assert evolve(pd.DataFrame({"when": when, "y": y})).summary()["test"]["r2"] > 0.99


@pytest.mark.parametrize("shops", [300, 1500])
def test_every_one_of_many_categories_counts(evolve, shops):
    frame, rng = line(10 * shops), np.random.default_rng(1)
    shop = rng.integers(0, shops, len(frame))
    frame = frame.assign(shop=[f"s{n}" for n in shop], y=frame.y + rng.normal(0, 50, shops)[shop])
    run = evolve(frame)
    assert run.summary()["test"]["r2"] > 0.98
    new = frame[:20].assign(shop=[*frame.shop[:18], "new", None])
    assert exported(run, new) == pytest.approx(predictions(run, new), rel=1e-4, abs=1e-3)
    assert phylon.resume(run, generations=4).summary()["status"] == "finished"


def test_many_categories_that_mean_nothing_do_no_harm(evolve):
    frame = line(1500)
    frame["shop"] = [f"s{n}" for n in np.random.default_rng(1).integers(0, 500, 1500)]
    assert evolve(frame).summary()["test"]["r2"] > 0.995


def test_among_more_columns_than_rows_the_few_that_matter_are_found(evolve):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 200)).round(2)).add_prefix("g")
    run = evolve(frame.assign(y=3 * frame.g5 - 2 * frame.g70 + rng.normal(0, 0.3, 100)))
    assert run.summary()["test"]["r2"] > 0.95
    assert "no effect found in so few rows" in run.summary()["data_description"]
    assert phylon.resume(run, generations=4).summary()["status"] == "finished"
