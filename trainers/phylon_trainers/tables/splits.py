"""Which rows are held out: a share of each stratum, whole groups, or the latest."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Rows = NDArray[np.bool_]


def units(parsed: pd.DataFrame, groups: pd.Series | None, seed: int) -> pd.Series:
    """A random number for each row, shared by the rows that must stay together.

    It comes from the row's values, so the order and spelling of a file do not change the split.
    Repeated rows stay together, unless most rows are repeats and so are not copies but data.
    """
    hashes = pd.util.hash_pandas_object(parsed if groups is None else groups, index=False)
    if groups is None and hashes.nunique() < len(hashes) / 2:
        hashes += hashes.groupby(hashes).cumcount().astype(np.uint64)
    return pd.util.hash_pandas_object(hashes.to_frame().assign(seed=seed), index=False)


def strata(target: pd.Series, is_class: bool) -> pd.Series:
    """The classes, or bands of the target with at least 20 rows each."""
    if is_class:
        return target
    bands = int(np.clip(len(target) // 20, 1, 10))
    return (target.rank(method="min") - 1) * bands // len(target)


def stratified(unit: pd.Series, stratum: pd.Series, fraction: float) -> Rows:
    """About this share of each stratum's units. Each stratum keeps one, and gives one if it can."""
    own = stratum.groupby(unit).first()  # sorted by unit, which is at random
    place, size = own.groupby(own).cumcount(), own.groupby(own).transform("size")
    taken = np.minimum((size * fraction).round().clip(lower=1), size - 1)
    return np.asarray(unit.isin(own.index[place < taken]))


def latest(time: pd.Series, fraction: float) -> Rows:
    """About this share of the rows, all of them later than every other."""
    edge = time.quantile(1 - fraction, interpolation="lower")
    return np.asarray(time > edge if edge < time.max() else time > time[time < edge].max())
