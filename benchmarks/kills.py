"""Kill real runs at random moments, resume them, and compare each with an unbroken one.

    python benchmarks/kills.py [images|table]

Each kill is a SIGKILL of a new run, at a uniform moment of the time that the unbroken one worked,
from its first job's progress to its end. Every eighth is at one of the start-up instead.
Half of them are on PostgreSQL. A run that has ended by then does not count, and is drawn again.
"""

import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

from common import DATABASES, show

import phylon

KILLS_EACH = 25
TABLE = {"data": "wine", "family": "graph", "final_epochs": 200}
SCRATCH = TABLE | {"population": 6, "generations": 12, "learning_rounds": 1}
IMAGES = {"data": "digits", "device": "cpu", "final_epochs": 3, "final_threads": 1}
SMALL = {"depths": "4,8", "min_genes": 2, "max_genes": 4, "candidate_images": 1000}
CASES: dict[str, dict[str, Any]] = {
    "greedy, table": TABLE | {"population": 15, "generations": 40},
    "sdag, table": SCRATCH | {"strategy": "sdag"},
    "aging, table": SCRATCH | {"strategy": "aging"},
    "random, table": SCRATCH | {"strategy": "random"},
    "greedy, images": IMAGES | {"start_depth": 16, "population": 3, "trial_images": 1000},
    **{
        f"{name}, images": IMAGES | SMALL | {"strategy": name, "population": 5, "generations": 4}
        for name in ("sdag", "aging", "random")
    },
}


def carry_on(case: str, seed: int, workspace: Path, url: str, at_work: Any) -> None:
    def watch(progress: phylon.Progress) -> None:
        if progress.fraction > 0 and not told:
            told.append(at_work.set())

    told: list[None] = []
    os.environ.update(PHYLON_DATABASE_URL=url, NUMBA_NUM_THREADS="1")
    if phylon.Workspace(workspace, create=True).runs():
        phylon.resume(workspace=workspace, workers=1)
    else:
        more = {"seed": seed, "mlflow": False, "snapshot_seconds": 0.2, "workers": 1}
        phylon.evolve(name="run", workspace=workspace, progress=watch, **CASES[case], **more)


def attempt(
    case: str, seed: int, url: str, moment: float | None, is_early: bool = False
) -> tuple[Any, ...] | None:
    """The run's record, the phase that the kill met, and the seconds of start-up and of work."""
    from helpers import SERVED, count, history, query

    with TemporaryDirectory() as folder:
        SERVED[workspace := Path(folder)] = url
        arguments = (case, seed, workspace, url, at_work := processes.Event())
        (first := processes.Process(target=carry_on, args=arguments)).start()
        began = monotonic()
        assert is_early or at_work.wait(600), case
        started = monotonic()
        first.join(moment)
        first.kill()
        first.join()
        seconds, phase = (started - began, monotonic() - started), "start-up"
        if count(workspace, "runs WHERE status = 'finished'") and moment is not None:
            return None
        if count(workspace, "evaluations") or not is_early:
            has_stopped = count(workspace, "runs WHERE stop_reason IS NOT NULL")
            phase = "final training" if has_stopped else "search"
        assert first.exitcode == (0 if moment is None else -9), case
        if moment is not None:
            second = processes.Process(target=carry_on, args=arguments)
            second.start()
            second.join()
        jobs = query(workspace, "SELECT key, fitness, artifact FROM evaluations ORDER BY key")
        status = query(workspace, "SELECT status FROM runs")
        return (history(workspace), jobs, status), phase, seconds


def kills_of(case: str) -> dict[str, Any]:
    rng, tally = Random(case), Counter[str]()
    unbroken = [attempt(case, seed, "", None) for seed in range(2)]
    for number in range(KILLS_EACH):
        seed, found = rng.randrange(2), None
        record, _, (starting, working) = unbroken[seed]
        is_early = number % 16 in (7, 14)
        while found is None:
            url = server.new_database() if DATABASES[number % 2] == "PostgreSQL" else ""
            found = attempt(
                case, seed, url, rng.uniform(0, starting if is_early else working), is_early
            )
        tally.update(["kills", found[1], *["equal"] * (found[0] == record)])
    columns = ("kills", "start-up", "search", "final training", "equal")
    print(case, dict(tally), file=sys.stderr)
    return {"search on": case} | {column: tally[column] for column in columns}


if __name__ == "__main__":
    import postgres

    # Processes fork from one that has the imports done, so that few kills are spent on those.
    processes = multiprocessing.get_context("forkserver")
    preloaded = [
        "phylon.api.evolve",
        "phylon.api.workspace",
        "phylon.store.postgres",
        "sklearn.datasets",
    ]
    preloaded += ["phylon_trainers.cnn.runners", "phylon_trainers.graph.family", "common"]
    processes.set_forkserver_preload(preloaded)
    chosen = [case for case in CASES if case.endswith("".join(sys.argv[1:]))]
    with postgres.Server() as server, ThreadPoolExecutor(2) as side_by_side:
        show(list(side_by_side.map(kills_of, chosen)))
