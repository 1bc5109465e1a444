"""A saved model or snapshot: safetensors, with one JSON header for what is not an array."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from phylon.utils.hashing import canonical_json

FORMAT = 1


def save(arrays: Mapping[str, NDArray[Any]], header: Mapping[str, Any]) -> bytes:
    dense = {name: np.array(array, order="C") for name, array in arrays.items()}
    # One key, because safetensors writes several in no fixed order.
    return safetensors.numpy.save(dense, {"phylon": canonical_json({"format": FORMAT, **header})})


def load(content: bytes) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    # safetensors reads metadata only from a path. Its own header is JSON, after its length.
    length = int.from_bytes(content[:8], "little")
    header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"]["phylon"])
    return safetensors.numpy.load(content), header


def save_snapshot(arrays: Mapping[str, NDArray[Any]], progress: Any = None) -> bytes:
    """Unlike a header, `progress` keeps the order of its keys, and may hold an infinity."""
    return save(arrays, {"progress": json.dumps(progress)})


def load_snapshot(snapshot: bytes) -> tuple[dict[str, NDArray[Any]], Any]:
    arrays, header = load(snapshot)
    return arrays, json.loads(header["progress"])
