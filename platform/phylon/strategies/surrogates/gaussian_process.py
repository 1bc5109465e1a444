"""A Gaussian process over networks, with a kernel made of their OTMANN distances."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular
from scipy.special import ndtr

from phylon.strategies.surrogates.otmann import Profile
from phylon.strategies.surrogates.scores import Floats

# The most likely combination is used. Length scales are in units of the mean distance.
LENGTH_SCALES, PLAIN_SHARES, NOISES = (0.5, 1, 2, 4), (0.5, 0.9), (0.01, 0.03, 0.1, 0.3)


def _kernel(lengths: Sequence[float], share: float, distances: Floats, masses: Floats) -> Floats:
    """A term in the distance, and one in its square once it is divided by the masses."""
    plain = np.exp(-distances / lengths[0])
    relative = np.exp(-((distances / masses / lengths[1]) ** 2))
    return share * plain + (1 - share) * relative


class Process:
    def __init__(self, known: Sequence[Profile], values: Floats) -> None:
        self._known = known
        distances = np.zeros((len(known), len(known)))
        for count, each in enumerate(known):
            distances[count, :count] = distances[:count, count] = each.distances(known[:count])
        masses = _masses(known, known)
        typical = float(distances.mean()) or 1.0, float((distances / masses).mean()) or 1.0
        fits = []
        for length, share in product(LENGTH_SCALES, PLAIN_SHARES):
            kernel = partial(_kernel, [length * each for each in typical], share)
            gram = kernel(distances, masses)
            # The kernel need not be positive definite, but with the last noise it always is.
            for noise in (*NOISES, len(known)):
                try:
                    root = cholesky(gram + noise * np.eye(len(known)), lower=True)
                except LinAlgError:
                    continue
                whitened = solve_triangular(root, values, lower=True)
                scale = max(float(whitened @ whitened) / len(known), 1e-9)
                misfit = len(known) * math.log(scale) / 2 + np.log(root.diagonal()).sum()
                fits.append((misfit, kernel, noise, scale, root, whitened))
        best = min(fits, key=lambda fit: fit[0])
        _, self._kernel, self._noise, self._scale, self._root, self._whitened = best
        self._best = float(values.max())

    def predict(self, new: Sequence[Profile]) -> tuple[Floats, Floats]:
        """The means and standard deviations of their measurements."""
        means, variances, _ = self._posterior(new)
        return means, np.sqrt(self._scale * (variances + self._noise))

    def improvements(self, new: Sequence[Profile], pending: Sequence[Profile] = ()) -> Floats:
        """The expected gains on the best so far, if the `pending` turn out as predicted."""
        means, variances, whitened = self._posterior(new)
        if pending:
            theirs = self._posterior(pending)[2]
            among = self._covariances(pending, pending) - theirs.T @ theirs
            across = self._covariances(new, pending) - whitened.T @ theirs
            gains = across @ np.linalg.pinv(among + self._noise * np.eye(len(pending)))
            variances = variances - np.abs((gains * across).sum(1))
        deviations = np.sqrt(self._scale * variances.clip(1e-9))
        z = (means - self._best) / deviations
        return np.asarray(deviations * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(math.tau)))

    def _posterior(self, new: Sequence[Profile]) -> tuple[Floats, Floats, Floats]:
        whitened = solve_triangular(self._root, self._covariances(new, self._known).T, lower=True)
        return whitened.T @ self._whitened, (1 - (whitened**2).sum(0)).clip(0), whitened

    def _covariances(self, rows: Sequence[Profile], columns: Sequence[Profile]) -> Floats:
        distances = np.array([each.distances(columns) for each in rows])
        return self._kernel(distances, _masses(rows, columns))


def _masses(rows: Sequence[Profile], columns: Sequence[Profile]) -> Floats:
    return np.asarray(np.add.outer([e.total for e in rows], [e.total for e in columns]))
