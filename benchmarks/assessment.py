"""The seconds that judging its model adds to a default run on a table's first 20,000 rows.

python benchmarks/assessment.py TABLE.csv TARGET
"""

import argparse
import time
from collections import Counter
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from common import show

import phylon
from phylon.store import assessments
from phylon.tracking import description
from phylon_trainers.common.objective import FitnessScorer
from phylon_trainers.dense.family import DenseFamily

ROWS = 20_000
PARTS = {
    "metrics and threshold": (FitnessScorer, "finished"),
    "intervals, baselines and importances": (DenseFamily, "assess"),
    "storing": (assessments, "add"),
    "MLflow's description": (description, "describe"),
}


def time_calls(owner: Any, name: str, part: str, seconds: Counter) -> None:
    function = getattr(owner, name)

    def timed(*arguments: Any) -> Any:
        began = time.monotonic()
        result = function(*arguments)
        seconds[part] += time.monotonic() - began
        return result

    setattr(owner, name, timed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("target")
    asked, seconds = parser.parse_args(), Counter()
    for part, (owner, name) in PARTS.items():
        time_calls(owner, name, part, seconds)
    with TemporaryDirectory() as folder:
        table = pd.read_csv(asked.table, nrows=ROWS)
        run = phylon.evolve(table, target=asked.target, workspace=folder).summary()
    found = {**seconds, "together": seconds.total(), "the whole run": run["seconds"]}
    show([{part: f"{own:.2f}" for part, own in found.items()}])


if __name__ == "__main__":
    main()
