"""The size of the report of a run with 100,000 individuals, and the time to write it.

    python benchmarks/report.py FOLDER

FOLDER gets the workspace and the pages. Both searches are real, with very little training.
"""

import sys
from pathlib import Path
from time import monotonic

import numpy as np
from common import show
from sklearn.datasets import load_digits

import phylon

folder, digits = Path(sys.argv[1]), load_digits()
common = {"workspace": folder / "workspace", "mlflow": False, "final_epochs": 5}
searches = {
    # Networks of thousands of connections, in one long line of descent.
    "greedy": {
        "data": (digits.data, digits.target),
        "population": 201,
        "phases": 170,
        "stale_phases": 170,
        "sample_rows": 32,
        "trial_epochs": 2,
    },
    # A wide family, in which crossover makes most early individuals ancestors of the champion.
    "sdag": {
        "data": "sine-cosine",
        "strategy": "sdag",
        "population": 200,
        "generations": 560,
        "learning_rounds": 1,
        "max_params": 60,
    },
}
rows = []
for name, settings in searches.items():
    run = phylon.evolve(name=name, **common, **settings)
    began = monotonic()
    page = run.report(folder)
    seconds, summary = monotonic() - began, run.summary()
    rows.append(
        {
            "run": name,
            "individuals": f"{summary['individuals']:,}",
            "mean params": f"{np.mean(run.table('population').params):,.0f}",
            "page, MB": f"{page.stat().st_size / 1e6:.1f}",
            "seconds to write": f"{seconds:.0f}",
        }
    )
show(rows)
