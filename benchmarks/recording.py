"""How fast individuals are recorded with their parents, beside Optuna's NSGA-II on SQLite.

    python benchmarks/recording.py

Both cross two parents and mutate, in generations of 100, with a fitness that is arithmetic.
"""

import sqlite3
from contextlib import closing
from statistics import median
from tempfile import TemporaryDirectory
from time import monotonic

import optuna
from common import DATABASES, new_workspace, show

import phylon

POPULATION, GENERATIONS, TRIALS, GENES, ROUNDS = 100, 200, 500, 8, 3


def ours(database: str) -> float:
    with new_workspace(database) as workspace:
        phylon.Workspace(workspace, create=True)
        settings = {"population": POPULATION, "generations": GENERATIONS, "final_epochs": 0}
        began = monotonic()
        run = phylon.evolve("free-toy", workspace=workspace, mlflow=False, **settings)
        return run.summary()["individuals"] / (monotonic() - began)


def theirs(genes: int, is_tuned: bool) -> float:
    """Tuned, its file has Phylon's journal and syncing, which are not its defaults."""

    def fitness(trial: optuna.Trial) -> float:
        return sum(trial.suggest_int(f"gene{number}", 0, 9) for number in range(genes))

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(f"{folder}/optuna.db")
        connection.execute("PRAGMA synchronous = NORMAL")
        return connection

    with TemporaryDirectory() as folder:
        if is_tuned:
            with closing(connect()) as connection:
                connection.execute("PRAGMA journal_mode = WAL")
        options = {"creator": connect} if is_tuned else {}
        storage = optuna.storages.RDBStorage(f"sqlite:///{folder}/optuna.db", options)
        sampler = optuna.samplers.NSGAIISampler(population_size=POPULATION, seed=0)
        study = optuna.create_study(storage=storage, sampler=sampler)
        began = monotonic()
        study.optimize(fitness, TRIALS)
        return TRIALS / (monotonic() - began)


optuna.logging.set_verbosity(optuna.logging.WARNING)
cases = {f"Phylon on {name}": lambda name=name: ours(name) for name in DATABASES} | {
    f"Optuna, {GENES} parameters": lambda: theirs(GENES, False),
    f"Optuna, {GENES} parameters, tuned": lambda: theirs(GENES, True),
    "Optuna, 2 parameters": lambda: theirs(2, False),
}
rounds = [{name: case() for name, case in cases.items()} for _ in range(ROUNDS)]
show(
    [
        {
            "recorder": name,
            "a second": f"{median(each[name] for each in rounds):,.0f}",
            "Phylon on SQLite is faster by": "{:.1f} ({:.1f} to {:.1f})".format(
                median(ratios := [each["Phylon on SQLite"] / each[name] for each in rounds]),
                min(ratios),
                max(ratios),
            ),
        }
        for name in cases
    ]
)
