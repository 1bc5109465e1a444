"""Images that come from Python: arrays, tensors, lists, and torch Datasets."""

import io
import statistics
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
from PIL import Image

from phylon.errors import InputError
from phylon_trainers import memory
from phylon_trainers.images import pixels
from phylon_trainers.images.arrays import from_arrays
from phylon_trainers.images.pictures import MAX_BYTES, SIZE_SAMPLE, ArrayPictures
from phylon_trainers.images.pixels import Pixels, Sides

WHERE = "the data"


def to_npz(data: Any) -> tuple[bytes, str] | None:
    """Labelled images as a file, from which a run can resume. None if they are no images."""
    if not memory.holds_images(data):
        return None
    found, file = read(data, labelled=True), io.BytesIO()
    np.savez(file, images=found.images, labels=found.labels, classes=np.array(found.classes))
    return file.getvalue(), ".npz"


def read(data: Any, *, labelled: bool, sides: Sides | None = None) -> ArrayPictures:
    """Images of mixed sizes are stretched to `sides`, by default their median ones."""
    is_pair = isinstance(data, tuple) and len(data) == 2 and np.ndim(memory.as_array(data[1])) < 2
    inputs, labels = data if is_pair or (labelled and isinstance(data, tuple)) else (data, None)
    try:
        if memory.is_dataset(inputs):
            images, labels = _stacked(memory.examples(inputs), sides)
        elif isinstance(inputs, list | tuple):
            images, _ = _stacked(zip(inputs, repeat(None)), sides)
        else:
            images = pixels.batch(_channels_last(inputs))
        if not labelled:
            return ArrayPictures(WHERE, images, np.zeros(len(images), np.int64), [])
        labels = np.asarray(memory.as_array(labels))
        if labels.dtype == object:
            if not all(isinstance(each, str | int) for each in labels.flat):
                raise ValueError("expected a label for each image, as in a pair (X, y)")
            labels = np.array(labels.tolist())
        return from_arrays(WHERE, images, labels, memory.class_names(inputs))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The images cannot be used: {error}.") from None


def _stacked(examples: Iterator[tuple[Any, Any]], sides: Sides | None) -> tuple[Pixels, list[Any]]:
    converted = ((_channels_last(image), label) for image, label in examples)
    first = list(islice(converted, SIZE_SAMPLE))
    if not first:
        raise ValueError("expected at least one, found none")
    sample = [np.asarray(image) for image, _ in first]
    if any(image.ndim not in (2, 3) for image in sample):
        raise ValueError("expected each to be an array, a tensor or a Pillow image")
    heights, widths = zip(*(image.shape[:2] for image in sample), strict=True)
    sides = sides or (statistics.median_low(heights), statistics.median_low(widths))
    # One dark image of floats would look as if it ran from 0 to 1, so the sample decides.
    are_bytes = max(image.max() for image in sample) > 1.01
    images, labels = [], []
    for image, label in chain(first, converted):
        if are_bytes and isinstance(image, np.ndarray) and image.dtype.kind == "f":
            image = np.rint(image).astype(np.int32) if image.min() >= 0 else image
        images.append(pixels.conform_any(image, sides))
        labels.append(label)
        if len(images) * images[-1].size > MAX_BYTES:
            raise ValueError("they take over 8 GiB. Shrink them first, as by transforms.Resize")
    channels = max(image.shape[-1] for image in images)
    return np.stack([pixels.with_channels(image, channels) for image in images]), labels


def _channels_last(images: Any) -> Any:
    """torch puts the channels first."""
    if isinstance(images, Image.Image):
        return images
    array = np.asarray(memory.as_array(images))
    is_first = memory.is_tensor(images) and array.ndim > 2 and array.shape[-3] <= 4
    return np.moveaxis(array, -3, -1) if is_first and array.shape[-1] > 4 else array
