"""The architecture searchers on NAS-Bench-201's CIFAR-10 scores, each seed as a recorded run.

    python benchmarks/nasbench.py FOLDER [METHOD ...]

A run's best after 100 and after 200 distinct cells is read from SQL, and only that cell's test
accuracy is looked up. The methods' defaults were chosen on seeds from 1,000 up.
"""

import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import NamedTuple

from common import on_every_core, show, spread

import phylon
from phylon.genomes.cells.space import CellSpace
from phylon_trainers.lookup import nasbench

SEEDS, BUDGETS = range(100), (100, 200)
METHODS = {
    "random": {"population": 50},
    "aging": {"population": 10, "sample_size": 3, "children_per_generation": 1},
    **{name: {} for name in ("sdag", "autocnn", "nsga2", "reinforce", "pnas", "nasbot")},
}
IN_ORDER = "SELECT genome FROM population GROUP BY genome ORDER BY MIN(individual)"


class Searched(NamedTuple):
    cells: list[str]
    seconds: float


def search(folder: Path, method: str, seed: int) -> Searched:
    began = monotonic()
    with TemporaryDirectory() as workspace:
        run = phylon.evolve(
            folder,
            strategy=method,
            seed=seed,
            workspace=workspace,
            # A limit on evaluations would stop short, at the last whole generation.
            evaluations=2 * max(BUDGETS),
            callbacks=[lambda progress: progress.evaluations >= max(BUDGETS)],
            final_epochs=0,
            mlflow=False,
            **METHODS[method],
        )
        specs = run.table("genomes").set_index("hash")["spec"]
        tried = phylon.Workspace(workspace).sql(IN_ORDER)
    cells = [CellSpace().load(specs[row["genome"]]).name for row in tried]
    return Searched(cells, monotonic() - began)


def main(folder: Path, methods: list[str]) -> None:
    valid = nasbench.read(folder / nasbench.SHORT, "cifar10-val")
    test = nasbench.read(folder / nasbench.FULL, "cifar10-test")
    top, rows = max(valid.values()), []
    for method in methods:
        runs = on_every_core(search, [(folder, method, seed) for seed in SEEDS])
        rows.append({"method": method})
        for budget in BUDGETS:
            best = [max(run.cells[:budget], key=valid.__getitem__) for run in runs]
            rows[-1][f"regret at {budget}"] = spread([top - valid[cell] for cell in best], 2)
            rows[-1][f"test at {budget}"] = spread([test[cell] for cell in best], 2)
        rows[-1]["ended early"] = sum(len(run.cells) < max(BUDGETS) for run in runs)
        rows[-1]["seconds a run"] = f"{statistics.median(run.seconds for run in runs):.1f}"
        show(rows[-1:])
    show(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(METHODS))
