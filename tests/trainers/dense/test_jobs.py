"""Folds, the jobs that train on them, calibration, and the choice of an ensemble."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from phylon.config.plan import Plan
from phylon.interfaces.artifact import Artifact
from phylon.interfaces.jobs import Failure, Job, Task
from phylon_trainers.common.loss import Loss
from phylon_trainers.dense import ensemble
from phylon_trainers.dense.model import DenseModel, Trained

pytestmark = pytest.mark.xdist_group("dense")


def result(runner, job, snapshot=None, report=lambda *_: None):
    [outcome] = runner.run([Task("0", job, snapshot)], report)
    return replace(outcome, seconds=0)


@pytest.mark.parametrize(
    "by",
    [{}, {"group_by": "shop"}, {"time_by": "day", "folds": 3}, {"split_by_order": 1, "folds": 3}],
)
def test_folds_keep_groups_and_copies_together_and_never_train_on_later_rows(by):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300).round(5), "shop": rng.integers(0, 40, 300)})
    frame = pd.concat([frame, frame[:30]]).assign(y=rng.normal(size=330).round(3))
    frame.assign(day=np.arange(330) % 300 // 3).to_csv("table.csv", index=False)
    family = Plan.make("dense", "table.csv", {"target": "y"} | by).family
    rows, folds = (
        frame.iloc[family.data.table.rows["train"].index - 2],
        family.candidates.data.folds,
    )
    order = {"time_by": rows.index // 3, "split_by_order": family.data.table.rows["train"].index}
    assert len(folds) == (3 if by.keys() & order.keys() else 8)
    held_out = np.concatenate([fold.held_out for fold in folds])
    assert len(set(held_out)) == len(held_out)
    for train, held in folds:
        for column in ("x", "shop") if "group_by" in by else ("x",):
            assert not set(rows[column].iloc[train]) & set(rows[column].iloc[held])
        for name in by.keys() & order.keys():
            assert order[name][train].max() < order[name][held].min()


def test_stored_outputs_are_those_of_the_networks_that_held_the_rows_out(family):
    runner, data = family.candidates, family.candidates.data
    weights = result(runner, Job(family.space.first, 0)).weights
    model = DenseModel.of(data.encoding, weights, networks=2)
    folds = enumerate(data.folds)
    again = [model.of_fold(n).raw_outputs(data.rows.inputs, fold.held_out) for n, fold in folds]
    np.testing.assert_allclose(np.vstack(again), Trained.from_bytes(weights).outputs, atol=1e-4)


@pytest.mark.parametrize("role", ["candidates", "final"])
def test_neither_slices_threads_nor_a_snapshot_change_a_result(family_for, monkeypatch, role):
    family, snapshots = family_for("amounts"), []
    runner, first = getattr(family, role), replace(family.space.first, epochs=12.0)
    parent = Artifact.of(result(family.candidates, Job(first, 0)).weights)
    options = {"epochs": 9.0, "inherit": True, "drop_margin": 5, "drop_fold": 1}
    job = Job(replace(first, input_dropout=0.1), 1, options, parent)
    expected = result(runner, job)
    assert expected.fitness is not None
    monkeypatch.setattr("phylon_trainers.dense.training.SLICE_COST", 0)
    monkeypatch.setattr("phylon_trainers.dense.threads.ROUND_SECONDS", 0)
    monkeypatch.setattr("phylon_trainers.dense.threads.count", lambda: 1)
    assert result(runner, job, report=lambda *given: snapshots.append(given[2]())) == expected
    for snapshot in (snapshots[3], snapshots[-4]):
        assert result(runner, job, snapshot) == expected


def test_only_a_child_that_is_behind_its_parent_is_dropped(family_for):
    family = family_for("amounts")
    runner, good = family.candidates, family.space.first
    bad, options = replace(good, epochs=0.1), {"drop_margin": 0.01, "drop_fold": 0}
    weights = {
        genome: Artifact.of(result(runner, Job(genome, 0)).weights) for genome in (good, bad)
    }
    assert result(runner, Job(bad, 0, options, weights[good])).failure == Failure.PRUNED
    assert result(runner, Job(good, 0, options, weights[bad])).weights == weights[good].read()


def test_weights_from_other_data_are_not_used(family_for):
    own, other = family_for("softmax"), family_for("only numbers")
    foreign = Artifact.of(result(other.candidates, Job(other.space.first, 0)).weights)
    job = Job(own.space.first, 0, {"inherit": True})
    assert result(own.candidates, replace(job, weights=foreign)) == result(own.candidates, job)


def test_calibration_recovers_a_scale_and_an_offset():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 2, (20_000, 1))
    loss = Loss(rng.random(true.shape) < expit(true), np.ones(len(true)), "binary")
    calibration = loss.calibration(2 * true + 1)
    assert [calibration.scale, *calibration.offsets] == pytest.approx([0.5, -0.5], abs=0.04)


@pytest.mark.parametrize(("output", "width"), [("linear", 2), ("binary", 1), ("softmax", 3)])
def test_an_ensemble_weighs_its_members_by_their_noise(output, width):
    rng, rows = np.random.default_rng(0), 30_000
    true = rng.normal(size=(rows, width))
    chances = Loss(true, np.ones(rows), output).expected(true)
    loss = Loss(chances, np.ones(rows), output)
    outputs = [np.float32(true + rng.normal(0, sd, true.shape)) for sd in (0.1, 0.1, 0.2, 1.0)]
    sizes = np.array([[1, 10], [1, 50], [1, 10], [1, 10]])

    def shares(*room):
        return ensemble.shares(outputs, loss, sizes, np.array(room))

    # The best weights are in proportion to the inverse variances.
    assert shares(9, 99) == pytest.approx([4 / 9, 4 / 9, 1 / 9, 0], abs=0.04)
    assert shares(2, 99) == pytest.approx([0.5, 0.5, 0, 0], abs=0.04)
    assert shares(9, 25) == pytest.approx([0.8, 0, 0.2, 0], abs=0.04)
