"""A sweep's result."""

from phylon.interfaces.family import Row
from phylon.store import queries
from phylon.store.models import TrialRow
from phylon.store.sweep_store import SweepStore
from phylon.sweeps import margins, sampling
from phylon.sweeps.definition import Definition
from phylon.sweeps.space import Space


def summary(sweep_store: SweepStore) -> Row:
    """Complete trials come first, best first, and the smaller network wins a tie.

    Only the best trial's test score is given, so that nobody chooses a trial by its test score.
    """
    sweep, trials = sweep_store.sweep(), sweep_store.trials()
    space = Space(Definition(**sweep.definition), sweep.family)
    seeds, sign = space.definition.seeds, -1 if sweep.direction == "maximize" else 1
    params, runs = sweep_store.params(), sweep_store.runs()

    def scores(trial: TrialRow) -> list[Row]:
        return [trial.scores[str(seed)] for seed in seeds if str(seed) in trial.scores]

    def mean(trial: TrialRow, name: str) -> float | None:
        found = [score[name] for score in scores(trial) if score[name] is not None]
        return sum(found) / len(found) if found else None

    def status(trial: TrialRow) -> str:
        found = {run.status for seed in seeds if (run := runs.get((trial.number, seed)))}
        is_stopped = trial.status == "running" and "interrupted" in found and "running" not in found
        return "interrupted" if is_stopped else trial.status

    complete = sorted(
        (trial for trial in trials if trial.status == "complete"),
        key=lambda trial: (sign * float(f"{trial.value:.12g}"), mean(trial, "params") or 0),
    )
    rest = [trial for trial in trials if trial.status != "complete"]
    rows: list[Row] = [
        {
            "rank": place if trial.status == "complete" else None,
            "trial": trial.number,
            "status": status(trial),
            "settings": params[trial.number],
            "mean": trial.value,
            "spread": trial.spread,
            "scores": [score["value"] for score in scores(trial)],
            "params": mean(trial, "params"),
            **{name: mean(trial, name) for name in ("seconds", "evaluations", "compute")},
            "runs": [run.name for seed in seeds if (run := runs.get((trial.number, seed)))],
            "error": trial.error,
        }
        for place, trial in enumerate(complete + rest, 1)
    ]
    best = None
    if complete:
        run = min(scores(complete[0]), key=lambda score: sign * score["value"])["run"]
        best = {"trial": complete[0].number, "run": run, "test": mean(complete[0], "test")}
        row = next((each for each in runs.values() if each.name == run), None)
        best["warnings"] = sweep_store.store.read(queries.summary, row)["warnings"] if row else []
        best["margin"] = abs(rows[0]["mean"] - rows[1]["mean"]) if complete[1:] else None
        best["within_noise"] = margins.within_noise(rows[: len(complete)])
    return {
        "name": sweep.name,
        "data": space.definition.data,
        "sampler": space.definition.sampler,
        "seeds": list(seeds),
        "metric": sweep.metric,
        "direction": sweep.direction,
        "trials": rows,
        "best": best,
        "importance": sampling.importance(space, sweep.direction, trials),
        "mlflow_run_id": sweep.mlflow_run_id,
    }
