"""What simple models answer for the test examples, after learning from the training split."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from phylon_trainers.common.answers import Answers
from phylon_trainers.common.decision import Decision
from phylon_trainers.common.metrics import Doubles

# The linear model learns from a sample with at most this many features times outputs in all.
MOST_VALUES, FEWEST_EXAMPLES = 2_000_000, 2000
# With few examples for each feature, a fifth of them chooses between the two penalties.
PENALTY, STRONG_PENALTY, EXAMPLES_A_FEATURE, FEWEST_TO_CHOOSE = 1.0, 30.0, 20, 50
MOST_ITERATIONS = 200

Predictor = Callable[[NDArray[Any]], Doubles]


class Training(NamedTuple):
    features: NDArray[Any]
    actual: NDArray[Any]
    weights: Doubles  # with a mean of about 1

    def take(self, rows: NDArray[Any] | slice) -> "Training":
        return Training(*(each[rows] for each in self))


def trivial(answers: Answers, actual: NDArray[Any], weights: Doubles) -> Answers:
    """Always the mean of the training targets, or the shares of the classes."""
    classes = len(answers.classes)
    mean = _shares(actual, weights, classes) if classes else np.average(actual, 0, weights)
    outputs = np.tile(mean, (len(answers), 1))
    return replace(answers, outputs=outputs, decision=Decision(answers.positive))


def earlier(answers: Answers, outputs: Doubles, decision: Decision) -> Answers:
    """Another model's, by its own threshold. Its precision and recall are for the same class."""
    if decision.positive != answers.positive:
        threshold = None if decision.threshold is None else 1 - decision.threshold
        decision = replace(decision, positive=answers.positive, threshold=threshold)
    return replace(answers, outputs=outputs).under(decision)


def sample(weights: Doubles, features: int, answers: Answers) -> NDArray[np.intp]:
    """Which of the training examples with these weights the linear model gets, shuffled."""
    outputs = 1 if len(answers.classes) == 2 else answers.outputs.shape[1]
    most = max(FEWEST_EXAMPLES, MOST_VALUES // (features * outputs))
    return np.random.default_rng(0).permutation(np.flatnonzero(weights))[:most]


def linear(answers: Answers, train: Training, test_features: NDArray[Any]) -> Answers:
    """A logistic or ridge regression. It predicts by the model's own threshold or weights."""
    count, features = train.features.shape

    def loss(penalty: float) -> float:
        held_out, rest = train.take(slice(count // 5)), train.take(slice(count // 5, None))
        outputs = _fit(answers, rest, penalty)(held_out.features)
        found = replace(answers, actual=held_out.actual, outputs=outputs).basic_metrics()
        return -found["r2"] if answers.is_regression else found["loss"]

    has_choice = FEWEST_TO_CHOOSE <= count < EXAMPLES_A_FEATURE * features
    # Threads would only slow products as small as these, and could change the last digits.
    with _libraries().limit(limits=1), warnings.catch_warnings(action="ignore"):
        penalty = min((PENALTY, STRONG_PENALTY), key=loss) if has_choice else PENALTY
        return replace(answers, outputs=_fit(answers, train, penalty)(test_features))


def _fit(answers: Answers, train: Training, penalty: float) -> Predictor:
    from sklearn.linear_model import Ridge

    x, y, weights = train
    if answers.classes:
        return _logistic(train, len(answers.classes), penalty)
    if answers.labels:
        each = [_logistic(Training(x, own.astype(int), weights), 2, penalty) for own in y.T]
        return lambda rows: np.stack([predict(rows)[:, 1] for predict in each], axis=1)
    centre, scale = y.mean(0), np.where(y.std(0) > 0, y.std(0), 1)
    model = Ridge(penalty, solver="lsqr", tol=1e-6, max_iter=MOST_ITERATIONS)
    model.fit(x, (y - centre) / scale, weights)
    return lambda rows: model.predict(rows).reshape(len(rows), -1) * scale + centre


def _logistic(train: Training, classes: int, penalty: float) -> Predictor:
    from sklearn.linear_model import LogisticRegression

    shares, present = _shares(train.actual, train.weights, classes), np.unique(train.actual)
    model = LogisticRegression(C=1 / penalty, max_iter=MOST_ITERATIONS)
    model = model.fit(*train) if present[1:].size else None

    def predict(rows: NDArray[Any]) -> Doubles:
        """A class that is not in the sample keeps a small share."""
        outputs = np.tile(shares, (len(rows), 1))
        if model:
            outputs[:, present] = model.predict_proba(rows).clip(1e-7) * shares[present].sum()
        return outputs

    return predict


def _shares(labels: NDArray[Any], weights: Doubles, classes: int) -> Doubles:
    counts = np.bincount(labels, weights, classes).clip(0.5)
    return np.asarray(counts / counts.sum())


@cache
def _libraries() -> ThreadpoolController:
    import sklearn.linear_model  # noqa: F401  (late, since it is slow; it loads a thread pool)

    return ThreadpoolController()
