"""The code of the MLflow model. It is copied into the model, where Phylon may not be installed."""

import base64
import json
import runpy
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel
from mlflow.types.schema import AnyType, Schema
from safetensors.numpy import load_file

BATCH = 256


class Served(PythonModel):
    """Takes raw input, and gives the columns of `phylon predict`."""

    _skip_type_hint_validation = True  # `predict` has no hints, which MLflow would enforce

    def load_context(self, context: Any) -> None:
        self._folder = Path(context.artifacts["export"])
        _pass_on_untyped_input()

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        is_table = "columns" in self._io["ABOUT"]
        inputs = self._io["prepare"](model_input if is_table else _images(model_input))
        batches = (inputs[at : at + BATCH] for at in range(0, len(inputs), BATCH))
        outputs = [*map(self._network, batches)]
        return pd.DataFrame(self._io["answers"](np.concatenate(outputs)) if outputs else [])

    @cached_property
    def _io(self) -> dict[str, Any]:
        return runpy.run_path(str(self._folder / "model_io.py"))

    @cached_property
    def _network(self) -> Callable[[Any], Any]:
        if "columns" in self._io["ABOUT"]:
            kind = runpy.run_path(str(self._folder / "numpy_network.py"))["Network"]
            arguments = json.loads((self._folder / "arguments.json").read_bytes())
            network: Callable[[Any], Any] = kind(
                load_file(self._folder / "model.safetensors"), arguments
            )
            return network
        import torch

        module = runpy.run_path(str(self._folder / "model.py"))["load"]().requires_grad_(False)
        return lambda batch: module(torch.from_numpy(batch)).numpy()


def _pass_on_untyped_input() -> None:
    """Makes MLflow leave the input as it is, where every column is optional and of any type.

    It would drop a column whose name differs by a space, and its server would fail on CSV. Other
    types are no cure: `double` refuses whole numbers, and `string` refuses all numbers.
    """
    pyfunc: Any = mlflow.pyfunc
    usual_types, usual_check = Schema.pandas_types, pyfunc._enforce_schema

    def is_untyped(schema: Schema) -> bool:
        return all(isinstance(each.type, AnyType) and not each.required for each in schema.inputs)

    def pandas_types(schema: Schema) -> Any:
        return [np.dtype(object)] * len(schema) if is_untyped(schema) else usual_types(schema)

    def check(data: Any, schema: Schema, *more: Any) -> Any:
        return data if is_untyped(schema) else usual_check(data, schema, *more)

    if usual_types.__module__.startswith("mlflow."):  # only once
        Schema.pandas_types = pandas_types  # type: ignore[method-assign,assignment]
        pyfunc._enforce_schema = check


def _images(given: Any) -> Any:
    """Text is a file's content in base64. A path would let a caller read any file on the server."""
    if isinstance(given, dict | pd.DataFrame):
        if len(given.keys()) != 1:
            raise ValueError("Expected images, or one column of them.")
        given = given[next(iter(given))]
    if isinstance(given, np.ndarray) and given.dtype.kind in "buif":
        return given
    images = [given] if isinstance(given, str | bytes) else given
    return [
        base64.b64decode(each, validate=True) if isinstance(each, str) else each for each in images
    ]


set_model(Served())
