"""The share of a real run that goes to the store and to MLflow.

    python benchmarks/overhead.py DATA [SQLite|PostgreSQL] [TIME]

It adds up the wall time within their calls, in every thread, although the workers train on
through most of it. So the share is an upper bound.
"""

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from common import new_workspace, show

import phylon
from phylon.store.checkpoints import Checkpoints
from phylon.store.database import Database
from phylon.store.evaluations import EvaluationLog
from phylon.store.files import Files
from phylon.store.store import Store
from phylon.tracking import mirror

spent, inside = Counter[str](), threading.local()


@contextmanager
def timed(part: str) -> Iterator[None]:
    if getattr(inside, "part", None):  # the outer call has it
        yield
        return
    inside.part, began = part, monotonic()
    try:
        yield
    finally:
        inside.part = None
        spent[part] += monotonic() - began


def time_transactions(name: str) -> None:
    original = getattr(Database, name)

    @contextmanager
    def transaction(*arguments: Any, **options: Any) -> Iterator[Any]:
        with timed("database"), original(*arguments, **options) as session:
            yield session

    setattr(Database, name, transaction)


for name in ("read", "write"):
    time_transactions(name)
for part, owner, name in [
    ("database", Store, "__init__"),
    ("database", Checkpoints, "commit"),
    ("database", EvaluationLog, "add"),
    ("files", Files, "_do"),
    ("MLflow", mirror, "load_mlflow"),
    ("MLflow", mirror.Mirror, "_attempt"),
]:
    setattr(owner, name, timed(part)(getattr(owner, name)))

data, database, time = [*sys.argv[1:], *[None, "SQLite", "10m"][len(sys.argv) - 1 :]]
with new_workspace(database) as workspace:
    began = monotonic()
    summary = phylon.evolve(data, time=time, workspace=workspace).summary()
    seconds = monotonic() - began
assert summary["mlflow_run_id"]
row = {"on": database, "run, s": f"{seconds:.0f}"}
row |= {f"{part}, s": f"{spent[part]:.1f}" for part in ("database", "files", "MLflow")}
show([row | {"share": f"{spent.total() / seconds:.1%}"}])
