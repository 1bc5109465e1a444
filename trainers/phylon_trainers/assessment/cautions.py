"""The warnings that are stored with a model."""

from collections.abc import Iterator, Mapping

from phylon.interfaces.assessment import SPLITS
from phylon.interfaces.progress import significant
from phylon.utils.names import first_few
from phylon_trainers.assessment.comparison import Comparison
from phylon_trainers.assessment.intervals import Interval
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.thresholds import TARGETS, Rule

FEW_EXAMPLES, FEW_GROUPS, FEW_OF_A_CLASS = 100, 20, 10
MAIN_COLUMN_SHARE, FEWEST_COLUMNS = 0.9, 3


def of_comparisons(answers: Answers, found: Mapping[str, Comparison], few: bool) -> Iterator[str]:
    """Where no lead can be seen anyway, only a clear loss to the linear model is worth saying."""

    def text(name: str, other: str) -> str:
        own = found[name]
        verdict = "worse than" if own.is_worse else "not shown to be better than"
        scores = f"{significant(own.own)}, against {significant(own.other)}"
        return f"The model is {verdict} {other}: its test {own.metric} is {scores}."

    if "trivial" in found and not found["trivial"].is_better:
        answer = "the mean" if answers.is_regression else "the most common class"
        yield f"{text('trivial', f'always predicting {answer}')} Do not rely on it."
        few = True
    if (linear := found.get("linear")) and (linear.is_worse or not (linear.is_better or few)):
        model = "a linear regression" if answers.is_regression else "a logistic regression"
        yield text("linear", model)
    if "parent" in found and found["parent"].is_worse:
        yield text("parent", "the one that it was trained from")


def never_predicted(answers: Answers, split: str) -> Iterator[str]:
    if not answers.classes:
        return
    counts = answers.counts()
    by_size = (-counts.actual).argsort(kind="stable")
    if missed := [at for at in by_size if counts.actual[at] and not counts.predicted[at]]:
        names = first_few([repr(str(answers.classes[at])) for at in missed])
        subject, verb = ("class", "is") if len(missed) == 1 else ("classes", "are")
        cure = "decision_threshold=balanced_accuracy"
        cure = cure if len(answers.classes) == 2 else "class_weight=balanced"
        yield (
            f"The {subject} {names} {verb} never predicted, so the model misses all "
            f"{counts.actual[missed].sum():,} of those among the {len(answers):,} {SPLITS[split]} "
            "examples. Judge it by balanced_accuracy, and not by accuracy. To find a rare class, "
            f"use --set {cure}, or add examples of it. If it is not rare, train for longer."
        )


def too_few(answers: Answers, groups: int) -> Iterator[str]:
    found, count = None, len(answers)
    if count < FEW_EXAMPLES:
        found = f"only {count} example{'s' * (count > 1)}"
    elif groups < FEW_GROUPS:
        found = f"only {groups} group{'s' * (groups > 1)}"
    elif answers.classes and (is_rare := answers.counts().actual < FEW_OF_A_CLASS).any():
        names = first_few([repr(str(answers.classes[at])) for at in is_rare.nonzero()[0].tolist()])
        found = f"fewer than {FEW_OF_A_CLASS} examples of {names}"
    if found:
        yield (
            f"The test split has {found}, which is too few to tell how good the model is. Read "
            "the intervals as a rough guide. For a surer answer, add data or raise test_fraction."
        )


def missed_target(rule: Rule | None, intervals: Mapping[str, Interval]) -> Iterator[str]:
    if rule and rule.value and rule.name in TARGETS and rule.name in intervals:
        low, high = intervals[rule.name]
        if high < rule.value:
            yield (
                f"The threshold was chosen for a {rule.name} of {rule.value:g}, but on the test "
                f"split the {rule.name} is only {low:.2f} to {high:.2f}."
            )


def one_column(importances: Mapping[str, float]) -> Iterator[str]:
    total = sum(max(0, each) for each in importances.values())
    for name, importance in importances.items():
        if len(importances) >= FEWEST_COLUMNS and importance > MAIN_COLUMN_SHARE * total:
            yield (
                f"The model owes nearly everything to the column {name!r}, which has "
                f"{importance / total:.0%} of the importance. If its value is not known until "
                "the target is, these scores are too good: --drop it and evolve again."
            )
