"""Evolve neural networks, with lineage in SQL, runs in MLflow and exact resume.

The names here and in `phylon.extending` are the public API. They load on first use, so that
`phylon --help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phylon.errors import InputError as InputError
from phylon.errors import PhylonError as PhylonError

if TYPE_CHECKING:
    from phylon.api.evolve import evolve as evolve
    from phylon.api.evolve import resume as resume
    from phylon.api.run import Run as Run
    from phylon.api.sweep import plan_sweep as plan_sweep
    from phylon.api.sweep import sweep as sweep
    from phylon.api.train import train as train
    from phylon.api.workspace import Sweep as Sweep
    from phylon.api.workspace import Workspace as Workspace
    from phylon.config.settings_reference import describe_settings as describe_settings
    from phylon.estimators import PhylonClassifier as PhylonClassifier
    from phylon.estimators import PhylonRegressor as PhylonRegressor
    from phylon.interfaces.progress import Progress as Progress

_MODULES = {
    "api.evolve": ("evolve", "resume"),
    "api.run": ("Run",),
    "api.sweep": ("plan_sweep", "sweep"),
    "api.train": ("train",),
    "api.workspace": ("Sweep", "Workspace"),
    "config.settings_reference": ("describe_settings",),
    "estimators": ("PhylonClassifier", "PhylonRegressor"),
    "interfaces.progress": ("Progress",),
}
__all__ = ["InputError", "PhylonError", *(name for own in _MODULES.values() for name in own)]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"phylon.{module}"), name)
    raise AttributeError(f"module 'phylon' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
