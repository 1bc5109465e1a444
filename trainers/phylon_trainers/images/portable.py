"""From raw images to what an exported network takes. It is copied into exports."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from phylon_trainers.images.pixels import Pixels, batch, conform_any, read_file, with_channels


def network_input(raw: Any, about: Mapping[str, Any]) -> Pixels:
    """Takes an array of images, or a list of arrays, Pillow images, paths or files' contents."""
    sides, channels = (about["height"], about["width"]), about["channels"]
    if isinstance(raw, str | bytes | os.PathLike | Image.Image):
        raw = [raw]
    elif isinstance(raw, np.ndarray) and raw.dtype.kind in "buif":
        raw = batch(raw)
    images = []
    for image in raw:
        if isinstance(image, str | bytes | os.PathLike):
            image = read_file(io.BytesIO(image) if isinstance(image, bytes) else image, sides)
        images.append(with_channels(conform_any(image, sides), channels))
    return np.stack(images)
