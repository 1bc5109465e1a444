"""The state of a job that has not ended: its arrays, and its progress as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray


def save(arrays: Mapping[str, NDArray[Any]], progress: Any = None) -> bytes:
    text = np.frombuffer(json.dumps(progress).encode(), np.uint8)
    dense = {name: np.array(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(dense | {"progress": text})


def load(snapshot: bytes) -> tuple[dict[str, NDArray[Any]], Any]:
    arrays = safetensors.numpy.load(snapshot)
    return arrays, json.loads(arrays.pop("progress").tobytes())
