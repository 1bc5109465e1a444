"""The rows that dense networks learn from, in their folds."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phylon.genomes.layers.genome import LayerStack
from phylon.utils.hashing import digest
from phylon_trainers.common.loss import Loss
from phylon_trainers.dense import kernel
from phylon_trainers.dense.encoding import Encoding, Floats, Inputs

SMOOTHING = 0.04  # of the labels, towards the classes' shares. Calibration undoes its bias


class Fold(NamedTuple):
    train: kernel.Indices
    held_out: kernel.Indices


@dataclass(frozen=True)
class Labelled:
    inputs: Inputs
    wanted: Floats  # as `Schema.wanted` gives them
    shares: Floats  # of each row in the loss: its own weight times its class's, with a mean of 1

    @cached_property
    def fingerprint(self) -> str:
        return _fingerprint(*self.inputs, self.wanted, self.shares)


@dataclass(frozen=True)
class TrainingData:
    encoding: Encoding
    rows: Labelled
    folds: tuple[Fold, ...]

    @cached_property
    def held_out(self) -> kernel.Indices:
        """Those of each fold in turn, which is the order of a network's held-out answers."""
        return np.concatenate([fold.held_out for fold in self.folds])

    @cached_property
    def held_out_parts(self) -> list[slice]:
        """Where each fold's are among them."""
        ends = accumulate((len(fold.held_out) for fold in self.folds), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def loss(self) -> Loss:
        """Of outputs for the held-out rows."""
        rows = self.held_out
        return Loss(self.rows.wanted[rows], self.rows.shares[rows], self.encoding.schema.output)

    @cached_property
    def fingerprint(self) -> str:
        """Weights hold only for the data that has this one: others' held-out rows would differ."""
        arrays = [*self.encoding.arrays().values(), *(rows for own in self.folds for rows in own)]
        return digest([self.rows.fingerprint, _fingerprint(*arrays)])

    def examples(self, genome: LayerStack) -> kernel.Examples:
        targets = self._relative if genome.target == "log" else self._smoothed
        return kernel.Examples(*self.rows.inputs, targets, self.rows.shares)

    def first_bias(self, genome: LayerStack) -> NDArray[Any]:
        """The outputs that give the best constant answer."""
        return np.zeros_like(self._constant) if genome.target == "log" else self._constant

    def level_shares(self, column: int) -> NDArray[np.float64]:
        return self._level_shares[column]

    @cached_property
    def _level_shares(self) -> list[NDArray[np.float64]]:
        codes, levels = self.rows.inputs.codes, enumerate(self.encoding.levels)
        return [np.bincount(codes[:, at], None, len(own) + 1) / len(codes) for at, own in levels]

    @cached_property
    def _constant(self) -> NDArray[Any]:
        return Loss(self.rows.wanted, self.rows.shares, self.encoding.schema.output).constant()

    @cached_property
    def _relative(self) -> Floats:
        factor, offset = self.encoding.from_log
        return ((self.rows.wanted - offset) / factor).clip(0).astype(np.float32)

    @cached_property
    def _smoothed(self) -> Floats:
        if self.encoding.schema.output == "linear":
            return self.rows.wanted
        mean = self.loss.expected(self._constant[None])
        return np.asarray(self.rows.wanted * (1 - SMOOTHING) + SMOOTHING * mean, np.float32)


def _fingerprint(*arrays: NDArray[Any]) -> str:
    return digest([(each.shape, hashlib.sha256(each.ravel().data).hexdigest()) for each in arrays])
