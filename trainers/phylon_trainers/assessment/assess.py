"""Putting a model's assessment together, for any kind of data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon.interfaces.assessment import Assessment
from phylon_trainers.assessment import cautions, curves, examples
from phylon_trainers.assessment.comparison import compare
from phylon_trainers.assessment.examples import Names
from phylon_trainers.assessment.intervals import Jackknife, intervals
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.thresholds import Rule

SECONDS = 1.5  # about what it takes, since each of its parts works on a sample of bounded size


@dataclass(frozen=True)
class HeldOut:
    """A model's answers, with what their data source knows of the examples."""

    answers: Answers
    split: str
    names: Names
    targets: Sequence[str]
    # Only a test split has these: validation data has chosen the model, and would flatter it.
    groups: NDArray[Any] | None = None
    weights: NDArray[Any] | None = None  # of the rows, if the model was trained with such
    baselines: Mapping[str, Answers] = field(default_factory=dict)
    importances: Mapping[str, float] = field(default_factory=dict)


def assess(held_out: HeldOut, rule: Rule | None) -> tuple[Assessment, list[int]]:
    """Also gives the position of the example of each of its `mistakes`."""
    answers, split = held_out.answers, held_out.split
    findings: dict[str, Any] = {"examples": len(answers), "targets": list(held_out.targets)}
    warnings: list[str] = []
    if held_out.groups is not None:
        of_test, warnings = _of_test(held_out, held_out.groups)
        findings |= of_test
    warnings += cautions.of_threshold(rule, answers, findings.get("intervals", {}))
    warnings += cautions.never_predicted(answers, split)
    if answers.classes:
        findings |= _of_classes(answers)
    worst = examples.mistakes(answers, held_out.names, held_out.targets)
    charts = {"split": split, "count": len(answers), **curves.of(answers)}
    charts["mistakes"] = [each._asdict() for each in worst.values()]
    rows = examples.rows(answers, held_out.names, held_out.targets)
    findings["warnings"] = warnings
    return Assessment(findings, charts, split, rows, held_out.importances), list(worst)


def _of_test(held_out: HeldOut, groups: NDArray[Any]) -> tuple[dict[str, Any], list[str]]:
    answers, scores = held_out.answers, {n: e.metrics() for n, e in held_out.baselines.items()}
    scores = {name: own for name, own in scores.items() if all(map(math.isfinite, own.values()))}
    few = [*cautions.too_few(answers, len(np.unique(groups)))]
    if len(answers) < 2:
        return {"baselines": scores}, few
    jackknife = Jackknife.of(answers, groups)
    found = intervals(answers, jackknife)
    found = {name: ends for name, ends in found.items() if all(map(math.isfinite, ends))}
    weights, others = held_out.weights, held_out.baselines
    compared = {name: compare(answers, others[name], jackknife, weights) for name in scores}
    warnings = [*cautions.of_comparisons(compared, answers, held_out.targets, weights is not None)]
    if any(each.is_better for each in compared.get("trivial", ())):
        warnings += cautions.one_column(held_out.importances)
    return {"intervals": found, "baselines": scores}, warnings + few


def _of_classes(answers: Answers) -> dict[str, Any]:
    counts, positive = answers.counts(), answers.positive
    columns = {"examples": counts.actual, "precision": counts.precision, "recall": counts.recall}
    columns["f1"] = counts.f1
    return {
        "positive_class": None if positive is None else answers.classes[positive],
        "threshold": answers.decision.threshold,
        "classes": [
            {"class": name} | {column: own[at].item() for column, own in columns.items()}
            for at, name in enumerate(answers.classes)
        ],
    }
