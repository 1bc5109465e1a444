"""Saving a module as an MLflow model: a pt2 program, which runs without Phylon."""

import warnings
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray


def save(
    module: torch.nn.Module, example: NDArray[Any], metadata: dict[str, Any], folder: Path
) -> None:
    """`example` needs two rows or more: a batch of one would be fixed in the program."""
    import mlflow.pytorch  # late: workers import this module, and must not load MLflow
    from mlflow.models import infer_signature

    with torch.no_grad():
        answer = module.eval()(torch.from_numpy(example)).numpy()
    with warnings.catch_warnings(action="ignore"):
        mlflow.pytorch.save_model(
            module,
            folder,
            serialization_format="pt2",
            input_example=example,
            signature=infer_signature(example, answer),
            pip_requirements=[f"torch=={torch.__version__.split('+')[0]}"],
            metadata=metadata,
        )
