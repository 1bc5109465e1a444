"""A network's answers for labelled examples."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from phylon_trainers.common import metrics
from phylon_trainers.common.decision import Decision, usual_positive
from phylon_trainers.common.metrics import Counts, Doubles, Ranking, Reliability

TINY = 1e-300


@dataclass(frozen=True)
class Answers:
    actual: NDArray[Any]  # positions in `classes`, or else a column for each target
    outputs: Doubles  # probabilities, or the targets in their own units
    classes: Sequence[Any]
    labels: Sequence[Sequence[Any]] = ()  # of several yes/no targets: each one's no and yes
    decision: Decision = field(default_factory=Decision)

    def __len__(self) -> int:
        return len(self.actual)

    @property
    def is_regression(self) -> bool:
        return not self.classes and not self.labels

    @property
    def positive(self) -> int | None:
        return self.decision.positive

    @cached_property
    def chosen(self) -> NDArray[np.int64]:
        return self.decision.chosen(self.outputs)

    def under(self, decision: Decision) -> "Answers":
        """From the network's own outputs to those of a model with this decision."""
        if decision.positive is None:  # a model of schema 0001 has none
            decision = replace(decision, positive=usual_positive(self.classes, self.actual))
        return replace(self, outputs=decision.calibrated(self.outputs), decision=decision)

    def take(self, rows: NDArray[Any]) -> "Answers":
        return replace(self, actual=self.actual[rows], outputs=self.outputs[rows])

    def losses(self) -> Doubles:
        """Of each example, for classes."""
        return np.asarray(-np.log(self.outputs[np.arange(len(self)), self.actual].clip(TINY)))

    def counts(self) -> Counts:
        return Counts.of(self.actual, self.chosen, len(self.classes))

    def rankings(self) -> dict[int, Ranking]:
        """By position: for each label or class, or for the positive class alone."""
        if self.labels:
            columns = enumerate(zip(self.actual.T, self.outputs.T, strict=True))
            return {at: Ranking.of(own > 0.5, scores) for at, (own, scores) in columns}
        present = np.unique(self.actual).tolist() if self.positive is None else [self.positive]
        return {at: Ranking.of(self.actual == at, self.outputs[:, at]) for at in present}

    def reliability(self) -> Reliability:
        """Of the positive class or the labels, or else of each example's most probable class."""
        if self.labels:
            return Reliability.of(self.actual.ravel() > 0.5, self.outputs.ravel())
        if self.positive is None:
            return Reliability.of(self.outputs.argmax(1) == self.actual, self.outputs.max(1))
        return Reliability.of(self.actual == self.positive, self.outputs[:, self.positive])

    def basic_metrics(self) -> dict[str, float]:
        """A regression has no `loss` here, since that needs the scale on which it was trained."""
        if self.classes:
            return metrics.of_classes(self.actual, self.chosen, self.losses())
        if self.labels:
            logits = logit(self.outputs.clip(TINY, 1 - 1e-16))
            return metrics.of_labels(self.actual.astype(int), logits)
        found = metrics.of_amounts(self.actual, self.outputs, 0.0)
        return {name: value for name, value in found.items() if name != "loss"}

    def metrics(self) -> dict[str, float]:
        found = self.basic_metrics()
        if self.is_regression:
            return found
        found |= metrics.of_rankings([*self.rankings().values()])
        if self.classes:
            found |= metrics.of_counts(self.counts(), self.positive)
        return found | {"calibration_error": self.reliability().error}
