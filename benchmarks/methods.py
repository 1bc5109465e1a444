"""Every search method at an equal `compute`, as sweeps over `strategy`.

    python benchmarks/methods.py images cifar10-small
    python benchmarks/methods.py tables FOLDER

The sweeps are kept in the workspace, so a second call goes on from the first. Name strategies
after the data to run only those.
"""

import statistics
import sys
from pathlib import Path
from typing import Any

from common import mean, show, spread
from tables import TABLES

import phylon

FROM_SCRATCH = ("random", "aging", "sdag", "nsga2", "autocnn", "reinforce", "pnas", "nasbot")
IMAGES = {"compute": 100, "final_epochs": 10, "image_size": 16, "mlflow": False}
IMAGES |= {"candidate_images": 2000, "depths": [16, 32, 64]}
GRAPH_METHODS = ("greedy", "cascade", "node-splitting", "forward-thinking", "evolved", "neat")
SEEDS = [0, 1, 2]


def compare(name: str, data: Path, settings: dict[str, Any], methods: list[Any], seeds: list[int]):
    """The summaries of each trial's runs, by its settings."""
    file = {"name": name, "data": str(data), "seeds": seeds, "settings": settings}
    trials = phylon.sweep(file | {"space": {"method": methods}}).summary()["trials"]
    return {
        "evolved" if trial["settings"].get("evolve_layers") else trial["settings"]["strategy"]: [
            phylon.Workspace().run(run).summary() for run in trial["runs"]
        ]
        for trial in trials
    }


def images(data: Path, names: list[str]) -> None:
    methods = [
        {"strategy": name} | ({"population": 8} if name in FROM_SCRATCH else {})
        for name in names or ("greedy", *FROM_SCRATCH)
    ]
    rows = [
        {
            "method": name,
            **{s: spread([100 * run[s]["accuracy"] for run in runs], 1) for s in ("valid", "test")},
            "params": mean(run["champion"]["params"] for run in runs),
            **{key: mean(run[key] for run in runs) for key in ("evaluations", "compute")},
            "final training, s": mean(map(final_seconds, runs)),
        }
        for name, runs in compare("images", data, IMAGES, methods, SEEDS).items()
    ]
    show(rows)


def final_seconds(run: dict[str, Any]) -> float:
    genome = run["champion"]["genome"]
    trained = f"SELECT seconds FROM evaluations WHERE genome = '{genome}' AND artifact IS NOT NULL"
    return statistics.fmean(row["seconds"] for row in phylon.Workspace().sql(trained))


def error(metrics: dict[str, float]) -> float:
    return metrics["rmse"] if "rmse" in metrics else 100 * (1 - metrics["accuracy"])


def tables(folder: Path, names: list[str]) -> None:
    methods = [
        {"strategy": "forward-thinking", "evolve_layers": True}
        if n == "evolved"
        else {"strategy": n}
        for n in names or (*GRAPH_METHODS, "aging")
    ]
    found: dict[str, dict[str, list[Any]]] = {}
    for file, target in TABLES.items():
        table = Path(file).stem.replace("_", "-")
        for seed in SEEDS:  # a sweep has one split
            settings = {"target": target, "split_seed": seed, "compute": 5, "mlflow": False}
            ran = compare(f"{table}-{seed}", folder / file, settings, methods, [seed])
            for name, runs in ran.items():
                found.setdefault(name, {}).setdefault(table, []).extend(runs)
    for split in ("valid", "test"):
        show(
            [
                {split: name}
                | {t: spread([error(r[split]) for r in runs], 3) for t, runs in own.items()}
                for name, own in found.items()
            ]
        )
    every = {name: [run for runs in own.values() for run in runs] for name, own in found.items()}
    show(
        [
            {"method": name, "params": mean(run["champion"]["params"] for run in runs)}
            | {key: mean((run[key] for run in runs), 1) for key in ("evaluations", "compute")}
            for name, runs in every.items()
        ]
    )


if __name__ == "__main__":
    {"images": images, "tables": tables}[sys.argv[1]](Path(sys.argv[2]), sys.argv[3:])
