"""The metrics against scikit-learn's, and thresholds against trying every one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve

from phylon_trainers.common.answers import Answers
from phylon_trainers.common.decision import Decision, usual_positive
from phylon_trainers.common.metrics import Ranking
from phylon_trainers.common.thresholds import Rule

seeds = st.integers(0, 2**32)


def drawn(seed, classes, count=40):
    """With tied scores, and every class present."""
    rng = np.random.default_rng(seed)
    actual = np.append(np.arange(classes), rng.integers(classes, size=count - classes))
    scores = np.exp(rng.integers(0, 4, (count, classes)) * 0.7 + np.eye(classes)[actual] * 0.9)
    return actual, scores / scores.sum(1, keepdims=True)


@settings(max_examples=15)
@given(seeds, st.sampled_from([0, 1]), st.floats(0.05, 0.95))
def test_two_classes(seed, positive, threshold):
    actual, outputs = drawn(seed, 2)
    found = Answers(actual, outputs, "ab").under(Decision(positive, threshold)).metrics()
    y, p = actual == positive, outputs[:, positive]
    chosen, quiet = p >= threshold, {"zero_division": 0}
    observed, expected = calibration_curve(y, p + 1e-12, n_bins=10)
    sizes = np.unique((p * 10).astype(int), return_counts=True)[1]
    assert found == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, chosen),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, chosen),
            "loss": metrics.log_loss(y, p),
            "auc": metrics.roc_auc_score(y, p),
            "average_precision": metrics.average_precision_score(y, p),
            "precision": metrics.precision_score(y, chosen, **quiet),
            "recall": metrics.recall_score(y, chosen),
            "positive_f1": metrics.f1_score(y, chosen),
            "f1": metrics.f1_score(y, chosen, average="macro"),
            "calibration_error": np.average(abs(observed - expected), weights=sizes),
        }
    )


@settings(max_examples=15)
@given(seeds, st.integers(3, 6))
def test_more_classes(seed, classes):
    y, p = drawn(seed, classes)
    found, chosen = Answers(y, p, range(classes)).under(Decision()).metrics(), p.argmax(1)
    means = metrics.precision_recall_fscore_support(y, chosen, average="macro", zero_division=0)
    expected = dict(zip(("precision", "recall", "f1"), means, strict=False)) | {
        "loss": metrics.log_loss(y, p),
        "auc": metrics.roc_auc_score(y, p, multi_class="ovr"),
        "average_precision": metrics.average_precision_score(y, p),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_several_labels_and_several_amounts():
    labels, outputs = drawn(0, 3)
    y = np.eye(3)[labels]
    found = Answers(y, outputs, (), ["ny"] * 3).metrics()
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, outputs))
    assert found["accuracy"] == pytest.approx(1 - metrics.hamming_loss(y, outputs > 0.5))
    found = Answers(y, outputs, ()).metrics()
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, outputs))
    assert found["r2_1"] == pytest.approx(metrics.r2_score(y[:, 1], outputs[:, 1]))


MERITS = {
    **{name: lambda own, name=name: own[name] for name in ("accuracy", "f1", "positive_f1")},
    "balanced_accuracy": lambda own: own["balanced_accuracy"],
    "cost:4": lambda own: -(4 * own["misses"] + own["alarms"]),
    "recall:80%": lambda own: (own["recall"] >= 0.8, -own["alarms"]),
    "precision:0.7": lambda own: (own["precision"] >= 0.7) * own["recall"],
}


@settings(max_examples=10)
@given(seeds)
def test_no_threshold_is_better_than_the_chosen_one(seed):
    actual, outputs = drawn(seed, 2)

    def scores(threshold):
        answers = Answers(actual, outputs, "ab").under(Decision(1, threshold))
        errors = {"misses": actual > answers.chosen, "alarms": actual < answers.chosen}
        return answers.metrics() | {name: own.sum() for name, own in errors.items()}

    every, ranking = [*map(scores, {*outputs[:, 1], 1})], Ranking.of(actual == 1, outputs[:, 1])
    for text, merit in MERITS.items():
        assert merit(scores(Rule.parse(text).threshold(ranking))) == max(map(merit, every)), text


@pytest.mark.parametrize("text", ["recall:0.8", " Recall = 80% ", "recall>=.8", "recall 0.80"])
def test_a_rule_as_people_type_it(text):
    assert str(Rule.parse(text)) == "recall:0.8"


@pytest.mark.parametrize(
    "text", ["0", "1", "30", "recall", "recall:80", "cost:-1", "auc", "f1:0.5"]
)
def test_a_bad_rule(text):
    with pytest.raises(ValueError, match="expected a probability"):
        Rule.parse(text)


def test_the_positive_class_is_a_yes_or_else_the_rarer_one():
    mostly_second = np.array([0, 1, 1])
    assert (
        usual_positive(["No", "Yes"], mostly_second) == usual_positive([0, 1], mostly_second) == 1
    )
    assert usual_positive(["fraud", "ok"], mostly_second) == 0
    assert usual_positive(["+ve", "-ve"], 1 - mostly_second) == 0
