"""Choosing a weighted ensemble by its members' outputs for held-out rows.

It is the greedy selection with replacement of Caruana et al. 2004. The loss is replaced by its
second-order expansion, so that a step takes no pass over the rows. For squared error that is exact.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phylon_trainers.common.loss import Doubles, Loss
from phylon_trainers.dense.encoding import Floats
from phylon_trainers.dense.network import Layout

PICKS = 25
MOST_VALUES = 200_000  # of one individual's outputs. Of more rows, an even sample is used
CENTRE = 5  # the expansion is around the mean of so many of the first


class Member(NamedTuple):
    name: str  # the hash of its evaluation's weights
    share: float
    layout: Layout
    networks: Floats

    @property
    def network_share(self) -> float:
        return self.share / len(self.networks)


def shares(outputs: Sequence[Floats], loss: Loss, sizes: Doubles, room: Doubles) -> Doubles:
    """A share for each individual, most of them 0. They come best first.

    Each has a row of `sizes`, and those of the chosen add up to no more than `room`.
    """
    rows = slice(None, None, 1 + outputs[0].size // MOST_VALUES)
    slopes, curvatures = _expansion(np.stack([each[rows] for each in outputs]), loss[rows])
    counts = np.zeros(len(outputs))
    counts[0] = 1
    best, lowest = counts.copy(), slopes[0] + curvatures[0, 0] / 2
    for total in range(2, PICKS + 1):
        options = (counts + np.eye(len(counts))) / total
        losses = options @ slopes + ((options @ curvatures) * options).sum(1) / 2
        losses[((options > 0) @ sizes > room).any(1) & (counts == 0)] = np.inf
        counts[losses.argmin()] += 1
        if losses.min() < lowest:
            best, lowest = counts / total, losses.min()
    return best


def _expansion(outputs: NDArray[np.float32], loss: Loss) -> tuple[Doubles, Doubles]:
    """The gradient and the Hessian of the loss, by the shares."""
    centre = outputs[:CENTRE].mean(0, dtype=float)
    expected, weights = loss.expected(centre), loss.shares[:, None]
    moves = outputs - centre
    slopes = moves.reshape(len(moves), -1) @ ((expected - loss.wanted) * weights).ravel()
    if loss.output == "softmax":
        moves -= (moves * expected).sum(2, keepdims=True)
        weights = weights * expected
    elif loss.output == "binary":
        weights = weights * expected * (1 - expected)
    moves = (moves * np.sqrt(weights)).reshape(len(moves), -1)
    return slopes, moves @ moves.T
