"""Saving a bundle as an MLflow model. As source and safetensors, it is tied to no torch version."""

import base64
import io
import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema
from PIL import Image

from phylon_trainers.export.bundle import Bundle
from phylon_trainers.export.portable import answer_rows

HERE = Path(__file__).parent
TYPES = {bool: "boolean", int: "long", float: "double", str: "string"}
# The input example is made up, so that none of the user's rows or pictures goes to MLflow.
CELLS = {"number": 1.0, "boolean": "true", "date": "2024-01-31", "time": "12:00:00"}


def save(bundle: Bundle, folder: Path) -> None:
    files, needs = bundle.files("python", "model"), ["torch", *bundle.network_needs]
    if bundle.numpy_arguments:
        files["numpy_network.py"] = (HERE / "numpy_network.py").read_bytes()
        files["arguments.json"], needs = json.dumps(bundle.numpy_arguments).encode(), []
    needs = [*dict.fromkeys([*needs, "numpy", "safetensors", "pandas", *bundle.needs])]
    with TemporaryDirectory() as scratch:
        (export := Path(scratch, "export")).mkdir()
        for name, content in files.items():
            (export / name).write_bytes(content)
        mlflow.pyfunc.save_model(
            str(folder),
            python_model=str(HERE / "served.py"),
            artifacts={"export": str(export)},
            signature=ModelSignature(_inputs(bundle.about), _outputs(bundle.about)),
            input_example=_example(bundle.about),
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in needs],
            metadata=dict(bundle.about),
        )


def _inputs(about: Mapping[str, Any]) -> Schema | None:
    """The model checks the cells itself. Images and nameless columns have no one form."""
    names = [column["name"] for column in about.get("columns", ())]
    if all(name.isdecimal() for name in names):
        return None
    return Schema([ColSpec(AnyType(), name, required=False) for name in names])


def _outputs(about: Mapping[str, Any]) -> Schema:
    width = len(about.get("classes") or about["targets"])
    [row] = answer_rows(np.zeros((1, width)), about)
    return Schema([ColSpec(TYPES[type(value)], name) for name, value in row.items()])


def _example(about: Mapping[str, Any]) -> Any:
    if "columns" in about:
        return pd.DataFrame([{column["name"]: _cell(column) for column in about["columns"]}])
    Image.new("RGB", (8, 8), "grey").save(file := io.BytesIO(), "PNG")
    return pd.DataFrame({"image": [base64.b64encode(file.getvalue()).decode()]})


def _cell(column: Mapping[str, Any]) -> Any:
    if column["kind"] == "number" and column.get("bounds"):
        return float(f"{sum(column['bounds']) / 2:.2g}")
    return CELLS.get(column["kind"]) or next(iter(column.get("levels", ())), None)
