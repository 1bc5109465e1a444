"""The panels that show what a trained model got right and wrong."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from phylon.reports.figures import BLUE, GREY, figure, labelled_axis, text, trace
from phylon.reports.page import Panel
from phylon.utils.names import first_few

MOST_CLASSES, MOST_TARGETS = 30, 8
SPLITS = {"test": "test", "valid": "validation"}


def panels(answers: Mapping[str, Any], names: Sequence[str]) -> list[Panel]:
    if not answers:
        return []
    about = f"The trained model on the {answers['count']:,} {SPLITS[answers['split']]} examples"
    if "confusion" in answers:
        return [_confusion(answers["confusion"], names, about, never_predicted(answers, names))]
    pairs = zip(names[:MOST_TARGETS], answers["actual"], answers["predicted"], strict=False)
    return [
        _against_actual(count, name, actual, predicted, about, answers["count"])
        for count, (name, actual, predicted) in enumerate(pairs)
    ]


def never_predicted(answers: Mapping[str, Any], classes: Sequence[str]) -> str | None:
    """A warning about the classes that have examples in `answers` and are never predicted."""
    examples, predicted = Counter[int](), set()
    for actual, prediction, count in answers.get("confusion", ()):
        examples[actual] += count
        predicted.add(prediction)
    missed = [label for label, _ in examples.most_common() if label not in predicted]
    if not missed:
        return None
    names = first_few([repr(classes[label]) for label in missed])
    subject, verb = ("class", "is") if len(missed) == 1 else ("classes", "are")
    return (
        f"The {subject} {names} {verb} never predicted, so the model misses all "
        f"{sum(examples[label] for label in missed):,} of those among the {answers['count']:,} "
        f"{SPLITS[answers['split']]} examples. Judge it by balanced_accuracy, and not by accuracy. "
        "To find a rare class, raise its weight with --set class_weight=balanced (or "
        "CLASS:WEIGHT), or add examples of it. If it is not rare, train for longer."
    )


def _confusion(
    cells: Sequence[Sequence[int]], names: Sequence[str], about: str, caution: str | None
) -> Panel:
    counts = {(actual, predicted): count for actual, predicted, count in cells}
    totals, mistakes = Counter[int](), Counter[int]()
    for (actual, predicted), count in counts.items():
        totals[actual] += count
        if actual != predicted:
            mistakes.update({actual: count, predicted: count})
    kept = sorted(sorted(range(len(names)), key=lambda each: -mistakes[each])[:MOST_CLASSES])
    if len(kept) < len(names):
        about += f", for the {len(kept)} of {len(names):,} classes that it confuses most"
    grid = [[counts.get((actual, predicted), 0) for predicted in kept] for actual in kept]
    heatmap = {
        "type": "heatmap",
        "z": [[n / (totals[a] or 1) for n in row] for a, row in zip(kept, grid, strict=True)],
        "text": [[str(count or "") for count in row] for row in grid],
        "hovertext": [[f"{text(names[a])} as {text(names[p])}" for p in kept] for a in kept],
        "texttemplate": "%{text}",
        "hovertemplate": "%{hovertext}: %{z:.1%}<extra></extra>",
        "colorscale": [[0, "#ffffff"], [0.1, "#dbeafe"], [1, BLUE]],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
    }
    axis = labelled_axis([names[each] for each in kept]) | {"showgrid": False}
    layout = {"xaxis": axis, "yaxis": axis | {"autorange": "reversed"}}
    chart = figure([heatmap], "predicted", "actual", height=max(340, 22 * len(kept)), **layout)
    note = f"{about}. Colour is the share of a row. {caution or ''}".rstrip()
    return Panel("answers-0", "Confusion matrix", note, chart)


def _against_actual(
    count: int, name: str, actual: list[float], predicted: list[float], about: str, total: int
) -> Panel:
    ends = [min(*actual, *predicted), max(*actual, *predicted)]
    traces = [
        trace("exact", ends, ends, GREY, line={"dash": "dot"}, hoverinfo="skip"),
        trace("", actual, predicted, BLUE, mode="markers", marker={"opacity": 0.5}),
    ]
    chart = figure(traces, f"actual {text(name)}", "predicted", showlegend=False)
    about += f", of which {len(actual):,} are drawn." if len(actual) < total else "."
    return Panel(f"answers-{count}", f"Predicted against actual: {name}", about, chart)
