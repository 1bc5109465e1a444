"""The loss of outputs for held-out rows, and their calibration."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

Doubles = NDArray[np.float64]

SCALES = (0.4, 0.56, 0.8, 1.1, 1.5, 2.0)  # of logits, for a rough calibration
SCALE_RANGE = (0.1, 4.0)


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
    is_class: bool

    def __getitem__(self, rows: slice) -> "Loss":
        return Loss(self.wanted[rows], self.shares[rows], self.is_class)

    def of_rows(self, outputs: Doubles) -> Doubles:
        """Each times its row's share."""
        with np.errstate(all="ignore"):  # the engine stores NaN as a divergence
            if not self.is_class:
                found = (outputs - self.wanted) ** 2 / outputs.shape[1]
            elif outputs.shape[1] > 1:
                found = -log_softmax(outputs, axis=1) * self.wanted
            else:
                found = np.log1p(np.exp(-abs(outputs))) + outputs.clip(0) - outputs * self.wanted
            return np.asarray(found.sum(1) * self.shares)

    def at_best_scale(self, outputs: Doubles) -> Doubles:
        """For comparing networks that are not calibrated: one that is too sure is easy to correct."""
        scales = SCALES if self.is_class else (1,)
        return min((self.of_rows(outputs * scale) for scale in scales), key=np.sum)

    def mean(self, outputs: Doubles) -> float:
        return float(self.of_rows(outputs).sum() / (self.shares.sum(dtype=float) or 1))

    def expected(self, outputs: Doubles) -> Doubles:
        """What the outputs say of `wanted`."""
        if not self.is_class:
            return outputs
        return np.asarray(
            np.exp(log_softmax(outputs, 1)) if outputs.shape[1] > 1 else expit(outputs)
        )

    def calibration(self, outputs: Doubles) -> Calibration:
        """Platt scaling. As there, labels are softened by one row each, so few give no certainty."""
        rows, count = outputs.shape
        if not self.is_class or not np.isfinite(outputs).all():
            return Calibration(1.0, np.zeros(count))
        classes = max(2, count)
        soft = Loss((rows * self.wanted.astype(float) + 1) / (rows + classes), self.shares, True)

        def loss_and_slope(values: Doubles) -> tuple[float, Doubles]:
            calibrated = outputs * values[0] + values[1:]
            errors = (soft.expected(calibrated) - soft.wanted) * (self.shares / rows)[:, None]
            loss = soft.of_rows(calibrated).mean()
            return loss, np.append((errors * outputs).sum(), errors.sum(0))

        start, bounds = np.append(1.0, np.zeros(count)), [SCALE_RANGE, *[(None, None)] * count]
        found = minimize(loss_and_slope, start, jac=True, bounds=bounds, tol=1e-5).x
        return Calibration(float(found[0]), found[1:])


def answers_of(outputs: Doubles, is_class: bool) -> Doubles:
    """Log probabilities, or the targets on the schema's scale."""
    if not is_class:
        return outputs
    logits = outputs if outputs.shape[1] > 1 else np.hstack([np.zeros_like(outputs), outputs])
    with np.errstate(invalid="ignore"):
        return np.asarray(log_softmax(logits, axis=1))
