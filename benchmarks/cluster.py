"""A Dask cluster on loopback: its rows beside a local run's, and how busy a sweep keeps it.

    python benchmarks/cluster.py rows DATA
    python benchmarks/cluster.py busy

For `busy` the jobs are simulated: they sleep.
"""

import os
import sys
from itertools import pairwise
from time import monotonic, time

from common import new_workspace, show

import phylon

WORKERS = 32
# Seconds long and uneven, as candidates on CIFAR-10 are.
SLEEPING = {"job_seconds": 6.0, "job_spread": 0.7, "final_epochs": 10, "epoch_seconds": 1.5}


def rows(data: str) -> None:
    from clusters import Loopback
    from helpers import history, query

    table = []
    with Loopback() as cluster:
        cluster.add_worker()
        cluster.add_worker()
        for strategy, sizes in {
            "greedy": {"generations": 3, "final_epochs": 1},
            "sdag": {"population": 6, "generations": 2, "final_epochs": 1, "max_madds": 2e7},
        }.items():
            records, seconds = [], []
            for where in ({"workers": 2}, {"cluster": cluster.address}):
                with new_workspace() as workspace:
                    began, options = monotonic(), {"strategy": strategy, **sizes, **where}
                    phylon.evolve(data, name="run", workspace=workspace, mlflow=False, **options)
                    seconds.append(f"{monotonic() - began:.0f}")
                    jobs = "SELECT key, fitness, curve, artifact FROM evaluations ORDER BY key"
                    records.append(history(workspace) | {"jobs": query(workspace, jobs)})
                    lengths = query(workspace, "SELECT round(seconds, 1) FROM evaluations")
            print("Seconds of each job:", *sorted(each for (each,) in lengths), file=sys.stderr)
            table.append(
                {
                    "strategy": strategy,
                    "rows": sum(map(len, records[0].values())),
                    "rows and model equal": records[0] == records[1],
                    "local, s": seconds[0],
                    "cluster, s": seconds[1],
                }
            )
    show(table)


def busy() -> None:
    import toy
    from clusters import Loopback

    settings = {"population": 16, "generations": 5, **SLEEPING}
    space = {"elitism": [0.1, 0.3], "mutation_probability": [0.1, 0.2, 0.4]}
    file = {"name": "s", "data": "pooled-toy", "seeds": [0, 1, 2, 3], "settings": settings}
    with new_workspace() as workspace:
        os.environ["TOY_LEDGER"] = str(workspace / "ledger")
        with Loopback() as cluster:
            for _ in range(WORKERS):
                cluster.add_worker()
            cluster.client.wait_for_workers(WORKERS, 600)
            began = time()
            phylon.sweep(file | {"space": space}, workspace=workspace, cluster=cluster.client)
            seconds = time() - began
        starts, ends = ([entry["at"] for entry in toy.ledger(kind)] for kind in ("start", "end"))
    row = {"jobs": len(ends), "sweep, s": f"{seconds:.0f}"}
    show([row | {"busy": f"{(sum(ends) - sum(starts)) / WORKERS / seconds:.1%}"}])
    tenth = seconds / 10
    edges = [began + tenth * number for number in range(11)]
    worked = [sum(min(e, edge) for e in ends) - sum(min(s, edge) for s in starts) for edge in edges]
    print("By tenth:", *(f"{(b - a) / WORKERS / tenth:.0%}" for a, b in pairwise(worked)))


{"rows": rows, "busy": busy}[sys.argv[1]](*sys.argv[2:])
