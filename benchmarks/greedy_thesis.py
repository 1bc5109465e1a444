"""The tables of the greedy neuroevolution thesis, run again beside its own figures.

python benchmarks/greedy_thesis.py curves
python benchmarks/greedy_thesis.py tables FOLDER
python benchmarks/greedy_thesis.py classes FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import evolve, fit_quietly, mlp_params, on_every_core, show
from sklearn.neural_network import MLPClassifier, MLPRegressor

CURVES = {"piecewise": 4, "rectified-sine": 9, "sine-cosine": 15}
CURVE_RUN = {"population": 51, "final_epochs": 1000, "pruning": False, "stale_phases": 40}
CURVE_METHODS = {
    "preset, ReLU output": {"preset": "thesis", "output": "relu", "phases": 40},
    "preset, sigmoid output": {"preset": "thesis", "output": "sigmoid", "phases": 40},
    "preset, linear output": {"preset": "thesis", "phases": 40},
    "defaults": {},
}
# Rows for training, validation and the test, and the width of the thesis's MLPs.
TABLES = {
    "balance torque": (50, 50, 100, 10),
    "abalone": (250, 500, 1000, 10),
    "balance classes": (50, 50, 100, 10),
    "iris": (75, 25, 50, 5),
}
TABLE_METHODS = {
    "preset": {"preset": "thesis"},
    "preset, control": {"preset": "thesis", "random_fitness": True},
    "defaults": {},
    "defaults, control": {"random_fitness": True},
}
CHANGES = {
    "none": {},
    "standardised inputs": {"scaling": "standard"},
    "silent nodes": {"node_mutation": "silent", "connection_deviation": 0},
    "no crossover": {"crossover_probability": 0},
    "Adam": {"optimiser": "adam", "learning_rate": 0.01, "anneal": True},
    "weight decay": {"weight_decay": 0.01},
    "no pruning": {"pruning": False},
    "no growth: the first perceptron": {"phases": 0},
    "fitness on validation rows": {"fitness_data": "valid"},
    "longer trials": {"sample_rows": 2048},
}


def curve_error(curve: str, settings: dict[str, Any], is_control: bool, seed: int) -> float:
    options = CURVE_RUN | settings | {"max_nodes": CURVES[curve], "random_fitness": is_control}
    return float(evolve(curve, seed=seed, **options)["test"]["mae"])


def curves() -> None:
    rows = []
    for method, settings in CURVE_METHODS.items():
        for is_control in (False, True):
            row = {"method": method + ", control" * is_control}
            for curve in CURVES:
                cases = [(curve, settings, is_control, seed) for seed in range(50)]
                errors = on_every_core(curve_error, cases)
                row[curve] = f"{np.mean(errors):.3f} ({np.median(errors):.3f})"
            rows.append(row)
    show(rows)


def parts(folder: Path, table: str, seed: int) -> list[pd.DataFrame]:
    file = {"abalone": "abalone.data", "iris": "iris.data"}.get(table, "balance-scale.data")
    frame = pd.read_csv(folder / file, header=None)
    target = frame.pop(0 if table.startswith("balance") else frame.columns[-1])
    if table == "balance torque":
        target = frame[1] * frame[2] - frame[3] * frame[4]
    frame = frame.add_prefix("x").assign(target=target).sample(frac=1, random_state=seed)
    edges = np.cumsum([0, *TABLES[table][:3]])
    return [frame[edges[n] : edges[n + 1]] for n in range(3)]


def evolved(folder: Path, table: str, settings: dict[str, Any], seed: int) -> tuple[float, int]:
    train, valid, test = parts(folder, table, seed)
    task = "classification" if table in ("iris", "balance classes") else "regression"
    summary = evolve(
        train, valid=valid, test=test, task=task, seed=seed, family="graph", **settings
    )
    test = summary["test"]
    return test["mae"] if "mae" in test else 100 - 100 * test["accuracy"], summary["champion"][
        "params"
    ]


def fixed(folder: Path, table: str, layers: int, seed: int) -> tuple[float, int]:
    """An MLP on standardised data, with the best on validation of three rates and two lengths."""
    frames = parts(folder, table, seed)
    whole = pd.get_dummies(pd.concat(frames).drop(columns="target")).astype(float)
    known = whole.loc[frames[0].index]
    x = [((whole.loc[f.index] - known.mean()) / known.std()).to_numpy() for f in frames]
    y = [frame.target.to_numpy() for frame in frames]
    is_class = table in ("iris", "balance classes")
    centre, scale = (0, 1) if is_class else (y[0].mean(), y[0].std())

    def error(model: Any, part: int) -> float:
        found = model.predict(x[part])
        return np.mean(
            100 * (found != y[part]) if is_class else abs(found * scale + centre - y[part])
        )

    kind = MLPClassifier if is_class else MLPRegressor
    models = [
        fit_quietly(
            kind(
                hidden_layer_sizes=[TABLES[table][3]] * layers,
                learning_rate_init=rate,
                max_iter=epochs,
                random_state=seed,
            ),
            x[0],
            y[0] if is_class else (y[0] - centre) / scale,
        )
        for rate in (0.003, 0.01, 0.03)
        for epochs in (100, 1000)
    ]
    best = min(models, key=lambda model: error(model, 1))
    return error(best, 2), mlp_params(best)


def tables(folder: Path) -> None:
    methods = [(name, evolved, settings) for name, settings in TABLE_METHODS.items()]
    methods += [(f"MLP{layers}", fixed, layers) for layers in (1, 2, 3)]
    rows = []
    for method, function, option in methods:
        rows.append({"method": method})
        for table in TABLES:
            found = on_every_core(function, [(folder, table, option, seed) for seed in range(20)])
            rows[-1][table] = "{:.3g} ({:.0f})".format(*np.median(found, axis=0))
    show(rows)


def classes(folder: Path) -> None:
    """Why the thesis's settings fail at classification: the preset, with changes."""
    rows = []
    for name, change in CHANGES.items():
        cases = [(folder, "balance classes", {"preset": "thesis"} | change, s) for s in range(20)]
        error, params = np.median(on_every_core(evolved, cases), axis=0)
        rows.append({"change": name, "% wrong": f"{error:.1f}", "params": f"{params:.0f}"})
    show(rows)


if __name__ == "__main__":
    {"curves": curves, "tables": tables, "classes": classes}[sys.argv[1]](*map(Path, sys.argv[2:]))
