"""What the benchmarks share."""

import os
import statistics
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from joblib import Parallel, delayed, parallel_config
from tabulate import tabulate

import phylon

# The tests' family whose fitness is arithmetic, and their throw-away servers.
sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
DATABASES = ("SQLite", "PostgreSQL")


@contextmanager
def new_workspace(database: str = "SQLite") -> Iterator[Path]:
    """PostgreSQL is started on loopback with its default settings, and so syncs each commit."""
    import postgres

    with TemporaryDirectory() as folder:
        if database == "SQLite":
            yield Path(folder)
            return
        with postgres.Server() as server:
            os.environ["PHYLON_DATABASE_URL"] = server.new_database()
            try:
                yield Path(folder)
            finally:
                del os.environ["PHYLON_DATABASE_URL"]


def evolve(data: Any, **settings: Any) -> dict[str, Any]:
    """The summary of one recorded run, in a workspace of its own."""
    with TemporaryDirectory() as workspace:
        return phylon.evolve(data, workspace=workspace, **{"mlflow": False} | settings).summary()


def on_every_core(function: Callable[..., Any], cases: Iterable[tuple[Any, ...]]) -> list[Any]:
    """For figures that are not times. Results do not depend on the thread count."""
    with parallel_config("loky", inner_max_num_threads=1):
        return list(Parallel(n_jobs=-1)(delayed(function)(*case) for case in cases))


def fit_quietly(model: Any, features: np.ndarray, targets: np.ndarray) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return model.fit(features, targets)


def mlp_params(model: Any) -> int:
    return sum(array.size for array in [*model.coefs_, *model.intercepts_])


def mean(values: Iterable[float], digits: int = 0) -> str:
    return f"{statistics.fmean(values):,.{digits}f}"


def spread(values: list[float], digits: int) -> str:
    return f"{mean(values, digits)} ± {statistics.stdev(values):.{digits}f}"


def show(rows: list[dict[str, Any]]) -> None:
    print(tabulate(rows, "keys", "github", disable_numparse=True), end="\n\n", flush=True)
