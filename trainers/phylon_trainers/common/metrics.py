"""A network's answers for labelled examples, and the metrics that score them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon.interfaces.candidate import Candidate

MOST_POINTS = 5000


@dataclass(frozen=True)
class Answers:
    actual: NDArray[Any]  # positions in `classes`, or else a column for each target
    outputs: NDArray[np.float64]  # probabilities, or the targets in their own units
    classes: Sequence[Any]

    def candidate(
        self,
        metrics: Mapping[str, float],
        params: int,
        madds: int,
        outputs: Callable[[Any], NDArray[Any]],
    ) -> Candidate:
        actual, predicted, probabilities = self.actual, self.outputs, None
        if self.classes:
            names, probabilities = np.asarray(self.classes), self.outputs
            actual, predicted = names[actual], names[predicted.argmax(1)]
        elif actual.shape[1] == 1:
            actual, predicted = actual[:, 0], predicted[:, 0]
        return Candidate(
            actual, predicted, probabilities, self.classes, dict(metrics), params, madds, outputs
        )

    def digest(self, split: str) -> dict[str, Any]:
        """The cells of the confusion matrix that are not 0, or evenly spaced points."""
        found: dict[str, Any] = {"split": split, "count": len(self.actual)}
        if self.classes:
            pairs = np.stack([self.actual, self.outputs.argmax(1)], axis=1)
            cells = np.column_stack(np.unique(pairs, axis=0, return_counts=True))
            return found | {"confusion": cells.tolist()}
        rows = slice(None, None, math.ceil(self.actual.size / MOST_POINTS))
        actual, predicted = (np.nan_to_num(each[rows].T) for each in (self.actual, self.outputs))
        return found | {"actual": actual.tolist(), "predicted": predicted.tolist()}


def of_classes(
    labels: NDArray[Any], chosen: NDArray[Any], losses: NDArray[Any]
) -> dict[str, float]:
    """Balanced accuracy is the mean of the accuracies of the classes that are present."""
    hits, counts = chosen == labels, np.bincount(labels)
    by_class = np.bincount(labels, hits)[counts > 0] / counts[counts > 0]
    return {
        "accuracy": float(hits.mean()),
        "balanced_accuracy": float(by_class.mean()),
        "loss": float(losses.mean()),
    }


def of_labels(truth: NDArray[Any], logits: NDArray[Any]) -> dict[str, float]:
    """For several yes/no targets. Each metric is the mean over them, and each has its own too."""
    losses = np.logaddexp(0, logits) - logits * truth
    each = [of_classes(*own) for own in zip(truth.T, logits.T > 0, losses.T, strict=True)]
    means = {name: float(np.mean([own[name] for own in each])) for name in each[0]}
    return means | {f"{name}_{at}": own[name] for at, own in enumerate(each) for name in own}


def of_amounts(truth: NDArray[Any], predicted: NDArray[Any], loss: float) -> dict[str, float]:
    """With several targets, each metric is the mean over them, and each has its own too."""
    errors = predicted - truth
    squared, variance = (errors**2).mean(0), truth.var(0)
    by_target = {
        "mae": np.abs(errors).mean(0),
        "rmse": np.sqrt(squared),
        "r2": np.where(variance > 0, 1 - squared / np.where(variance > 0, variance, 1), 0),
    }
    metrics = {name: float(values.mean()) for name, values in by_target.items()} | {"loss": loss}
    for name, values in by_target.items() if truth.shape[1] > 1 else ():
        metrics |= {f"{name}_{index}": value for index, value in enumerate(values.tolist())}
    return metrics
