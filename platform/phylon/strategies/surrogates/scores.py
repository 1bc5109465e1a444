"""Fitness on a scale that suits a model, whatever its unit and however bad its worst values."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from phylon.interfaces.strategy import Member

Floats = NDArray[np.float64]


def quantiles(values: Sequence[float], among: Sequence[float]) -> Floats:
    """The share of `among` that each value beats, in which a tie counts half."""
    ordered = np.sort(among)
    beaten = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    return np.asarray(beaten / (2 * len(ordered)), np.float64)


class Scores:
    """The members' ranks as quantiles of a standard normal. A failure ranks last."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._fitness = np.array([member.rank for member in members])
        ranks = self._fitness.tolist()
        self.values: Floats = ndtri(quantiles(ranks, ranks))

    def as_fitness(self, mean: float, deviation: float) -> tuple[float, float] | None:
        """A prediction in units of fitness, within the measured range. None if all failed."""
        known = np.isfinite(self._fitness)
        if not known.any():
            return None
        scale = np.sort(self.values[known]), np.sort(self._fitness[known])
        low, middle, high = np.interp([mean - deviation, mean, mean + deviation], *scale).tolist()
        return middle, (high - low) / 2
