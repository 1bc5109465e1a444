"""Kernel ridge regression, with cross-validation that leaves out one group of rows at a time.

The first rows are the landmarks. With more rows than those, it is the method of Nyström. One
eigendecomposition gives the held-out outputs for every penalty, without fitting again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from phylon_trainers.common.loss import Doubles

SMALLEST_EIGENVALUE = 1e-4  # of a kernel with 1 or 2 on its diagonal. Less is rounding in float32
ROWS_AT_ONCE = 2000


@dataclass(frozen=True)
class Ridge:
    kernel: NDArray[Any]  # of each row with each landmark
    wanted: NDArray[Any]
    basis: Doubles  # `kernel @ basis` has orthogonal columns
    values: Doubles  # their squared lengths
    projected: Doubles  # their products with `wanted`

    @classmethod
    def of(cls, kernel: NDArray[Any], wanted: NDArray[Any]) -> Self:
        rows, landmarks = kernel.shape
        values, vectors = np.linalg.eigh(kernel[:landmarks].astype(float))
        is_kept = values > SMALLEST_EIGENVALUE
        values, basis = values[is_kept], vectors[:, is_kept] / np.sqrt(values[is_kept])
        blocks = [slice(start, start + ROWS_AT_ONCE) for start in range(0, rows, ROWS_AT_ONCE)]
        if rows > landmarks:
            moments = sum((own := kernel[each].astype(float)).T @ own for each in blocks)
            values, turn = np.linalg.eigh(basis.T @ moments @ basis)
            basis = basis @ turn
        products = sum(kernel[each].astype(float).T @ wanted[each] for each in blocks)
        return cls(kernel, wanted, basis, values, basis.T @ products)

    def coefficients(self, penalty: float) -> Doubles:
        """A row's outputs are its row of the kernel times these."""
        return self.basis @ (self.projected / (self.values + penalty)[:, None])

    def held_out(self, groups: NDArray[Any], penalties: tuple[float, ...]) -> Doubles:
        """For each penalty, each landmark's outputs from a fit without its group."""
        landmarks = self.kernel.shape[1]
        found = np.empty((len(penalties), landmarks, self.wanted.shape[1]))
        for rows in _by_size(groups, landmarks):
            if rows.shape[1] > landmarks:
                for own in rows:
                    found[:, own[own < landmarks]] = self._refitted(own, penalties)
                continue
            features = (self.kernel[rows.ravel()] @ self.basis).reshape(*rows.shape, -1)
            wanted, is_landmark = self.wanted[rows], rows < landmarks
            for at, penalty in enumerate(penalties):
                shrunk = features / (self.values + penalty)
                fitted = shrunk.reshape(rows.size, -1) @ self.projected
                leverage = shrunk @ features.swapaxes(1, 2)
                errors = wanted - fitted.reshape(wanted.shape)
                errors = np.linalg.solve(np.eye(rows.shape[1]) - leverage, errors)
                found[at, rows[is_landmark]] = (wanted - errors)[is_landmark]
        return found

    def _refitted(self, rows: NDArray[np.intp], penalties: tuple[float, ...]) -> list[Doubles]:
        """For a large group, it is quicker to take its part out of the equations."""
        features = self.kernel[rows] @ self.basis
        moments = np.diag(self.values) - features.T @ features
        products = self.projected - features.T @ self.wanted[rows]
        landmarks, identity = features[rows < self.kernel.shape[1]], np.eye(len(moments))
        return [
            landmarks @ np.linalg.solve(moments + each * identity, products) for each in penalties
        ]


def _by_size(groups: NDArray[Any], landmarks: int) -> Iterator[NDArray[np.intp]]:
    """Arrays with a line for each group that has a landmark. One's groups are equally large."""
    rows = np.flatnonzero(np.isin(groups, groups[:landmarks]))
    rows = rows[groups[rows].argsort(kind="stable")]
    sizes = np.bincount(groups)[groups[rows]]
    for size in np.unique(sizes):
        own, step = rows[sizes == size].reshape(-1, size), max(1, ROWS_AT_ONCE // size)
        yield from (own[start : start + step] for start in range(0, len(own), step))
