"""What a family's model gets from writing itself as source code: every export."""

import warnings
from abc import ABC, abstractmethod
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from phylon_trainers.export.bundle import Bundle


class ExportableModel(ABC):
    @abstractmethod
    def bundle(self) -> Bundle: ...

    def export(self, format: str, stem: str) -> dict[str, bytes]:
        return self.bundle().files(format, stem)

    def save_for_mlflow(self, folder: Path) -> None:
        """As source and safetensors, it is tied to no torch version."""
        with warnings.catch_warnings(action="ignore"):  # it warns of its own classes
            import mlflow.pyfunc  # late: workers import this module, and must not load MLflow

        bundle = self.bundle()
        needs = dict.fromkeys(
            ["torch", "safetensors", "pandas", *bundle.network_needs, *bundle.needs]
        )
        with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            (export := Path(scratch, "export")).mkdir()
            for name, content in bundle.files("python", "model").items():
                (export / name).write_bytes(content)
            # With a signature, MLflow would refuse missing values in an integer column.
            mlflow.pyfunc.save_model(
                str(folder),
                python_model=str(Path(__file__).with_name("served.py")),
                artifacts={"export": str(export)},
                pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in needs],
                metadata=dict(bundle.about),
            )
