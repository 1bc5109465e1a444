"""Choosing among more columns than the rows can support: a network would learn their noise."""

import warnings
from collections.abc import Container
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from phylon_trainers.tables import copies, level_means
from phylon_trainers.tables.schema import Schema

FEWEST_COLUMNS, FEWEST_ROWS, FOLDS = 50, 25, 5
GAIN = 0.9  # the few columns must leave at most this share of the error that all of them leave


def needless(schema: Schema, train: pd.DataFrame, kept: Container[str]) -> list[str]:
    """The columns that a lasso does without, if it beats a ridge regression on all of them."""
    names = [column.name for column in schema.inputs]
    is_wide = len(names) >= FEWEST_COLUMNS and len(names) > len(train) / 2
    if not is_wide or all(name in kept for name in names):
        return []
    units = copies.Copies.among(train, [target.name for target in schema.targets]).units
    if units.max() < FEWEST_ROWS:
        return []
    from sklearn import linear_model  # slow to import, and rarely needed

    features, wanted = level_means.training_features(schema, train), schema.wanted(train)
    folds = [(units % FOLDS != fold, units % FOLDS == fold) for fold in range(FOLDS)]
    lasso = linear_model.LassoCV if wanted.shape[1] == 1 else linear_model.MultiTaskLassoCV
    with warnings.catch_warnings(action="ignore"):
        sparse = lasso(eps=0.02, alphas=15, cv=folds, tol=1e-3, max_iter=200)
        sparse.fit(features, wanted.squeeze())
        ridges = np.array([_ridge_errors(features, wanted, *fold) for fold in folds])
    errors = sparse.mse_path_.mean(1)
    if errors.min() > GAIN * ridges.mean(0).min():
        return []
    # The strongest penalty that is within a standard error of the best keeps fewer by chance.
    slack = sparse.mse_path_[errors.argmin()].std() / FOLDS**0.5
    penalty = sparse.alphas_[np.argmax(errors <= errors.min() + slack)]
    weights = linear_model.MultiTaskLasso(penalty, tol=1e-3).fit(features, wanted).coef_
    starts = [0, *accumulate(len(column.feature_names) for column in schema.inputs)]
    used = [weights[:, start:end].any() for start, end in pairwise(starts)]
    if not any(used):
        return []
    return [
        name for name, is_used in zip(names, used, strict=True) if not is_used and name not in kept
    ]


def _ridge_errors(
    features: np.ndarray, wanted: np.ndarray, fitted: np.ndarray, held: np.ndarray
) -> list[float]:
    """For each of a range of penalties."""
    x, y = features - features[fitted].mean(0), wanted - wanted[fitted].mean(0)
    sizes, axes = np.linalg.eigh((x[fitted] @ x[fitted].T).astype(float))
    along, towards = axes.T @ y[fitted], x[held] @ x[fitted].T @ axes
    penalties = features.shape[1] * np.logspace(-4, 2, 13)
    return [((towards / (sizes + each) @ along - y[held]) ** 2).mean() for each in penalties]
