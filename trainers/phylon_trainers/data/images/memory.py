"""Images that come from Python: arrays, tensors, lists, and torch Datasets."""

import io
import statistics
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from phylon.errors import InputError
from phylon_trainers.data import memory
from phylon_trainers.data.images import depth, pixels, scaling
from phylon_trainers.data.images.arrays import from_arrays
from phylon_trainers.data.images.files import Sides
from phylon_trainers.data.images.pictures import MAX_BYTES, SIZE_SAMPLE, ArrayPictures, stacked
from phylon_trainers.data.progress import shown

WHERE = "the data"

Example = tuple[Any, Any]


def to_npz(data: Any) -> tuple[bytes, str] | None:
    """Labelled images as a file, from which a run can resume. None if they are not images."""
    if not memory.has_images(data):
        return None
    found, file = read(data, labelled=True), io.BytesIO()
    images, is_8_bit = found.images, found.is_eight_bit
    if is_8_bit is not None and is_8_bit.any() and not is_8_bit.all():  # an array needs one scale
        images[is_8_bit] = depth.as_deep(images[is_8_bit], scaling.full_range(images[~is_8_bit]))
    images = pixels.eight_bit(images) if scaling.fits_bytes(images) else images
    np.savez(file, images=images, labels=found.labels, classes=np.array(found.classes))
    return file.getvalue(), ".npz"


def read(
    data: Any, *, labelled: bool, sides: Sides | None = None, deep: bool | None = None
) -> ArrayPictures:
    """Images of mixed sizes are stretched to `sides`, by default their median ones."""
    is_pair = isinstance(data, tuple) and len(data) == 2 and np.ndim(memory.as_array(data[1])) < 2
    inputs, labels = data if is_pair or (labelled and isinstance(data, tuple)) else (data, None)
    flags = None
    try:
        if memory.is_dataset(inputs):
            images, flags, labels = _conformed(memory.examples(inputs), sides, deep)
        elif isinstance(inputs, list | tuple):
            images, flags, _ = _conformed(zip(inputs, repeat(None)), sides, deep)
        else:
            images = depth.checked(pixels.batch(_channels_last(inputs)))
        if not labelled:
            return ArrayPictures(WHERE, images, np.zeros(len(images), np.int64), [], flags)
        labels = np.asarray(memory.as_array(labels))
        if labels.dtype == object:
            if not all(isinstance(each, str | int) for each in labels.flat):
                raise ValueError("expected a label for each image, as in a pair (X, y)")
            labels = np.array(labels.tolist())
        found = from_arrays(WHERE, images, labels, memory.class_names(inputs))
        return replace(found, is_eight_bit=flags)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The images cannot be used: {error}.") from None


def _conformed(
    examples: Iterator[Example], sides: Sides | None, deep: bool | None
) -> tuple[NDArray[Any], NDArray[np.bool_], list[Any]]:
    """The images in one array, which of them have 8 bits, and their labels."""
    converted = ((_channels_last(image), label) for image, label in examples)
    first = list(islice(converted, SIZE_SAMPLE))
    if not first:
        raise ValueError("expected at least one, found none")
    sample = [np.asarray(image) for image, _ in first]
    if any(image.ndim not in (2, 3) for image in sample):
        raise ValueError("expected each to be an array, a tensor or a Pillow image")
    heights, widths = zip(*(image.shape[:2] for image in sample), strict=True)
    sides = sides or (statistics.median_low(heights), statistics.median_low(widths))
    is_for_training = deep is None
    if is_for_training:
        deep = not all(scaling.fits_bytes(depth.checked(image)[None]) for image in sample)
    # One dark image of floats would look as if it ran from 0 to 1, so the sample decides.
    are_bytes = max(image.max() for image in sample) > 1.01
    images, labels = [], []
    for image, label in shown(chain(first, converted), WHERE, "images"):
        if deep or (is_for_training and isinstance(image, Image.Image)):
            images.append(depth.conform_at_depth(image, sides))
        else:
            if are_bytes and isinstance(image, np.ndarray) and image.dtype.kind == "f":
                image = np.rint(image).astype(np.int32) if image.min() >= 0 else image
            images.append(pixels.conform_any(image, sides))
        labels.append(label)
        if len(images) * images[-1].nbytes > MAX_BYTES:
            raise ValueError("they take over 8 GiB. Shrink them first, as by transforms.Resize")
    stack, is_eight_bit = stacked(images)
    if is_for_training and all(map(scaling.is_sixteen_bit, sample)) and stack.max() <= 255:
        stack = np.rint(stack).clip(0).astype(np.uint16)  # or they would be read as 8-bit
    return stack, is_eight_bit, labels


def _channels_last(images: Any) -> Any:
    """torch puts the channels first."""
    if isinstance(images, Image.Image):
        return images
    array = np.asarray(memory.as_array(images))
    is_first = memory.is_tensor(images) and array.ndim > 2 and array.shape[-3] <= 4
    return np.moveaxis(array, -3, -1) if is_first and array.shape[-1] > 4 else array
