"""How often the intervals cover the truth, in seeded simulations."""

import numpy as np
import pytest
from scipy.special import softmax

from phylon_trainers.assessment.comparison import compare
from phylon_trainers.assessment.intervals import Jackknife, intervals
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.decision import Decision

TRIALS = 200


def classes(rng, count, offsets=(0, -1.5)):
    outputs = softmax(1.2 * rng.normal(size=(count, len(offsets))) + offsets, axis=1)
    actual = (rng.random((count, 1)) > outputs.cumsum(1)).sum(1)
    decision = Decision(1, 0.3) if len(offsets) == 2 else Decision()
    return Answers(actual, outputs, range(len(offsets))).under(decision), np.arange(count)


def three_classes(rng, count):
    return classes(rng, count, (0, -0.5, -1))


def amounts(rng, count, size=1):
    """The rows of a group share most of their error."""
    groups, predicted = np.arange(count) // size, rng.normal(size=count)
    errors = 0.5 * rng.normal(size=count)[groups] + 0.2 * rng.normal(size=count)
    return Answers((predicted + errors)[:, None], predicted[:, None], ()), groups


def grouped_amounts(rng, count):
    return amounts(rng, count, 5)


@pytest.mark.parametrize("draw", [classes, three_classes, amounts, grouped_amounts])
def test_the_intervals_cover_the_truth_about_95_times_in_100(draw):
    rng = np.random.default_rng(0)
    truth, hits = draw(rng, 300_000)[0].metrics(), []
    for _ in range(TRIALS):
        answers, groups = draw(rng, 300)
        found = intervals(answers, Jackknife.of(answers, groups))
        hits.append([found[name][0] <= value <= found[name][1] for name, value in truth.items()])
    coverage = dict(zip(truth, np.mean(hits, axis=0), strict=True))
    # This one is wider on purpose, since its estimate is biased.
    assert coverage.pop("calibration_error", 1) >= 0.93
    assert all(0.9 <= share <= 0.99 for share in coverage.values()), coverage


def test_a_perfect_score_on_few_examples_is_not_certain():
    answers = Answers(np.arange(20) % 2, np.eye(2)[np.arange(20) % 2], "ab").under(Decision())
    found = intervals(answers, Jackknife.of(answers, np.arange(20)))
    assert found["accuracy"] == pytest.approx((0.82, 1), abs=0.01)
    assert found["recall"] == pytest.approx((0.70, 1), abs=0.01)


def test_a_large_split_gets_the_interval_of_all_its_examples():
    answers, groups = classes(np.random.default_rng(0), 200_000)
    low, high = intervals(answers, Jackknife.of(answers, groups))["accuracy"]
    share = answers.metrics()["accuracy"]
    assert high - low == pytest.approx(4 * (share * (1 - share) / 200_000) ** 0.5, rel=0.3)


def test_a_comparison_is_paired():
    answers, groups = amounts(rng := np.random.default_rng(0), 300)
    errors = answers.outputs - answers.actual
    others = {
        "a little worse": answers.actual + 1.02 * errors,  # well within the interval of the RMSE
        "as good": answers.actual + rng.permutation(errors),
        "better": answers.actual + 0.9 * errors,
    }
    jackknife = Jackknife.of(answers, groups)
    found = [
        compare(answers, Answers(answers.actual, own, ()), jackknife) for own in others.values()
    ]
    assert [each.is_better - each.is_worse for [each] in found] == [1, 0, -1]
