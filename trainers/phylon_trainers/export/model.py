"""What a family's model gets from writing itself as source code: every export."""

import warnings
from abc import ABC, abstractmethod
from pathlib import Path

from phylon_trainers.export.bundle import Bundle


class ExportableModel(ABC):
    @abstractmethod
    def bundle(self) -> Bundle: ...

    def export(self, format: str, stem: str) -> dict[str, bytes]:
        return self.bundle().files(format, stem)

    def save_for_mlflow(self, folder: Path) -> None:
        with warnings.catch_warnings(action="ignore"):  # MLflow warns of its own classes
            # Late: workers import this module, and must not load MLflow.
            from phylon_trainers.export import mlflow_model

            mlflow_model.save(self.bundle(), folder)
