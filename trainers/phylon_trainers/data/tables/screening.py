"""Choosing among more columns than the rows can support: a network would learn their noise."""

from collections.abc import Container, Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phylon_trainers.data.tables import copies, level_means
from phylon_trainers.data.tables.schema import Schema

Matrix = NDArray[np.float32]
Rows = NDArray[np.bool_]

MIN_COLUMNS, MIN_ROWS, FOLDS, MAX_STEPS = 50, 25, 5, 60
GAIN = 0.9  # the few columns must leave at most this share of the error that all of them leave


def unneeded(schema: Schema, train: pd.DataFrame, kept: Container[str]) -> list[str]:
    """The columns that forward selection leaves out, if it beats ridge regression on them all."""
    names = [column.name for column in schema.inputs]
    is_wide = len(names) >= MIN_COLUMNS and len(names) > len(train) / 2
    if not is_wide or all(name in kept for name in names):
        return []
    units = copies.Copies.among(train, schema.target_names).units
    if units.max() < MIN_ROWS:
        return []
    features, wanted = level_means.training_features(schema, train), schema.wanted(train)
    steps, folds = min(MAX_STEPS, len(train) // 4), [units % FOLDS == n for n in range(FOLDS)]
    few = np.mean([_selection_errors(features, wanted, held, steps) for held in folds], axis=0)
    every = np.mean([_ridge_errors(features, wanted, held) for held in folds], axis=0)
    if few.min() > GAIN * every.min():
        return []
    *_, chosen = _selections(*_centred(features, wanted, units >= 0), int(few.argmin()) + 1)
    return [
        name
        for name, (start, end) in zip(names, pairwise(schema.feature_starts), strict=True)
        if name not in kept and not any(start <= feature < end for feature in chosen)
    ]


def _centred(features: Matrix, wanted: Matrix, rows: Rows) -> tuple[Matrix, Matrix]:
    return features - features[rows].mean(0), wanted - wanted[rows].mean(0)


def _selections(x: Matrix, y: Matrix, steps: int) -> Iterator[list[int]]:
    """Each step adds the feature that correlates most with what the others leave unexplained.

    This is orthogonal matching pursuit. scikit-learn's takes a second to import.
    """
    lengths, rest = np.linalg.norm(x, axis=0).clip(1e-6), y
    chosen: list[int] = []
    for _ in range(steps):
        chosen.append(int((np.linalg.norm(x.T @ rest, axis=1) / lengths).argmax()))
        rest = y - x[:, chosen] @ np.linalg.lstsq(x[:, chosen], y)[0]
        yield chosen


def _selection_errors(features: Matrix, wanted: Matrix, held: Rows, steps: int) -> list[float]:
    x, y = _centred(features, wanted, ~held)
    (fit_x, fit_y), (x, y) = ((x[rows], y[rows]) for rows in (~held, held))
    return [
        ((x[:, chosen] @ np.linalg.lstsq(fit_x[:, chosen], fit_y)[0] - y) ** 2).mean()
        for chosen in _selections(fit_x, fit_y, steps)
    ]


def _ridge_errors(features: Matrix, wanted: Matrix, held: Rows) -> list[float]:
    """For each of a range of penalties."""
    x, y = _centred(features, wanted, ~held)
    sizes, axes = np.linalg.eigh((x[~held] @ x[~held].T).astype(float))
    along, towards = axes.T @ y[~held], x[held] @ x[~held].T @ axes
    penalties = features.shape[1] * np.logspace(-4, 2, 13)
    return [((towards / (sizes + each) @ along - y[held]) ** 2).mean() for each in penalties]
