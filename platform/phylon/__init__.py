"""Evolve neural networks, with lineage in SQL, runs in MLflow and exact resume.

The names here and in `phylon.extending` are the public API. They load on first use, so that
`phylon --help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phylon.errors import InputError, PhylonError

if TYPE_CHECKING:
    from phylon.api.evolve import evolve, resume
    from phylon.api.run import Run
    from phylon.api.sweep import plan_sweep, sweep
    from phylon.api.train import train
    from phylon.api.workspace import Sweep, Workspace
    from phylon.config.reference import describe_settings
    from phylon.estimators import PhylonClassifier, PhylonRegressor
    from phylon.interfaces.progress import Progress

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

_MODULES = {
    "api.evolve": ("evolve", "resume"),
    "api.run": ("Run",),
    "api.sweep": ("plan_sweep", "sweep"),
    "api.train": ("train",),
    "api.workspace": ("Sweep", "Workspace"),
    "config.reference": ("describe_settings",),
    "estimators": ("PhylonClassifier", "PhylonRegressor"),
    "interfaces.progress": ("Progress",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"phylon.{module}"), name)
    raise AttributeError(f"module 'phylon' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
