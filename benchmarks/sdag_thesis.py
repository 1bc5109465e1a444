"""The SDAG thesis's findings, at the scale `cpu` of experiments/scales.toml.

    python benchmarks/sdag_thesis.py tendency DATA
    python benchmarks/sdag_thesis.py slacks DATA

Both work in the current workspace, and continue when they are run again.
"""

import runpy
import sys
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from common import show

import phylon

EXPERIMENTS = runpy.run_path(str(Path(__file__).parents[1] / "experiments" / "run.py"))
SEEDS = (0, 1, 2)
SLACKS = (0.01, 0.1, 0.4)


def tendency(data: str) -> None:
    EXPERIMENTS["perform"]("tendency", "cpu", data)


def sql(run: phylon.Run, query: str) -> Any:
    """The one value of a query on this run's rows of `population`."""
    own = f"WITH own AS (SELECT * FROM population WHERE run = '{run.name}') {query}"
    [value] = phylon.Workspace().sql(own)[0].values()
    return value


def evaluations(run: phylon.Run) -> int:
    return sql(run, "SELECT count(DISTINCT genome) FROM own")


def survivor(run: phylon.Run) -> phylon.Run:
    """The fittest of the last generation, trained. The thesis looks only at that generation."""
    best = sql(run, "SELECT individual FROM own ORDER BY generation DESC, fitness DESC LIMIT 1")
    name = f"{run.name}-last"
    return EXPERIMENTS["earlier"](name) or phylon.train(run, individual=best, name=name)


def row(method: str, runs: list[phylon.Run], trained: list[phylon.Run]) -> dict[str, str]:
    summaries = [run.summary() for run in trained]
    tests = [100 * summary["test"]["accuracy"] for summary in summaries]
    return {
        "method": method,
        "evaluations": ", ".join(str(evaluations(run)) for run in runs),
        "lowest loss": ", ".join(f"{sql(run, 'SELECT min(loss) FROM own'):.3f}" for run in runs),
        "params": f"{mean(summary['champion']['params'] for summary in summaries):,.0f}",
        "test, %": ", ".join(f"{test:.1f}" for test in tests),
        "mean ± sd": f"{mean(tests):.1f} ± {stdev(tests):.1f}",
    }


def slacks(data: str) -> None:
    """Random search gets as many genomes as SDAG with tight slacks trained with the same seed."""
    settings = EXPERIMENTS["load"]("exp02", "cpu")["settings"] | {"final_threads": 1}
    pairs = [{"mean_slack": slack, "std_slack": slack / 10} for slack in SLACKS]
    file = {"name": "slacks", "data": data, "seeds": SEEDS, "settings": settings}
    file["strategy"] = "sdag"
    trials = phylon.sweep(file | {"space": {"slacks": pairs}}).summary()["trials"]
    runs = {t["settings"]["mean_slack"]: [*map(phylon.Workspace().run, t["runs"])] for t in trials}
    drawn = []
    for seed, tight in zip(SEEDS, runs[SLACKS[0]], strict=True):
        name, once = f"random-s{seed}", {"population": evaluations(tight), "generations": 1}
        options = settings | once | {"strategy": "random", "seed": seed, "name": name}
        drawn.append(EXPERIMENTS["earlier"](name) or phylon.evolve(data, **options))

    rows = [row(f"slack {slack}, champion", runs[slack], runs[slack]) for slack in SLACKS]
    for slack in SLACKS:
        last = [survivor(run) for run in runs[slack]]
        rows.append(row(f"slack {slack}, last generation", runs[slack], last))
    show([*rows, row("random search", drawn, drawn)])


if __name__ == "__main__":
    {"tendency": tendency, "slacks": slacks}[sys.argv[1]](sys.argv[2])
