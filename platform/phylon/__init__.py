"""Evolve neural networks, with lineage in SQL, runs in MLflow and exact resume.

The names here and in `phylon.extending` are the public API. They load on first use, so that
`phylon --help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phylon.errors import InputError, PhylonError

if TYPE_CHECKING:
    from phylon.engine.progress import Progress
    from phylon.estimators import PhylonClassifier, PhylonRegressor
    from phylon.evolution import evolve, resume
    from phylon.reference import describe_settings
    from phylon.retraining import train
    from phylon.run import Run
    from phylon.sweeping import plan_sweep, sweep
    from phylon.workspace import Sweep, Workspace

__all__ = [
    "InputError",
    "PhylonClassifier",
    "PhylonError",
    "PhylonRegressor",
    "Progress",
    "Run",
    "Sweep",
    "Workspace",
    "describe_settings",
    "evolve",
    "plan_sweep",
    "resume",
    "sweep",
    "train",
]

_HOMES = {
    "PhylonClassifier": "phylon.estimators",
    "PhylonRegressor": "phylon.estimators",
    "Progress": "phylon.engine.progress",
    "Run": "phylon.run",
    "Sweep": "phylon.workspace",
    "Workspace": "phylon.workspace",
    "describe_settings": "phylon.reference",
    "evolve": "phylon.evolution",
    "plan_sweep": "phylon.sweeping",
    "resume": "phylon.evolution",
    "sweep": "phylon.sweeping",
    "train": "phylon.retraining",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'phylon' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
