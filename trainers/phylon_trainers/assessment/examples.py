"""Single held-out examples: their rows for SQL, and the worst mistakes among them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon.interfaces.assessment import Answer
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.metrics import Doubles

MOST_ROWS, MOST_MISTAKES = 10_000, 12

Names = Sequence[int | str]


def rows(answers: Answers, names: Names, targets: Sequence[str]) -> list[Answer]:
    """One for each example and target. Of too many, a random sample of the examples is taken."""
    most = math.ceil(MOST_ROWS / len(targets))
    kept = np.sort(np.random.default_rng(0).permutation(len(answers))[:most])
    return [row for own in _rows(answers, kept, names, targets) for row in own]


def mistakes(answers: Answers, names: Names, targets: Sequence[str]) -> dict[int, Answer]:
    """By their positions, the worst first. Several targets' errors are in their own deviations."""
    if answers.classes:  # the loss still tells apart errors that round to 1
        errors = (answers.losses() * (answers.chosen != answers.actual))[:, None]
    elif answers.labels:
        errors = np.where(_errors(answers) > 0.5, _errors(answers), 0)
    else:
        deviations = answers.actual.std(0)
        errors = _errors(answers) / np.where(deviations > 0, deviations, 1)
    worst = np.argsort(-errors.max(1), kind="stable")[:MOST_MISTAKES]
    worst = worst[errors[worst].any(1)]
    found = zip(worst.tolist(), _rows(answers, worst, names, targets), strict=True)
    return {at: own[errors[at].argmax()] for at, own in found}


def _errors(answers: Answers) -> Doubles:
    if answers.classes:
        return np.asarray(1 - answers.outputs[np.arange(len(answers)), answers.actual, None])
    return np.asarray(np.abs(answers.outputs - answers.actual))


def _rows(
    answers: Answers, positions: NDArray[Any], names: Names, targets: Sequence[str]
) -> list[list[Answer]]:
    own = answers.take(positions)
    predicted: NDArray[Any] = own.outputs
    actual, chances = own.actual, np.full(own.outputs.shape, None)
    if own.classes:
        spellings = np.array([*map(str, own.classes)], object)
        actual, predicted = spellings[own.actual, None], spellings[own.chosen, None]
        chances = own.outputs[np.arange(len(own)), own.chosen, None]
    elif own.labels:
        spellings, at = np.array([[*map(str, e)] for e in own.labels], object), range(len(targets))
        actual, predicted = (spellings[at, (e > 0.5).astype(int)] for e in (actual, predicted))
        chances = np.maximum(own.outputs, 1 - own.outputs)
    columns = (each.tolist() for each in (actual, predicted, chances, _errors(own)))
    return [
        [Answer(str(names[at]), *cells) for cells in zip(targets, *values, strict=True)]
        for at, *values in zip(positions.tolist(), *columns, strict=True)
    ]
