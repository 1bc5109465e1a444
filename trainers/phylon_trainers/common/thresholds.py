"""The setting `decision_threshold`, and choosing a threshold on validation data."""

import math
import re
from typing import NamedTuple

import numpy as np

from phylon_trainers.common.metrics import Counts, Doubles, Ranking

METRICS = ("accuracy", "balanced_accuracy", "f1", "positive_f1")
TARGETS = ("recall", "precision")
RULE = re.compile(r"(?:([a-z_]+)\s*(?::|>?=|\s)\s*)?([\d.e+-]+)\s*(%?)")


class Rule(NamedTuple):
    name: str  # empty for a threshold that is given
    value: float | None = None

    @classmethod
    def parse(cls, text: str) -> "Rule":
        if (text := text.strip().lower()) in METRICS:
            return cls(text)
        if match := RULE.fullmatch(text):
            name, value = match[1] or "", float(match[2]) / (100 if match[3] else 1)
            is_share = name in TARGETS and 0 < value <= 1
            if is_share or 0 < value < {"": 1, "cost": math.inf}.get(name, 0):
                return cls(name, value)
        raise ValueError("expected a probability between 0 and 1, a metric, a target or a cost")

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part).removesuffix(".0")

    def threshold(self, ranking: Ranking) -> float:
        """It lies half-way between two scores, so that rounding changes no prediction."""
        if not self.name or not ranking.has_both_kinds:
            return self.value if self.value and not self.name else 0.5
        # The first choice predicts the positive class for no example, and the last for all.
        edges = np.concatenate([[1], ranking.scores, [0]])
        choices, merits = (edges[:-1] + edges[1:]) / 2, self._merits(ranking)
        best = choices[merits >= merits.max() - 1e-12]
        return float(best[np.abs(best - 0.5).argmin()])

    def _merits(self, ranking: Ranking) -> Doubles:
        hits, alarms = np.append(0, ranking.hits), np.append(0, ranking.false_alarms)
        positives, negatives = hits[-1], alarms[-1]
        misses, passes = positives - hits, negatives - alarms
        counts = Counts(
            np.stack([hits, passes]),
            np.array([[positives], [negatives]]),
            np.stack([hits + alarms, misses + passes]),
        )
        recall, precision, value = counts.recall[0], counts.precision[0], self.value or 0.0
        merits = {
            "accuracy": hits + passes,
            "balanced_accuracy": counts.recall.sum(0),
            "f1": counts.f1.sum(0),
            "positive_f1": counts.f1[0],
            "cost": -(value * misses + alarms),
            # With the fewest false alarms, or the most hits, among those that reach the target.
            "recall": np.where(recall >= value, -alarms + recall / 2, -np.inf),
            "precision": np.where(precision >= value, 1 + hits + precision / 2, precision),
        }
        return np.asarray(merits[self.name], float)
