"""From raw images to what an exported network takes. It is copied into exports."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from phylon_trainers.data.images.depth import conform_at_depth, read_at_depth, scaled
from phylon_trainers.data.images.pixels import (
    batch,
    conform_any,
    eight_bit,
    read_file,
    with_channels,
)


def network_input(raw: Any, about: Mapping[str, Any]) -> NDArray[Any]:
    """Takes an array of images, or a list of arrays, Pillow images, paths or files' contents."""
    sides, channels = (about["height"], about["width"]), about["channels"]
    scale = about.get("scale")  # only a model of deep images has one
    if isinstance(raw, str | bytes | os.PathLike | Image.Image):
        raw = [raw]
    elif isinstance(raw, np.ndarray) and raw.dtype.kind in "buif":
        raw = batch(raw) if scale else eight_bit(batch(raw))
    images = []
    for image in raw:
        if isinstance(image, str | bytes | os.PathLike):
            file = io.BytesIO(image) if isinstance(image, bytes) else image
            image = read_at_depth(file, sides) if scale else read_file(file, sides)
        else:
            image = conform_at_depth(image, sides) if scale else conform_any(image, sides)
        if scale:
            floats = with_channels(image.astype(np.float64), channels)
            images.append(scaled(floats, image.dtype == np.uint8, scale))
        else:
            images.append(with_channels(image, channels))
    return np.stack(images)
