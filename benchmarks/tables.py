"""The family `graph` against scikit-learn's, on six tables and the same splits.

    python benchmarks/tables.py FOLDER

The baselines get Phylon's encoded features and scaled targets, and train on the training and the
validation rows together. Errors are means over the splits: RMSE, or the share misclassified.
"""

import sys
import time
from pathlib import Path

import numpy as np
from common import evolve, fit_quietly, mlp_params, on_every_core, show
from sklearn import ensemble, linear_model, neural_network

from phylon.interfaces.data_source import Sources
from phylon_trainers.data.tables import dataset
from phylon_trainers.data.tables.settings import TableSettings

TABLES = {
    "abalone.data": "last",
    "concrete.csv": "strength",
    "airfoil_self_noise.dat": "TARGET",
    "winequality-red.csv": "quality",
    "titanic.csv": "Survived",
    "bank.csv": "y",
}
SPLITS = range(5)


def baselines(path: Path, target: str, seed: int) -> list[float]:
    """The errors of the MLP, the linear model and boosting, and the MLP's parameters."""
    data = dataset.read(Sources(str(path)), TableSettings(target=target, split_seed=seed))
    features, targets = map(np.vstack, zip(data.splits["train"], data.splits["valid"], strict=True))
    test, truth = data.splits["test"]
    kind = "Classifier" if data.schema.classes else "Regressor"
    models = [
        getattr(neural_network, f"MLP{kind}")(max_iter=5000, random_state=seed),
        linear_model.LogisticRegression(max_iter=5000)
        if data.schema.classes
        else linear_model.Ridge(),
        getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=seed),
    ]
    errors = []
    for model in models:
        misses = fit_quietly(model, features, targets[:, 0]).predict(test) - truth[:, 0]
        rmse = np.sqrt(np.mean(misses**2)) * data.schema.targets[0].scale
        errors.append(100 * np.mean(misses != 0) if data.schema.classes else rmse)
    return [*errors, mlp_params(models[0])]


def ours(path: Path, target: str, seed: int) -> list[float]:
    began = time.monotonic()
    summary = evolve(path, family="graph", target=target, seed=seed, split_seed=seed)
    test = summary["test"]
    error = test["rmse"] if "rmse" in test else 100 * (1 - test["accuracy"])
    return [error, summary["champion"]["params"], time.monotonic() - began]


def main() -> None:
    rows = []
    for name, target in TABLES.items():
        cases = [(Path(sys.argv[1], name), target, seed) for seed in SPLITS]
        error, params, seconds = np.array([ours(*case) for case in cases]).T
        mlp, linear, boosting, size = np.array(on_every_core(baselines, cases)).T
        columns = {"Phylon": error, "MLP": mlp, "linear": linear, "boosting": boosting}
        rows.append(
            {
                "table": Path(name).stem,
                **{k: f"{v.mean():.3f} ± {v.std(ddof=1):.3f}" for k, v in columns.items()},
                "params: mean, most": f"{params.mean():.0f}, {params.max():.0f}",
                "MLP's": f"{size.mean():.0f}",
                "slowest, s": f"{seconds.max():.0f}",
            }
        )
    show(rows)


if __name__ == "__main__":
    main()
