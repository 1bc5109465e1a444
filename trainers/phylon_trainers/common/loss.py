"""The loss of outputs for held-out rows, and their calibration."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from phylon_trainers.data.tables.schema import Output, Schema

Doubles = NDArray[np.float64]

SCALES = (0.4, 0.56, 0.8, 1.1, 1.5, 2.0)  # of logits, for a rough calibration
SCALE_RANGE = (0.1, 4.0)
# On random labels, a search lowers the summed held-out loss by about this much for each class after
# the first. It does so by chance, since those rows choose its checkpoints, genomes and ensemble.
CHANCE_GAIN = 6


class Calibration(NamedTuple):
    scale: float
    offsets: Doubles

    def __call__(self, outputs: Doubles) -> Doubles:
        return outputs * self.scale + self.offsets


@dataclass(frozen=True)
class Loss:
    """Cross-entropy or squared error. Two classes have one output, and more have one each."""

    wanted: NDArray[Any]
    shares: NDArray[Any]
    output: Output

    def __getitem__(self, rows: slice) -> "Loss":
        return Loss(self.wanted[rows], self.shares[rows], self.output)

    def of_rows(self, outputs: Doubles) -> Doubles:
        """Each times its row's share."""
        with np.errstate(all="ignore"):  # the engine stores NaN as a divergence
            if self.output == "softmax":
                return np.asarray(-(_log_softmax(outputs) * self.wanted).sum(1) * self.shares)
            if self.output == "linear":
                found = (outputs - self.wanted) ** 2
            else:
                found = np.log1p(np.exp(-abs(outputs))) + outputs.clip(0) - outputs * self.wanted
            return np.asarray(found.mean(1) * self.shares)

    def at_best_scale(self, outputs: Doubles) -> Doubles:
        """For comparing networks before their calibration, which corrects the scale."""
        scales = (1,) if self.output == "linear" else SCALES
        return min((self.of_rows(outputs * scale) for scale in scales), key=np.sum)

    def mean(self, outputs: Doubles) -> float:
        return float(self.of_rows(outputs).sum() / (self.shares.sum(dtype=float) or 1))

    def expected(self, outputs: Doubles) -> Doubles:
        """What the outputs say of `wanted`."""
        if self.output == "softmax":
            return np.exp(_log_softmax(outputs))
        return outputs if self.output == "linear" else np.asarray(expit(outputs))

    def constant(self) -> Doubles:
        """The outputs that give the best constant answer."""
        mean = np.asarray(np.average(self.wanted.astype(float), 0, self.shares))
        if self.output == "linear":
            return mean
        mean = mean.clip(1e-4, 1 - 1e-4)
        return np.asarray(np.log(mean if self.output == "softmax" else mean / (1 - mean)))

    def cautious_calibration(self, outputs: Doubles) -> Calibration:
        """For the outputs that a search has chosen. The less they beat chance, the less sure it is.

        This is like the shrinkage of van Houwelingen and le Cessie 1990, but never reaches 0.
        """
        found = self.calibration(outputs)
        if self.output == "linear" or not self.shares.any():
            return found
        constant, (rows, count) = self.constant(), outputs.shape
        gain = rows * (self.mean(np.tile(constant, (rows, 1))) - self.mean(found(outputs)))
        chance = CHANCE_GAIN * (count - 1 if self.output == "softmax" else 1)
        kept = max(SCALE_RANGE[0], max(gain, 0) ** 2 / (gain**2 + chance**2))
        return Calibration(kept * found.scale, kept * found.offsets + (1 - kept) * constant)

    def calibration(self, outputs: Doubles) -> Calibration:
        """Platt scaling. Each class gets one more row, so that a few rows give no certainty."""
        rows, count = outputs.shape
        if self.output == "linear" or not np.isfinite(outputs).all():
            return Calibration(1.0, np.zeros(count))
        classes, targets = (count, 1) if self.output == "softmax" else (2, count)
        soft = Loss(
            (rows * self.wanted.astype(float) + 1) / (rows + classes), self.shares, self.output
        )

        def loss_and_slope(values: Doubles) -> tuple[float, Doubles]:
            calibrated = outputs * values[0] + values[1:]
            errors = (soft.expected(calibrated) - soft.wanted) * (self.shares / rows)[:, None]
            loss = targets * soft.of_rows(calibrated).mean()
            return loss, np.append((errors * outputs).sum(), errors.sum(0))

        start, bounds = np.append(1.0, np.zeros(count)), [SCALE_RANGE, *[(None, None)] * count]
        found = minimize(loss_and_slope, start, jac=True, bounds=bounds, tol=1e-5).x
        return Calibration(float(found[0]), found[1:])


def answers_of(schema: Schema, outputs: Doubles) -> Doubles:
    """As `TableModel` takes them."""
    if not schema.classes:
        return outputs
    logits = outputs if outputs.shape[1] > 1 else np.hstack([np.zeros_like(outputs), outputs])
    with np.errstate(invalid="ignore"):
        return _log_softmax(logits)


def _log_softmax(logits: Doubles) -> Doubles:
    """SciPy's takes several times as long for a few rows."""
    shifted = logits - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))
