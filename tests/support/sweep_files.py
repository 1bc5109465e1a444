"""Writing sweeps' files, and reading their three records as an outside client does."""

from pathlib import Path

import optuna

from helpers import SERVED, history, query

GRID = """
name = "grid"
data = "toy"
seeds = [0, 1]

[settings]
population = 6
generations = 3
final_epochs = 1

[space]
elitism = [0.2, 0.5]
mutation_probability = [0.1, 0.3, 0.6]
"""


def write(text=GRID, name="sweep.toml"):
    Path(name).write_text(text)
    return str(Path(name).resolve())


def toy_sweep(space, settings=(), **keys):
    """A sweep as a dict, without MLflow, which would be most of its time."""
    fixed = {"population": 4, "generations": 2, "final_epochs": 0, "mlflow": False} | dict(settings)
    fixed = {name: value for name, value in fixed.items() if name not in space}
    return {"name": "s", "data": "toy", "settings": fixed, "space": space} | keys


def study(workspace, name):
    url = f"sqlite:///{workspace}/optuna.db"
    if workspace in SERVED:
        url = SERVED[workspace].replace(":", "+psycopg:", 1) + "?options=-csearch_path%3Doptuna"
    return optuna.load_study(study_name=name, storage=url)


def optuna_trials(workspace, name):
    return [(t.number, t.state.name, t.params, t.value) for t in study(workspace, name).trials]


def mlflow_runs(workspace):
    """Each run's name and status, and its parent's name."""
    sql = """SELECT r.name, r.status, p.name FROM runs r
             LEFT JOIN tags t ON t.run_uuid = r.run_uuid AND t.key = 'mlflow.parentRunId'
             LEFT JOIN runs p ON p.run_uuid = t.value ORDER BY 1"""
    return query(workspace, sql, tool="mlflow")


def record(workspace):
    """All that must not depend on kills or on the number of processes."""
    runs = query(workspace, "SELECT name, status, sweep, trial, seed FROM runs ORDER BY name")
    return {
        "runs": runs,
        "histories": {name: history(workspace, name) for name, *_ in runs},
        "trials": query(workspace, "SELECT trial, status, mean, spread FROM trials ORDER BY 1"),
        "params": query(workspace, "SELECT * FROM trial_params ORDER BY trial, setting"),
    }
