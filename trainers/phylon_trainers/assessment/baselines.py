"""What simple models answer for the test examples, after learning from the training split."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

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


def trivial(answers: Answers, train: NDArray[Any]) -> Answers:
    """Always the mean of the target, or the shares of the classes."""
    mean = _shares(train, len(answers.classes)) if answers.classes else train.mean(0)
    outputs = np.tile(mean, (len(answers), 1))
    return replace(answers, outputs=outputs, decision=Decision(answers.positive))


def earlier(answers: Answers, outputs: Doubles, decision: Decision) -> Answers:
    """Another model's, by its own threshold. Its precision and recall are for the same class."""
    if decision.positive != answers.positive:
        threshold = None if decision.threshold is None else 1 - decision.threshold
        decision = replace(decision, positive=answers.positive, threshold=threshold)
    return replace(answers, outputs=outputs).under(decision)


def sample(count: int, features: int, answers: Answers) -> NDArray[np.int64]:
    """Which of so many training examples the linear model gets, in a random order."""
    outputs = 1 if len(answers.classes) == 2 else answers.outputs.shape[1]
    most = max(FEWEST_EXAMPLES, MOST_VALUES // (features * outputs))
    return np.random.default_rng(0).permutation(count)[:most]


def linear(
    answers: Answers, features: NDArray[Any], train: NDArray[Any], test_features: NDArray[Any]
) -> Answers:
    """A logistic or ridge regression. It predicts by the model's own threshold or weights."""

    def loss(penalty: float) -> float:
        cut = len(train) // 5
        outputs = _fit(answers, features[cut:], train[cut:], penalty)(features[:cut])
        found = replace(answers, actual=train[:cut], outputs=outputs).basic_metrics()
        return found["rmse" if answers.is_regression else "loss"]

    has_choice = FEWEST_TO_CHOOSE <= len(train) < EXAMPLES_A_FEATURE * features.shape[1]
    # Threads would only slow products as small as these, and could change the last digits.
    with _libraries().limit(limits=1), warnings.catch_warnings(action="ignore"):
        penalty = min((PENALTY, STRONG_PENALTY), key=loss) if has_choice else PENALTY
        return replace(answers, outputs=_fit(answers, features, train, penalty)(test_features))


def _fit(answers: Answers, x: NDArray[Any], y: NDArray[Any], penalty: float) -> Predictor:
    from sklearn.linear_model import Ridge

    if answers.classes:
        return _logistic(x, y, len(answers.classes), penalty)
    if answers.labels:
        each = [_logistic(x, own.astype(int), 2, penalty) for own in y.T]
        return lambda rows: np.stack([predict(rows)[:, 1] for predict in each], axis=1)
    centre, scale = y.mean(0), np.where(y.std(0) > 0, y.std(0), 1)
    model = Ridge(penalty, solver="lsqr", tol=1e-6, max_iter=MOST_ITERATIONS)
    model.fit(x, (y - centre) / scale)
    return lambda rows: model.predict(rows).reshape(len(rows), -1) * scale + centre


def _logistic(x: NDArray[Any], labels: NDArray[Any], classes: int, penalty: float) -> Predictor:
    from sklearn.linear_model import LogisticRegression

    shares, present = _shares(labels, classes), np.unique(labels)
    model = LogisticRegression(C=1 / penalty, max_iter=MOST_ITERATIONS)
    model = model.fit(x, labels) if present[1:].size else None

    def predict(rows: NDArray[Any]) -> Doubles:
        """A class that is not in the sample keeps a small share."""
        outputs = np.tile(shares, (len(rows), 1))
        if model:
            outputs[:, present] = model.predict_proba(rows).clip(1e-7) * shares[present].sum()
        return outputs

    return predict


def _shares(labels: NDArray[Any], classes: int) -> Doubles:
    counts = np.bincount(labels, minlength=classes).astype(float).clip(0.5)
    return np.asarray(counts / counts.sum())


@cache
def _libraries() -> ThreadpoolController:
    import sklearn.linear_model  # noqa: F401  (late, since it is slow; it loads a thread pool)

    return ThreadpoolController()
