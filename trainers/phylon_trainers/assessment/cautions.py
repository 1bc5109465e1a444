"""The warnings that are stored with a model."""

from collections.abc import Iterator, Mapping, Sequence

from phylon.interfaces.assessment import SPLITS
from phylon.interfaces.progress import significant
from phylon.utils.names import first_few
from phylon_trainers.assessment.comparison import Comparison
from phylon_trainers.assessment.intervals import Interval
from phylon_trainers.common.answers import Answers
from phylon_trainers.common.thresholds import TARGETS, Rule

FEW_EXAMPLES, FEW_GROUPS, FEW_OF_A_CLASS = 100, 20, 10
MAIN_COLUMN_SHARE, FEWEST_COLUMNS = 0.9, 3


def of_comparisons(
    found: Mapping[str, Sequence[Comparison]],
    answers: Answers,
    targets: Sequence[str],
    is_weighted: bool,
) -> Iterator[str]:
    """By baseline, `found` has a comparison for each target."""
    is_amount, warned = answers.is_regression, set[int]()
    metric = "weighted " * is_weighted + ("rmse" if is_amount else "loss")
    others = {
        "trivial": f"always predicting {'the mean' if is_amount else 'the most common class'}",
        "linear": f"a {'linear' if is_amount else 'logistic'} regression",
        "parent": "the one that it was trained from",
    }
    for name in (name for name in others if name in found):
        # Where no lead could be seen anyway, only a clear loss is worth saying.
        needs_lead = name == "trivial" or (name == "linear" and len(answers) >= FEW_EXAMPLES)
        failed = [
            at
            for at, own in enumerate(found[name])
            if own.is_worse or (needs_lead and not own.is_better and at not in warned)
        ]
        if not failed:
            continue
        warned.update(failed)
        first, names = found[name][failed[0]], [repr(targets[at]) for at in failed]
        is_worse = all(found[name][at].is_worse for at in failed)
        subject = f"For {first_few(names)}, the model" if targets[1:] else "The model"
        text = (
            f"{subject} is {'worse' if is_worse else 'not shown to be better'} than {others[name]}"
        )
        text += f": its test {metric}{f' on {names[0]}' * bool(names[1:])} is "
        text += f"{significant(first.own)}, against {significant(first.other)}"
        text += "." if first.is_worse else ", and that gap may be chance."
        yield f"{text} Do not rely on those predictions." if name == "trivial" else text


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


def of_threshold(
    rule: Rule | None, answers: Answers, intervals: Mapping[str, Interval]
) -> Iterator[str]:
    hits = answers.decision.validation_hits
    if rule and rule.name and hits is not None and hits < FEW_OF_A_CLASS:
        yield (
            f"The threshold for {rule} finds only {hits} of the validation examples of the "
            "positive class, which is too few to choose it by. Ask for less, add examples, or "
            "give a probability."
        )
    elif rule and rule.value and rule.name in TARGETS and rule.name in intervals:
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
                f"{importance / total:.0%} of the importance. Check that its value is known "
                "before the target is. If it is not, --drop it and evolve again."
            )
