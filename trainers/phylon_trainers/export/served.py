"""The code of the MLflow model. It is copied into the model, where Phylon may not be installed."""

import base64
import runpy
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class Served(PythonModel):
    """Takes raw input, and gives the columns of `phylon predict`."""

    _skip_type_hint_validation = True  # `predict` has no hints, which MLflow would enforce

    def load_context(self, context: Any) -> None:
        self._folder, self._network = context.artifacts["export"], None

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        import torch  # late, as are the two files: saving a model calls `load_context` too

        if self._network is None:
            self._io = runpy.run_path(f"{self._folder}/model_io.py")
            self._network = runpy.run_path(f"{self._folder}/model.py")["load"]()
        if "columns" not in self._io["ABOUT"]:
            model_input = _images(model_input)
        with torch.no_grad():
            inputs = torch.from_numpy(self._io["prepare"](model_input))
            outputs = torch.cat([self._network(batch) for batch in torch.split(inputs, 256)])
        return pd.DataFrame(self._io["answers"](outputs))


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
