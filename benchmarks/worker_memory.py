"""The memory of one worker process over 2,000 trainings of random CNNs.

python benchmarks/worker_memory.py
"""

import psutil
from common import new_workspace, show

import phylon

POPULATION, GENERATIONS = 200, 10
rows, workers = [], set()


def mark(progress: phylon.Progress) -> None:
    [worker] = psutil.Process().children()
    workers.add(worker.pid)
    [done] = phylon.Workspace(workspace).sql(
        "SELECT count(*) AS n FROM evaluations WHERE seconds > 0"
    )
    rows.append({"evaluations": done["n"], "worker, MB": f"{worker.memory_info().rss / 1e6:.0f}"})


with new_workspace() as workspace:
    settings = {"strategy": "random", "population": POPULATION, "generations": GENERATIONS + 1}
    settings |= {"depths": "8,16,32", "candidate_images": 128, "candidate_epochs": 1}
    settings |= {"final_epochs": 0, "mlflow": False, "device": "cpu"}
    phylon.evolve("digits", workspace=workspace, workers=1, callbacks=[mark], **settings)
assert len(workers) == 1
show(rows)
