"""What a user must be told of a run that ended without an error."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

MOST_NAMED = 5


def no_child_judged(limit: str, run: str) -> str:
    return (
        f"The limit on {limit} ended the search before any child was judged, so nothing has "
        f"evolved: the champion is from generation 0. To go on, resume {run} with a higher "
        f"--{limit}."
    )


def never_predicted(answers: Mapping[str, Any], classes: Sequence[str]) -> str | None:
    """Of the classes that have examples among a model's `answers`, and that it never gives."""
    examples, predicted = Counter[int](), set()
    for actual, prediction, count in answers.get("confusion", ()):
        examples[actual] += count
        predicted.add(prediction)
    missed = [label for label, _ in examples.most_common() if label not in predicted]
    if not missed:
        return None
    names = ", ".join(repr(classes[label]) for label in missed[:MOST_NAMED])
    if len(missed) > MOST_NAMED:
        names += f" and {len(missed) - MOST_NAMED:,} more"
    subject, verb = ("class", "is") if len(missed) == 1 else ("classes", "are")
    split = "test" if answers["split"] == "test" else "validation"
    return (
        f"The {subject} {names} {verb} never predicted, so the model misses all "
        f"{sum(examples[label] for label in missed):,} of those among the {answers['count']:,} "
        f"{split} examples. Judge it by balanced_accuracy, and not by accuracy. To find a rare "
        "class, raise its weight with --set class_weight=balanced (or CLASS:WEIGHT), or add "
        "examples of it. If it is not rare, train for longer."
    )
