"""The metrics. The tests hold them equal to scikit-learn's, which are too slow for a search."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

CALIBRATION_BINS = 10


class Ranking(NamedTuple):
    """For each distinct score, from the highest: the examples with at least that score."""

    scores: Doubles
    hits: NDArray[np.int64]
    false_alarms: NDArray[np.int64]

    @classmethod
    def of(cls, is_member: NDArray[np.bool_], scores: Doubles) -> "Ranking":
        order = np.argsort(-scores)
        ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
        hits = is_member[order].cumsum()[ends]
        return cls(scores[order[ends]], hits, ends + 1 - hits)

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.hits[-1] and self.false_alarms[-1])

    @property
    def precision(self) -> Doubles:
        return np.asarray(self.hits / (self.hits + self.false_alarms))

    @property
    def recall(self) -> Doubles:
        return np.asarray(self.hits / (self.hits[-1] or 1))

    @property
    def auc(self) -> float:
        area = np.trapezoid(np.append(0, self.hits), np.append(0, self.false_alarms))
        return float(area / self.hits[-1] / self.false_alarms[-1])

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)


class Counts(NamedTuple):
    """Each has a value for each class. A ratio whose divisor is 0 is 0."""

    hits: NDArray[Any]
    actual: NDArray[Any]
    predicted: NDArray[Any]

    @classmethod
    def of(cls, labels: NDArray[Any], chosen: NDArray[Any], classes: int) -> "Counts":
        counted = (labels[labels == chosen], labels, chosen)
        return cls(*(np.bincount(each, minlength=classes) for each in counted))

    @property
    def precision(self) -> Doubles:
        return np.asarray(self.hits / self.predicted.clip(1))

    @property
    def recall(self) -> Doubles:
        return np.asarray(self.hits / self.actual.clip(1))

    @property
    def f1(self) -> Doubles:
        return np.asarray(2 * self.hits / (self.actual + self.predicted).clip(1))


class Reliability(NamedTuple):
    """Sums over the examples in each of some equally wide bins of probability."""

    examples: NDArray[Any]
    expected: NDArray[Any]
    observed: NDArray[Any]
    variance: NDArray[Any]

    @classmethod
    def of(cls, is_true: NDArray[np.bool_], chances: Doubles) -> "Reliability":
        bins = (chances * CALIBRATION_BINS).astype(int).clip(0, CALIBRATION_BINS - 1)
        summed = (None, chances, is_true, chances * (1 - chances))
        return cls(*(np.bincount(bins, each) for each in summed))

    @property
    def error(self) -> float:
        """The expected calibration error of Naeini et al. 2015."""
        return float(np.abs(self.observed - self.expected).sum() / self.examples.sum())

    @property
    def chance_error(self) -> float:
        """The mean error that exact probabilities would have on so few examples."""
        return float(np.sqrt(2 / math.pi * self.variance.clip(0)).sum() / self.examples.sum())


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


def of_rankings(rankings: list[Ranking]) -> dict[str, float]:
    """The means over the classes that are present, each against the rest."""
    areas = [each.auc for each in rankings if each.has_both_kinds]
    precisions = [each.average_precision for each in rankings if each.hits[-1]]
    return {
        "auc": float(np.mean(areas or 0.5)),
        "average_precision": float(np.mean(precisions or 0)),
    }


def of_counts(counts: Counts, positive: int | None) -> dict[str, float]:
    """Means are over the classes that are present or predicted."""
    counted = counts.actual + counts.predicted > 0
    own = counted if positive is None else [positive]
    found = {"precision": counts.precision[own], "recall": counts.recall[own]}
    if positive is not None:
        found["positive_f1"] = counts.f1[own]
    return {name: float(each.mean()) for name, each in (found | {"f1": counts.f1[counted]}).items()}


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
