"""Telling what kind of data a user has passed from Python. torch is never imported for it."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from phylon.errors import InputError


def is_dataset(data: Any) -> bool:
    return "torch" in sys.modules and isinstance(data, sys.modules["torch"].utils.data.Dataset)


def is_tensor(data: Any) -> bool:
    return "torch" in sys.modules and isinstance(data, sys.modules["torch"].Tensor)


def as_array(data: Any) -> Any:
    return data.detach().cpu().numpy() if is_tensor(data) else data


def examples(dataset: Any) -> Iterator[tuple[Any, Any]]:
    """Each input with its label, or with None."""
    is_stream = isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset)
    for item in dataset if is_stream else (dataset[row] for row in range(len(dataset))):
        parts = item if isinstance(item, tuple | list) else (item,)
        if len(parts) not in (1, 2) or isinstance(parts[0], dict):
            raise InputError(
                "Expected a Dataset of pairs (input, label), but its items have another form."
            )
        yield parts[0], as_array(parts[1]) if parts[1:] else None


def has_images(data: Any) -> bool:
    """Whether a Dataset, or the X of a pair (X, y), has images and not rows."""
    if is_dataset(data):
        first = next(examples(data), (None,))[0]
    elif isinstance(data, tuple) and len(data) == 2:
        inputs = data[0]
        if not isinstance(inputs, list | tuple):
            return bool(getattr(inputs, "ndim", 0) > 2)
        first = next(iter(inputs), None)
    else:
        return False
    return isinstance(first, Image.Image) or np.ndim(as_array(first)) > 1


def class_names(dataset: Any) -> Any:
    """torchvision's datasets have class names, and a Subset has those of its dataset."""
    while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return getattr(dataset, "classes", None)
