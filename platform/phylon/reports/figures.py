"""Helpers that build the reports' Plotly figures."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from phylon.interfaces.family import LOWER_IS_BETTER, Row
from phylon.utils.escaping import plain

Figure = dict[str, Any]
T = TypeVar("T")

BLUE, ORANGE, GREY, GREEN = "#2b6cb0", "#dd6b20", "#a0aec0", "#2f855a"
PALETTE = (
    *(BLUE, ORANGE, GREEN, "#9f46c9", "#c53030"),
    *("#0e9aa7", "#b7791f", "#d53f8c", "#4a5568", "#7cb518"),
)
MOST_POINTS = 2000


class Sized(NamedTuple):
    size: int
    score: float
    label: str


def text(value: object, longest: int = 60) -> str:
    """Plotly reads tags in its labels, and users' names must stay text."""
    whole = plain(str(value))
    return html.escape(whole[: longest - 1] + "…" if len(whole) > longest else whole, quote=False)


def thinned(items: Sequence[T], most: int = MOST_POINTS) -> list[T]:
    """At most `most`, evenly spaced, with the last among them."""
    return list(items[:: -math.ceil(len(items) / most)][::-1]) if items and most > 0 else []


def trace(name: str, x: Iterable[Any], y: Iterable[Any], colour: str, **more: Any) -> Figure:
    """A line, unless `mode` says otherwise. A single point would make no line."""
    xs = list(x)
    base = {"name": name, "x": xs, "y": list(y), "mode": "lines" if xs[1:] else "markers"}
    line, marker = ({"color": colour} | more.pop(part, {}) for part in ("line", "marker"))
    return base | {"line": line, "marker": marker} | more


def series(name: str, rows: Sequence[Row], x: str, y: str, colour: str, **more: Any) -> Figure:
    """One column of the rows against another."""
    kept = thinned(rows)
    return trace(name, (row[x] for row in kept), (row[y] for row in kept), colour, **more)


def figure(traces: Sequence[Figure], x: str, y: str, **layout: Any) -> Figure:
    for axis, title in (("xaxis", x), ("yaxis", y)):
        layout[axis] = {"title": {"text": title}} | layout.get(axis, {})
    return {"data": list(traces), "layout": layout}


def log_axis(span: float) -> Figure:
    """`span` is the largest value over the least. Plotly's own ticks read 2, 5, 10, 2, 5."""
    steps = (1, 3) if span < 3000 else (1,)
    ticks = [step * 10**power for power in range(-3, 12) for step in steps]
    return {"type": "log", "tickvals": ticks, "tickformat": "~s"}


def labelled_axis(labels: Sequence[object], longest: int = 24) -> Figure:
    """Ticks from 0 with these labels, which Plotly would otherwise read as numbers or dates."""
    return {"tickvals": list(range(len(labels))), "ticktext": [text(x, longest) for x in labels]}


def counting_axis(last: int) -> Figure:
    return {"dtick": 1} if last < 8 else {}


def score_axis(metric: str, scores: Sequence[float], room: float = 0.1) -> Figure:
    """For an accuracy. Around equal scores, Plotly's own axis would run from 0 to 200%."""
    if "accuracy" not in metric or not scores:
        return {}
    margin = max(room * (max(scores) - min(scores)), 0.005)
    ends = [max(min(scores) - margin, -0.005), min(max(scores) + margin, 1.005)]
    return {"tickformat": "~%", "range": ends}


def pareto_front(points: Iterable[Sized], metric: str) -> list[Sized]:
    """The points that score better than every smaller one, smallest first."""
    sign, front = -1 if metric in LOWER_IS_BETTER else 1, list[Sized]()
    for point in sorted(points, key=lambda each: (each.size, -sign * each.score)):
        if not front or sign * point.score > sign * front[-1].score:
            front.append(point)
    return front


def against_size(
    points: Sequence[Sized], metric: str, best: Sized | None, name: str, unit: str = "parameters"
) -> Figure:
    def marks(title: str, own: Sequence[Sized], colour: str, **more: Any) -> Figure:
        sizes, scores, labels = zip(*own, strict=True)
        hover = "%{text}<br>%{x:,} " + unit + "<br>%{y:.4g}<extra></extra>"
        return trace(title, sizes, scores, colour, text=labels, hovertemplate=hover, **more)

    front = thinned(pareto_front(points, metric))
    traces = [
        marks("all", thinned(points), GREY, mode="markers", marker={"opacity": 0.6}),
        marks("Pareto front", front, BLUE, mode="lines+markers", line={"shape": "hv"}),
    ]
    if best:
        traces.append(marks(name, [best], ORANGE, marker={"symbol": "star", "size": 15}))
    sizes = [point.size for point in points]
    span = max(sizes) / max(1, min(sizes))
    scale = log_axis(span) if span > 20 else {}
    yaxis = score_axis(metric, [point.score for point in points])
    return figure(traces, unit, f"validation {metric}", xaxis=scale, yaxis=yaxis)
