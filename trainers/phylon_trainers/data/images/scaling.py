"""Telling deep arrays from 8-bit ones, and fitting the scale of deep images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon_trainers.data.images.depth import as_deep
from phylon_trainers.data.images.mapped import Images

# The brightest values of floats, and of 8, 10, 12, 14 and 16 bits.
WHITES = (1, 255, 1023, 4095, 16383, 65535)
SAMPLE_IMAGES, SAMPLE_VALUES = 200, 4_000_000
ENOUGH_LEVELS = 32
TAIL = 0.02


def fits_bytes(images: NDArray[Any]) -> bool:
    """Whether an array contains 8-bit images, perhaps as floats or as wider whole numbers."""
    if images.dtype in (np.uint8, np.bool_):
        return True
    if is_sixteen_bit(images) or images.min() < 0 or images.max() > 255:
        return False
    if images.dtype.kind != "f":
        return True
    sample = images[:: 1 + len(images) // SAMPLE_IMAGES]
    exact = sample.astype(np.float64) * (255 if images.max() < 1.01 else 1)
    if np.allclose(exact, np.rint(exact), rtol=max(1e-6, np.finfo(images.dtype).eps), atol=0):
        return True
    # Photos that were resized as floats lie between the levels, and lose nothing by rounding.
    return bool(np.median([len(np.unique(each)) for each in np.rint(exact)]) >= ENOUGH_LEVELS)


def is_sixteen_bit(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "u" and values.dtype.itemsize == 2


def full_range(deep: Images) -> dict[str, float]:
    """The deep values that an 8-bit image's 0 and 255 stand for."""
    if not deep.size:
        return {"black": 0.0, "white": float(WHITES[-1])}
    low, high = np.quantile(deep[_sample_rows(deep)].astype(np.float64), [0.001, 0.999]).tolist()
    # Resizing overshoots a little at sharp edges.
    white = next((each for each in WHITES if -0.2 * each <= low and high <= 1.2 * each), None)
    if white is None:
        return {"black": low, "white": max(high, low + 1)}
    return {"black": 0.0, "white": float(white)}


def fit_scale(images: Images, is_eight_bit: NDArray[np.bool_]) -> dict[str, float]:
    """The range of values that these images use, for `depth.scaled`."""
    scale = full_range(images[~is_eight_bit] if is_eight_bit.any() else images)
    rows = _sample_rows(images)
    values = images[rows].astype(np.float64)
    values[is_eight_bit[rows]] = as_deep(values[is_eight_bit[rows]], scale)
    darkest, brightest = float(values.min()), float(values.max())
    # The two extremes are often a border, a code for no data, or saturation.
    inner = values[(values > darkest) & (values < brightest)]
    low, high = np.quantile(inner, [TAIL, 1 - TAIL]).tolist() if inner.size else (0, 0)
    if low == high:
        low, high = darkest, brightest if brightest > darkest else darkest + max(1, abs(darkest))
    return scale | {"low": low, "high": high}


def _sample_rows(images: Images) -> slice:
    return slice(None, None, 1 + images.size // SAMPLE_VALUES)
