"""Phylon against CatBoost, FLAML and histogram boosting, on fifteen tables and the same rows.

    pip install catboost 'flaml[automl]'
    python benchmarks/table_suite.py FOLDER RESULTS.csv [--methods ...] [--splits ...]

FOLDER has the tables' files, in any of its subfolders. docs/benchmarks.md says where to get them.
Each result is added to RESULTS.csv, and one that is already there is not measured again.
The error is the log loss or the RMSE on Phylon's test split. The baselines train on all other
rows, with the columns as Phylon parsed them, and with text as categories.
"""

import argparse
import pickle
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from common import show
from scipy import stats
from sklearn import ensemble, metrics

import phylon
from phylon.interfaces.data_source import Sources
from phylon_trainers.data.tables import dataset
from phylon_trainers.data.tables.settings import TableSettings

TABLES = {
    "concrete.csv": "strength",
    "airfoil_self_noise.dat": "TARGET",
    "bank.csv": "y",
    "spambase.csv.gz": "spam",
    "phoneme.csv.gz": "class",
    "satimage.csv.gz": "Class",
    "telco_churn.csv.gz": "Churn",
    "cpu_act.csv.gz": "usr",
    "heloc.csv.gz": "RiskPerformance",
    "coupon.csv.gz": "Y",
    "bike_sharing.csv.gz": "cnt",
    "california.csv.gz": "median_house_value",
    "house_sales.csv.gz": "price",
    "amazon_access.csv.gz": "ACTION",
    "adult.csv.gz": "income",
}
WITH_AUC = "amazon_access.csv.gz"  # its competition was judged by that
SECONDS, CORES = 60, 2
KEY = ["method", "table", "split"]


def phylon_run(path: Path, target: str, split: int, **settings: Any) -> dict[str, float]:
    began, settings = time.monotonic(), {"time": SECONDS, "mlflow": True} | settings
    with TemporaryDirectory() as folder:
        seeds = {"seed": split, "split_seed": split}
        run = phylon.evolve(path, target=target, workspace=folder, **seeds, **settings)
        seconds, test = time.monotonic() - began, run.summary()["test"]
        size = max(each.stat().st_size for each in Path(folder, "artifacts").iterdir())
        found = {"error": test.get("rmse", test["loss"]), "seconds": seconds}
        if path.name == WITH_AUC:
            rows = read(path, target, split).rows["test"]
            scores = pd.DataFrame(run.predict(rows.drop(columns=target))).probability_1
            found["auc"] = metrics.roc_auc_score(rows[target], scores)
    return found | {"megabytes": size / 1e6}


def read(path: Path, target: str, split: int) -> dataset.TableData:
    settings = TableSettings(target=target, split_seed=split, valid_fraction=0)
    return dataset.read(Sources(str(path)), settings)


def baseline(fit: Any, path: Path, target: str, split: int) -> dict[str, float]:
    table = read(path, target, split)
    schema, rows = table.schema, pd.concat([table.rows["train"], table.rows["test"]])
    x, count = rows[[column.name for column in schema.inputs]], len(table.rows["train"])
    texts = [column.name for column in schema.inputs if column.kind == "category"]
    x = x.assign(**{name: x[name].cat.codes.add(1).astype("category") for name in texts})
    x = x.set_axis([f"x{at}" for at in range(x.shape[1])], axis=1)
    y = rows[schema.target_names[0]]
    y = pd.factorize(y, sort=True)[0] if schema.classes else y.to_numpy()
    began = time.monotonic()
    model = fit(x[:count], y[:count], bool(schema.classes), split)
    found = {"seconds": time.monotonic() - began, "megabytes": len(pickle.dumps(model)) / 1e6}
    if not schema.classes:
        return found | {
            "error": metrics.root_mean_squared_error(y[count:], model.predict(x[count:]))
        }
    probabilities = model.predict_proba(x[count:])
    if path.name == WITH_AUC:
        found["auc"] = metrics.roc_auc_score(y[count:], probabilities[:, 1])
    return found | {"error": metrics.log_loss(y[count:], probabilities)}


def catboost(x: pd.DataFrame, y: np.ndarray, is_class: bool, seed: int) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if is_class else CatBoostRegressor
    model = kind(random_seed=seed, thread_count=CORES, verbose=False, allow_writing_files=False)
    return model.fit(x, y, cat_features=list(x.select_dtypes("category")))


def flaml(x: pd.DataFrame, y: np.ndarray, is_class: bool, seed: int) -> Any:
    from flaml import AutoML

    task, metric = ("classification", "log_loss") if is_class else ("regression", "rmse")
    model = AutoML(task=task, metric=metric, time_budget=SECONDS, n_jobs=CORES, seed=seed)
    model.fit(x, y, verbose=0, mlflow_logging=False)
    return model


def boosting(x: pd.DataFrame, y: np.ndarray, is_class: bool, seed: int) -> Any:
    kind = "Classifier" if is_class else "Regressor"
    return getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=seed).fit(x, y)


METHODS = {
    "CatBoost": partial(baseline, catboost),
    "Phylon": phylon_run,
    "FLAML": partial(baseline, flaml),
    "boosting": partial(baseline, boosting),
    "graph": partial(phylon_run, family="graph"),
    "seeds": partial(phylon_run, control="seeds"),
    "random": partial(phylon_run, control="random"),
    "10m": partial(phylon_run, time="10m"),
}


def report(results: pd.DataFrame) -> None:
    """Each method is compared with CatBoost and Phylon on the splits that both have.

    Its seconds and size are for its first split.
    """
    errors = np.log(results.pivot(index=["table", "split"], columns="method", values="error"))
    methods = [each for each in METHODS if each in errors]
    ratios = np.exp(errors[methods].sub(errors.CatBoost, axis=0).groupby("table").mean())
    ratios["CatBoost"] = np.exp(errors.CatBoost.groupby("table").mean())
    show(ratios.map("{:.4g}".format).replace("nan", "").reset_index().to_dict("records"))
    rows = []
    for method in methods:
        own = results[results.method == method]
        row = {"method": method, "splits": own.split.nunique(), "tables": own.table.nunique()}
        for other in (each for each in ("CatBoost", "Phylon") if each in errors):
            logs = (errors[method] - errors[other]).groupby("table").mean().dropna()
            margin = stats.t.ppf(0.975, len(logs) - 1) * logs.sem()
            low, mean, high = np.exp(logs.mean() + margin * np.array([-1, 0, 1]))
            row[f"over {other}, 95% interval"] = f"{mean:.3f} ({low:.3f} to {high:.3f})"
        first = own[own.split == own.split.min()]
        row["mean seconds"] = f"{first.seconds.mean():.1f}"
        row["median MB"] = f"{first.megabytes.median():.3g}"
        rows.append(row | {"amazon_access, AUC": f"{own.get('auc', own.error[:0]).mean():.3f}"})
    show(rows)


def main() -> None:
    names = {name.split(".")[0]: name for name in TABLES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS)[:5])
    parser.add_argument("--tables", nargs="*", choices=names, default=list(names))
    parser.add_argument("--splits", nargs="*", type=int, default=[0, 1, 2])
    asked = parser.parse_args()
    rows = pd.read_csv(asked.results).to_dict("records") if asked.results.exists() else []
    done = {tuple(row[name] for name in KEY) for row in rows}
    methods = dict.fromkeys(["CatBoost", *asked.methods])  # the report's ratios need it
    for key in ((m, t, s) for s in asked.splits for m in methods for t in asked.tables):
        if key not in done:
            method, table, split = key
            [path] = asked.folder.rglob(names[table])
            found = METHODS[method](path, TABLES[path.name], split)
            rows.append(dict(zip(KEY, key, strict=True)) | found)
            pd.DataFrame(rows).to_csv(asked.results, index=False, float_format="%.6g")
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
