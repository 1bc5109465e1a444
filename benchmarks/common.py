"""What the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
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


def evolve_command(folder: str, *arguments: str) -> tuple[phylon.Run, float, float]:
    """A run in a new process, with its seconds and the MB of its largest process."""
    command = [sys.executable, "-m", "phylon_cli", "evolve", *arguments, "--name", "run"]
    began = time.monotonic()
    process = subprocess.Popen(command, cwd=folder, stdout=sys.stderr)
    usage, seconds = os.wait4(process.pid, 0)[2], time.monotonic() - began
    return phylon.Workspace(f"{folder}/.phylon").run("run"), seconds, usage.ru_maxrss / 1024


def friedman_table(count: int) -> pd.DataFrame:
    """Friedman's first function, with 10 numbers, a category, and noise of deviation 1."""
    rng = np.random.default_rng(0)
    x = rng.random((count, 10)).round(4)
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3]
    frame = pd.DataFrame(x).add_prefix("x").assign(kind=rng.choice(list("abcde"), count))
    return frame.assign(target=(y + 5 * x[:, 4] + rng.normal(size=count)).round(4))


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
