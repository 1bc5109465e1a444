"""Chosen metrics, class weights, size caps and callbacks."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.datasets import load_diabetes, make_classification

import phylon
from helpers import stripes
from phylon.config.plan import Plan
from phylon.genomes.blocks.genome import Block, BlockDag
from phylon.interfaces.artifact import Artifact
from phylon.interfaces.jobs import Job, Task
from sweep_files import toy_sweep

QUICK = {"population": 3, "generations": 5, "mlflow": False, "final_epochs": 2}
X, Y = make_classification(900, 4, weights=[0.9], class_sep=0.5, flip_y=0, random_state=0)
RARE = {"data": (X[:600], Y[:600]), "valid": (X[600:], Y[600:])}


def answers(run):
    rows = run.predict(X[600:])
    return Y[600:], [r["prediction"] for r in rows], np.array([r["probability_1"] for r in rows])


@pytest.mark.parametrize(
    ("fitness", "expected"),
    [
        ("balanced_accuracy", lambda y, chosen, p: metrics.balanced_accuracy_score(y, chosen)),
        ("f1", lambda y, chosen, p: metrics.f1_score(y, chosen, average="macro")),
        ("auc", lambda y, chosen, p: metrics.roc_auc_score(y, p)),
        ("recall", lambda y, chosen, p: metrics.recall_score(y, chosen)),
    ],
)
def test_a_chosen_metric_is_the_fitness(workspace, fitness, expected):
    run = phylon.evolve(fitness=fitness, workspace=workspace, **RARE, **QUICK)
    assert run.summary()["valid"][fitness] == pytest.approx(expected(*answers(run)), abs=1e-4)
    jobs = run.table("evaluations")
    assert jobs.fitness.tolist() == [each[fitness] for each in jobs.metrics]


def test_an_error_is_negated_and_ranks_a_sweep(workspace):
    file = {"name": "s", "data": "diabetes", "settings": QUICK | {"fitness": "mae"}}
    summary = phylon.sweep(file, workspace=workspace).summary()
    assert (summary["metric"], summary["direction"]) == ("mae", "minimize")
    jobs = phylon.Workspace(workspace).run(summary["best"]["run"]).table("evaluations")
    assert jobs.fitness.tolist() == [-each["mae"] for each in jobs.metrics]


def test_class_weights_find_the_rare_class_of_a_table(workspace):
    recalls = []
    for weight in (None, "balanced", "1:30"):
        run = phylon.evolve(class_weight=weight, workspace=workspace, **RARE, **QUICK)
        y, chosen, p = answers(run)
        recalls.append(metrics.recall_score(y, chosen))
    assert recalls[0] + 0.2 < recalls[1] < recalls[2]
    odds = p / (1 - p) * (1 / run.summary()["threshold"] - 1)  # as the network gives them
    expected = metrics.log_loss(y, odds / (1 + odds), sample_weight=np.where(y, 30, 1))
    assert run.summary()["valid"]["weighted_loss"] == pytest.approx(expected, rel=1e-3)


def test_class_weights_and_a_metric_for_images():
    images, labels = stripes(90)
    np.savez("data.npz", images=images, labels=labels, classes=["a", "b", "c"])
    task = Task("0", Job(BlockDag((Block("conv", (-1,), 3, 8),)), 0, {"epochs": 20}))

    def outcome(**settings):
        family = Plan.make("cnn", "data.npz", {"device": "cpu"} | settings).family
        [trained] = family.final.run([task], lambda *_: None)
        [tested] = family.test.run(
            [Task("1", Job(None, 0, {}, Artifact.of(trained.artifact)))], None
        )
        return replace(trained, answers=tested.answers)

    plain = outcome(fitness="f1")
    assert plain.fitness == plain.metrics["f1"] == 1
    assert plain.answers.counts().hits.tolist() == [6, 6, 6]

    # Where the pixels tell nothing, the best answer is the class that counts most.
    np.savez("data.npz", images=stripes(90, classes=1)[0], labels=labels, classes=["a", "b", "c"])
    weighted = outcome(class_weight={"B": 30})
    assert set(weighted.answers.chosen) == {1}
    assert weighted.answers.outputs.mean(0) == pytest.approx([1 / 3] * 3, abs=0.1)
    assert -weighted.fitness == weighted.metrics["weighted_loss"] < weighted.metrics["loss"] / 2


@pytest.mark.parametrize(
    ("data", "weight", "message"),
    [
        ("iris", "setos:2", "Did you mean 'setosa'"),
        ("iris", "setosa", "expected `balanced`, or classes with weights"),
        ("iris", {"setosa": -1}, "weights of 0 or more"),
        ("iris", "setosa:0,versicolor:0,virginica:0", "every class 0"),
        ("diabetes", "balanced", "for classification of one target"),
    ],
)
def test_bad_class_weights(data, weight, message):
    with pytest.raises(phylon.InputError, match=message):
        phylon.evolve(data, class_weight=weight)


def test_a_cap_on_multiply_adds_holds_for_a_table(workspace):
    data = load_diabetes(return_X_y=True)
    run = phylon.evolve(data, max_madds=20, workspace=workspace, **QUICK | {"generations": 12})
    assert run.table("population").params.max() in range(17, 21)  # a node adds five


def test_callbacks_see_each_generation_once_and_true_stops_the_search(workspace):
    seen, options = [], toy_sweep({})["settings"] | {"generations": 9, "final_epochs": 1}
    callbacks = [lambda now: now.generation == 2, seen.append, lambda now: 17]
    run = phylon.evolve("toy", callbacks=callbacks, workspace=workspace, **options)
    summary = run.summary()
    assert (summary["stop_reason"], summary["generations"]) == ("callback", 3)
    assert (seen[-1].fitness, bool(summary["test"])) == (summary["champion"]["fitness"], True)
    assert phylon.resume(run).summary()["generations"] == 3
    phylon.resume(run, generations=5, callbacks=seen.append)
    assert [now.generation for now in seen] == [0, 1, 2, 3, 4]
