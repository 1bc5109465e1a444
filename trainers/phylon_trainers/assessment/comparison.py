"""Whether a model is better than another one, by the difference on the same examples."""

from dataclasses import dataclass, replace

from phylon.interfaces.family import LOWER_IS_BETTER
from phylon_trainers.assessment.intervals import Jackknife
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.decision import Decision


@dataclass(frozen=True)
class Comparison:
    """If it is neither better nor worse, the difference is within its 95% interval."""

    metric: str
    own: float
    other: float
    is_better: bool
    is_worse: bool


def compare(
    answers: Answers, others: dict[str, Answers], knife: Jackknife
) -> dict[str, Comparison]:
    """By the loss or the RMSE. A clearly higher accuracy counts as better too."""
    metric = "rmse" if answers.is_regression else "loss"
    # A threshold gives up accuracy on purpose, so here each predicts its most probable class.
    plain = [replace(each, decision=Decision()) for each in (answers, *others.values())]
    own, *scores = (each.basic_metrics() for each in plain)
    own_values, *values = (knife.values(each, Answers.basic_metrics) for each in plain)
    found = {}
    for name, theirs, their_values in zip(others, scores, values, strict=True):
        signs = {}
        for each in own.keys() & {metric, "accuracy"}:
            gain = (own[each] - theirs[each]) * (-1 if each in LOWER_IS_BETTER else 1)
            margin = knife.quantile * knife.standard_error(own_values[each] - their_values[each])
            signs[each] = (gain > margin) - (gain < -margin)
        is_better = 1 in signs.values()
        is_worse = signs[metric] == -1 and not is_better
        found[name] = Comparison(metric, own[metric], theirs[metric], is_better, is_worse)
    return found
