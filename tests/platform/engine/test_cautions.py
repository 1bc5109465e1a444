"""Patience under strategies with phases, and what is said of a search or model that falls short."""

import numpy as np
import pandas as pd
import pytest

import phylon
from helpers import TINY, history, stripes

UNJUDGED = "before any child was judged"


@pytest.fixture
def evolve(workspace):
    def run(data, **given):
        family = {"family": "graph"} if str(data) in ("iris", "diabetes", "sine-cosine") else {}
        return phylon.evolve(data, workspace=workspace, mlflow=False, **family | given)

    return run


@pytest.mark.parametrize(
    "method",
    [
        {"strategy": "greedy", "population": 3},
        {"strategy": "cascade", "population": 2},
        {"strategy": "forward-thinking", "population": 2, "evolve_layers": True, "width": 8},
        {"strategy": "node-splitting"},
    ],
    ids=lambda method: method["strategy"],
)
def test_patience_counts_the_generations_that_can_give_a_champion(evolve, method):
    run = evolve("diabetes", patience=2, final_epochs=0, **method)
    summary = run.summary()
    later = run.table("generations").query(f"generation > {summary['champion']['born']}")
    assert (summary["stop_reason"], (later.phase == "learning").sum()) == ("patience", 2)
    assert later.phase.iloc[-1] == "learning"


def test_patience_lets_greedy_leave_the_perceptron_and_counts_alike_after_a_resume(
    evolve, workspace, caplog
):
    options = {"patience": 3, "population": 3, "final_epochs": 0}
    whole = evolve("sine-cosine", name="whole", **options).summary()
    assert whole["champion"]["born"] > 0
    parts = evolve("sine-cosine", name="parts", generations=whole["generations"] - 2, **options)
    phylon.resume(parts, generations=1000)
    assert history(workspace, "parts") == history(workspace, "whole")
    assert UNJUDGED not in caplog.text


@pytest.mark.parametrize(
    ("data", "limit", "value"),
    [
        ("iris", "generations", 4),
        ("iris", "evaluations", 30),
        ("iris", "compute", 1e-9),
        ("iris", "time", 1e-9),
        ("toy", "generations", 1),
    ],
)
def test_a_limit_that_comes_before_any_child_is_judged_is_named(evolve, caplog, data, limit, value):
    evolve(data, final_epochs=0, **{limit: value})
    assert f"The limit on {limit} ended the search {UNJUDGED}" in caplog.text


def test_nothing_is_said_once_a_child_was_judged_or_where_there_is_no_search(evolve, caplog):
    phylon.train(evolve("iris", generations=5, population=3))
    evolve("toy", generations=2)
    evolve("iris", phases=0)
    assert UNJUDGED not in caplog.text


def test_a_class_of_a_table_that_is_never_predicted_is_named_with_a_cure(evolve, caplog):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["a", "b"])
    table["verdict"] = np.where(rng.random(1500) < 0.06 * (table.a > 0), "fraud", "ok")
    options = {"target": "verdict", "phases": 0}
    run = evolve(table, **options)
    assert {row["prediction"] for row in run.predict(table)} == {"ok"}
    assert "The class 'fraud' is never predicted" in caplog.text
    assert "decision_threshold=balanced_accuracy" in caplog.text

    caplog.clear()
    phylon.train(run)  # whose result is in the cache
    assert "'fraud' is never predicted" in caplog.text

    caplog.clear()
    evolve(table, class_weight="balanced", **options)
    evolve(table, decision_threshold="balanced_accuracy", **options)
    assert "never predicted" not in caplog.text


def test_a_class_of_images_that_is_never_predicted_is_named(evolve, caplog, monkeypatch):
    monkeypatch.setattr("phylon_trainers.cnn.runners.CnnRunner.in_process", True)
    images, labels = stripes(300, classes=2)
    labels[::29] = 2  # they look like the others
    np.savez("data.npz", images=images, labels=labels, classes=["cat", "dog", "lynx"])
    evolve("data.npz", population=2, generations=1, final_epochs=6, final_threads=1, **TINY)
    assert "The class 'lynx' is never predicted" in caplog.text
