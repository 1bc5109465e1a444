"""A database of a million individuals, beside the same one with a thousand.

    python benchmarks/scale.py [SQLite|PostgreSQL] [INDIVIDUALS]

One `aging` run holds them all, with MLflow on and a fitness that is arithmetic.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import monotonic

import numpy as np
import psutil
from common import new_workspace, show

import phylon

POPULATION = 200
PAGE = (Path(__file__).parents[1] / "docs" / "sql.md").read_text()
ANCESTORS = re.search(r"All ancestors.*?```sql\n(.*?)```", PAGE, re.DOTALL)[1]
# It ends as a kill would, once the next generation is committed.
RESUME = (
    "import os, phylon; phylon.resume('line', generations=10**6, callbacks=[lambda _: os._exit(0)])"
)


def seconds(workspace: Path, *words: str) -> str:
    variables = {"PHYLON_WORKSPACE": str(workspace), "PYTHONPATH": sys.path[-1]}
    times = []
    for _ in range(3):
        began = monotonic()
        command = [sys.executable, *words]
        subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
        times.append(monotonic() - began)
    return f"{median(times):.2f}"


def ancestors(opened: phylon.Workspace, run: str) -> str:
    began = monotonic()
    found = opened.sql(ANCESTORS.replace("digits-1", run))
    return f"{monotonic() - began:.2f} ({len(found):,} rows)"


def readings(workspace: Path) -> dict[str, str]:
    opened = phylon.Workspace(workspace)
    return {
        "individuals": f"{opened.run('line').summary()['individuals']:,}",
        "ancestors": ancestors(opened, "line"),
        "resume": seconds(workspace, "-c", RESUME),
        "runs": seconds(workspace, "-m", "phylon_cli", "runs"),
        "show": seconds(workspace, "-m", "phylon_cli", "show", "line"),
    }


database, individuals = [*sys.argv[1:], "SQLite"][0], int([*sys.argv[2:], 1_000_000][0])
with new_workspace(database) as workspace:
    sizes = {"population": POPULATION, "children_per_generation": POPULATION}
    common = {"workspace": workspace, "final_epochs": 0}
    phylon.evolve("free-toy", name="line", strategy="aging", generations=5, **sizes, **common)
    rows, marks, process = [readings(workspace)], [], psutil.Process()

    def mark(progress: phylon.Progress) -> None:
        marks.append((monotonic(), process.memory_info().rss / 1e6))

    generations = individuals // POPULATION
    phylon.resume("line", generations=generations, workspace=workspace, callbacks=[mark])
    rows.append(readings(workspace))
    show(rows)
    tenths = np.array_split(np.array(marks), 10)
    show(
        [
            {
                "tenth of the run": number,
                "ms a generation": f"{1000 * np.diff(tenth[:, 0]).mean():.0f}",
                "coordinator, MB": f"{tenth[:, 1].max():.0f}",
            }
            for number, tenth in enumerate(tenths, 1)
        ]
    )
    # With crossover, most early individuals are ancestors of the champion.
    phylon.evolve("free-toy", name="web", population=100, generations=100, **common)
    print(
        "Ancestors in an `sdag` run of 100 by 100:", ancestors(phylon.Workspace(workspace), "web")
    )
