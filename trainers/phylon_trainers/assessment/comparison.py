"""Whether a model is better than another one, by the difference on the same examples."""

from typing import NamedTuple

import numpy as np

from phylon_trainers.assessment.intervals import Jackknife
from phylon_trainers.common.answers import TINY, Answers
from phylon_trainers.common.metrics import Doubles


class Comparison(NamedTuple):
    """If it is neither better nor worse, the difference is within its 95% interval."""

    own: float  # the loss, or a regression's RMSE
    other: float
    is_better: bool
    is_worse: bool


def compare(
    answers: Answers, other: Answers, jackknife: Jackknife, weights: Doubles | None = None
) -> list[Comparison]:
    """One for each target. Clearly fewer mistakes count as better too, whatever the loss."""
    weights = np.ones(len(answers)) if weights is None else weights

    def mean(values: Doubles, rows: np.ndarray | slice = slice(None)) -> Doubles:
        return np.asarray(weights[rows] @ values[rows] / (weights[rows].sum() or 1))

    def signs(gains: Doubles) -> Doubles:
        values = np.array([mean(gains, rows) for rows in jackknife.samples])
        margins = jackknife.quantile * np.array([*map(jackknife.standard_error, values.T)])
        return np.asarray(np.sign(mean(gains)) * (np.abs(mean(gains)) > margins))

    (own, own_mistakes), (theirs, their_mistakes) = _errors(answers), _errors(other)
    by_loss = signs(theirs - own)
    is_better = (by_loss > 0) | (signs(their_mistakes - own_mistakes) > 0)
    power = 0.5 if answers.is_regression else 1
    columns = mean(own) ** power, mean(theirs) ** power, is_better, (by_loss < 0) & ~is_better
    return [*map(Comparison, *(each.tolist() for each in columns))]


def _errors(answers: Answers) -> tuple[Doubles, Doubles]:
    """For each example and target: its loss, and 1 if the most probable class is wrong.

    A threshold gives up accuracy on purpose, so it is left out here.
    """
    if answers.classes:
        is_wrong = answers.outputs.argmax(1) != answers.actual
        return answers.losses()[:, None], is_wrong[:, None].astype(float)
    distances = np.abs(answers.outputs - answers.actual)
    if answers.labels:
        return -np.log((1 - distances).clip(TINY)), (distances > 0.5).astype(float)
    return distances**2, np.zeros_like(distances)
