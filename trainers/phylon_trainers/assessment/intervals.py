"""95% confidence intervals, from the delete-a-group jackknife (Kott 2001).

The examples are dealt into a few parts, and the metrics are computed again without each part.
A user's group stays in one part, since its examples are not independent.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from phylon_trainers.common.answers import Answers
from phylon_trainers.common.metrics import Doubles

PARTS, CONFIDENCE = 30, 0.95
# Of a larger test split, the spread is measured on a sample, and scaled to the whole.
MOST_VALUES, FEWEST_EXAMPLES = 50_000, 2000
ERRORS, SHARES = ("loss", "rmse", "mae"), ("precision", "recall")

Interval = tuple[float, float]
Metrics = Callable[[Answers], Mapping[str, float]]


@dataclass(frozen=True)
class Jackknife:
    samples: list[NDArray[np.intp]]  # each without one part
    share: float  # of all the examples, in the parts together
    has_groups: bool

    @classmethod
    def of(cls, answers: Answers, groups: NDArray[Any]) -> "Jackknife":
        codes = np.unique(groups, return_inverse=True)[1]
        if codes.max() == 0:
            codes = np.arange(len(answers))
        most = max(FEWEST_EXAMPLES, MOST_VALUES // answers.outputs.shape[1])
        dealt = np.random.default_rng(0).permutation(codes.max() + 1)
        parts = dealt[codes] % math.ceil(PARTS * max(1, len(answers) / most))
        used = np.flatnonzero(parts < PARTS)
        samples = [used[parts[used] != part] for part in np.unique(parts[used])]
        return cls(samples, len(used) / len(answers), bool(codes.max() + 1 < len(answers)))

    @property
    def quantile(self) -> float:
        return float(stdtrit(len(self.samples) - 1, (1 + CONFIDENCE) / 2))

    def values(self, answers: Answers, metrics: Metrics) -> dict[str, Doubles]:
        found = [metrics(answers.take(rows)) for rows in self.samples]
        return {name: np.array([each[name] for each in found]) for name in found[0]}

    def standard_error(self, values: Doubles) -> float:
        return float(values.std() * math.sqrt((len(values) - 1) * self.share))


def intervals(answers: Answers, jackknife: Jackknife) -> dict[str, Interval]:
    scores, quantile, found = answers.metrics(), jackknife.quantile, {}
    for name, values in jackknife.values(answers, Answers.metrics).items():
        score, error = scores[name], jackknife.standard_error(values)
        if name.startswith(ERRORS):
            found[name] = _on_log_scale(score, quantile * error)
        elif name.startswith("r2"):
            low, high = _on_log_scale(1 - score, quantile * error)
            found[name] = 1 - high, 1 - low
        elif name == "calibration_error":  # chance can only add to it
            low = score - answers.reliability().chance_error - quantile * error
            found[name] = max(0.0, low), min(1.0, score + quantile * error)
        else:
            # A plain share of independent examples needs no estimate of its spread.
            is_share = name == "accuracy" or (name in SHARES and answers.positive is not None)
            is_known = is_share and not jackknife.has_groups and not answers.labels
            has_spread = error > 1e-9 and 0 < score < 1 and not is_known
            count = score * (1 - score) / error**2 if has_spread else _divisor(answers, name)
            found[name] = _wilson(score, count, quantile)
    return found


def _on_log_scale(score: float, margin: float) -> Interval:
    factor = math.exp(min(margin / score, 50)) if score > 0 else 1
    return score / factor, score * factor


def _wilson(share: float, count: float, quantile: float) -> Interval:
    """With the number of independent examples that has the same spread (Kish 1965)."""
    if not count:
        return 0.0, 1.0
    extra = quantile**2 / count
    centre = (share + extra / 2) / (1 + extra)
    margin = math.sqrt(extra * share * (1 - share) + extra**2 / 4) / (1 + extra)
    return min(share, max(0.0, centre - margin)), max(share, min(1.0, centre + margin))


def _divisor(answers: Answers, name: str) -> float:
    """How many examples a score rests on."""
    if answers.labels or name == "accuracy":
        return len(answers)
    counts = answers.counts()
    own = counts.predicted if name == "precision" else counts.actual
    if answers.positive is not None and name not in ("balanced_accuracy", "f1"):
        return float(own.min() if name == "auc" else own[answers.positive])
    return float((own > 0).sum() ** 2 / (1 / own[own > 0]).sum())
