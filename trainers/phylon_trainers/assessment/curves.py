"""The data of the report's pictures of a model, reduced to a size that is worth storing."""

import math
from typing import Any

import numpy as np

from phylon_trainers.common.answers import Answers
from phylon_trainers.common.metrics import Ranking

MOST_POINTS, MOST_CURVES, CURVE_POINTS = 5000, 10, 150


def of(answers: Answers) -> dict[str, Any]:
    if answers.is_regression:
        rows = slice(None, None, math.ceil(answers.actual.size / MOST_POINTS))
        actual, predicted = (np.nan_to_num(e[rows].T) for e in (answers.actual, answers.outputs))
        return {"actual": actual.tolist(), "predicted": predicted.tolist()}
    rankings = [(at, each) for at, each in answers.rankings().items() if each.has_both_kinds]
    weakest = dict(sorted(rankings, key=lambda pair: pair[1].auc)[:MOST_CURVES])
    bins = answers.reliability()
    found: dict[str, Any] = {
        "curves": [_curve(at, weakest[at]) for at in sorted(weakest)],
        "calibration": [
            [float(expected / count), float(observed / count), int(count)]
            for count, expected, observed, _ in zip(*bins, strict=True)
            if count
        ],
    }
    if answers.classes:
        pairs = np.stack([answers.actual, answers.chosen], axis=1)
        cells = np.column_stack(np.unique(pairs, axis=0, return_counts=True))
        found["confusion"] = cells.tolist()
    return found


def _curve(position: int, ranking: Ranking) -> dict[str, Any]:
    """Its points are evenly spaced along the ROC curve."""
    alarms = ranking.false_alarms / ranking.false_alarms[-1]
    along = np.linspace(0, 2, CURVE_POINTS)
    kept = np.unique((alarms + ranking.recall).searchsorted(along))
    columns = {"threshold": ranking.scores, "false_alarms": alarms, "recall": ranking.recall}
    columns["precision"] = ranking.precision
    return {"output": position} | {
        name: own[kept].round(4).tolist() for name, own in columns.items()
    }
