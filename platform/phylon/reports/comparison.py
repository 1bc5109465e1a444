"""The report that compares several runs, or the trials of a sweep."""

from collections.abc import Mapping, Sequence

from sqlalchemy.orm import Session

from phylon.interfaces.family import Row
from phylon.reports import figures, score_by_cost, sweep_verdict
from phylon.reports.figures import BLUE, GREY, ORANGE, Sized, figure, text, thinned, trace
from phylon.reports.page import Page, Panel, about_data, shown
from phylon.store import queries
from phylon.store.models import RunRow
from phylon.store.sweep_store import SweepStore

MOST_TRIALS = 40
COUNTS = ("params", "evaluations", "compute", "seconds")


def of_runs(session: Session, runs: Sequence[RunRow]) -> Page:
    summaries = [queries.summary(session, run) for run in runs]
    scores = [queries.valid_metrics(session, run.id) for run in runs]
    shared = (name for name in ("accuracy", "rmse") if all(name in own for own in scores if own))
    metric = next(shared, "loss")
    differing = [
        name
        for name in {name: None for run in runs for name in run.settings}
        if len({shown(run.settings[name]) for run in runs if name in run.settings}) > 1
    ]
    table = [
        {
            "run": each["name"],
            "status": each["status"],
            f"validation {metric}": own.get(metric),
            f"test {metric}": (each["test"] or {}).get(metric),
            "params": _params(session, run, each),
            "evaluations": each["evaluations"],
            "seconds": each["seconds"],
        }
        | {name: each["settings"].get(name) for name in differing}
        for run, each, own in zip(runs, summaries, scores, strict=True)
    ]
    points = [
        Sized(row["params"], own[metric], text(row["run"]))
        for row, own in zip(table, scores, strict=True)
        if own and row["params"]
    ]
    about = about_data(summaries[0])
    if len({run.dataset for run in runs}) > 1:
        about = "These runs have different data or splits, so their scores compare poorly."
    note = "With the settings that differ. Choose by validation, so that a test score stays honest."
    panels = [
        Panel("runs", "Runs", note, table=table, is_wide=True),
        *score_by_cost.panels(session, {run.name: [run] for run in runs}, metric),
        _size(points, metric, None),
    ]
    return Page(f"{len(runs)} runs compared", about, {}, panels)


def _params(session: Session, run: RunRow, summary: Row) -> int | None:
    """The size of the network that was scored. In a reopened run, it may not be the champion."""
    finals = queries.finished_finals(session, run.id)
    model = finals[-1][1].params if finals else None
    return model or (summary["champion"] or {}).get("params")


def of_sweep(sweep_store: SweepStore, summary: Row) -> Page:
    """Only the best trial's test score is shown, so that no choice is based on test scores."""
    metric, trials, best = summary["metric"], summary["trials"], summary["best"]
    ranked = [trial for trial in trials if trial["rank"]]
    swept = list({name: None for trial in trials for name in trial["settings"]})
    table = [
        {"rank": trial["rank"] or trial["status"], "trial": trial["trial"]}
        | {name: _setting(trial, name) for name in swept}
        | {metric: trial["mean"], "± sd": trial["spread"]}
        | {name: trial[name] and round(trial[name]) for name in COUNTS}
        for trial in trials
    ]
    facts = {"trials": shown(len(trials)), "seeds": shown(len(summary["seeds"]))}
    if best:
        scores = {
            f"its validation {metric}": ranked[0]["mean"],
            f"its test {metric}": best["test"],
        }
        found = {name: shown(value) for name, value in scores.items() if value is not None}
        facts = {"best trial": str(best["trial"]), **found, "its best run": best["run"]} | facts
    runs = {run.name: run for run in sweep_store.runs().values()}
    groups = {_label(t): [runs[name] for name in t["runs"] if name in runs] for t in trials}
    with sweep_store.store.database.read() as session:
        progress = score_by_cost.panels(session, groups, metric)
        data = next((about_data(queries.summary(session, run)) for run in runs.values()), "")
    points = [Sized(round(t["params"]), t["mean"], text(_label(t))) for t in ranked if t["params"]]
    better = "Lower" if summary["direction"] == "minimize" else "Higher"
    note = f"Validation {metric}, as the mean over the seeds. {better} is better."
    title, shares = sweep_verdict.importance(summary)
    panels = [
        Panel("ranking", "Ranking", note, table=table, is_wide=True) if table else None,
        *progress,
        _trials(ranked, metric) if ranked else None,
        _size(points, metric, next(iter(points), None)),
        *(_by_setting(count, name, ranked, metric) for count, name in enumerate(swept)),
        _importance(title, shares) if shares else None,
    ]
    about = "\n".join([" ".join(sweep_verdict.sentences(summary)), data]).strip()
    return Page(f"Sweep {summary['name']}", about, facts, panels)


def _label(trial: Row) -> str:
    return f"trial {trial['trial']}: {sweep_verdict.settings_of(trial)}".removesuffix(": ")


def _setting(trial: Row, name: str) -> object:
    value = trial["settings"].get(name, "")
    return "auto" if value is None else value


def _size(points: Sequence[Sized], metric: str, best: Sized | None) -> Panel | None:
    if not points:
        return None
    chart = figures.against_size(points, metric, best, "best")
    return Panel("size", "Score against size", "Nothing smaller beats the front.", chart)


def _trial_chart(
    places: Sequence[object], trials: Sequence[Row], along: str, metric: str, axis: Row
) -> Row:
    """Each trial's mean, and the scores of its seeds."""
    pairs = list(zip(places, trials, strict=True))
    seeds = thinned([(place, score) for place, trial in pairs for score in trial["scores"]])

    def means(name: str, own: Sequence[tuple[object, Row]], colour: str) -> Row:
        labels = [text(_label(trial)) for _, trial in own]
        x, y = [place for place, _ in own], [trial["mean"] for _, trial in own]
        return trace(name, x, y, colour, mode="markers", text=labels, marker={"size": 10})

    traces = [
        trace("a seed", (x for x, _ in seeds), (y for _, y in seeds), GREY, mode="markers"),
        means("a trial's mean", pairs, BLUE),
        means("the best", [pair for pair in pairs if pair[1]["rank"] == 1], ORANGE),
    ]
    yaxis = figures.score_axis(metric, [score for _, score in seeds])
    return figure(traces, along, f"validation {metric}", xaxis=axis, yaxis=yaxis)


def _trials(ranked: Sequence[Row], metric: str) -> Panel:
    kept = ranked[:MOST_TRIALS]
    axis = figures.labelled_axis([trial["trial"] for trial in kept])
    chart = _trial_chart(range(len(kept)), kept, "trial", metric, axis)
    note = "Where the seeds overlap, the order may be luck."
    return Panel("trials", "Trials, best first", note, chart)


def _by_setting(count: int, name: str, ranked: Sequence[Row], metric: str) -> Panel | None:
    own = [trial for trial in ranked if name in trial["settings"]]
    if not own:
        return None
    values = [trial["settings"][name] for trial in own]
    axis: Row
    are_numbers = all(isinstance(value, int | float) for value in values)
    if are_numbers and len(set(values)) > 8:
        places, axis = values, {"type": "log"} if max(values) > 50 * min(values) > 0 else {}
    else:
        labels = [shown(_setting(trial, name)) for trial in own]
        order = [*map(shown, sorted(set(values)))] if are_numbers else sorted(set(labels))
        places = [order.index(label) for label in labels]
        axis = figures.labelled_axis(order) | {"range": [-0.5, len(order) - 0.5]}
    chart = _trial_chart(places, own, text(name), metric, axis)
    return Panel(f"setting-{count}", f"By {name}", "The other settings vary too.", chart)


def _importance(title: str, shares: Mapping[str, float]) -> Panel:
    bars = {"type": "bar", "orientation": "h", "x": [*shares.values()], "marker": {"color": BLUE}}
    axis = figures.labelled_axis(list(shares)) | {"autorange": "reversed"}
    chart = figure([bars], "share of the variance", "", xaxis={"tickformat": ".0%"}, yaxis=axis)
    return Panel("importance", title, "By fANOVA. With few trials it measures noise.", chart)
