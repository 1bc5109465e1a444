"""Compiled passes over activations, which read memory once where torch reads it several times.

Arrays are N x H x W x C and contiguous. `z` is a convolution's output before its ReLU. Each kernel
runs on one thread and releases the GIL, so a batch's shards run in parallel.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from phylon_trainers.common.compiling import compiler

Array = NDArray[Any]

ZERO = np.float32(0)
FLUSH_EVERY = 8  # images. A variance is a difference, so its float32 sums are kept short.
# Sums may be reordered, but NaN must still be NaN.
compiled = compiler(fastmath={"reassoc", "contract"})


@compiled
def moments(z: Array, sums: Array, squares: Array) -> None:
    """Add up relu(z) for each image and channel, and its square for each channel."""
    count, height, width, channels = z.shape
    # A whole row at a time, so that the loops are long enough for vectors even with few channels.
    rows = z.reshape(count, height, width * channels)
    first, second = np.zeros_like(rows[0, 0]), np.zeros_like(rows[0, 0])
    for n in range(count):
        for y in range(height):
            row = rows[n, y]
            for i in range(len(row)):
                value = ZERO if row[i] < 0 else row[i]
                first[i] += value
                second[i] += value * value
        _flush(first, sums[n])
        if (n + 1) % FLUSH_EVERY == 0:
            _flush(second, squares)
    _flush(second, squares)


@compiled
def products(gradient: Array, z: Array, sums: Array, weighted: Array) -> None:
    """Add up the gradient, and the gradient times relu(z), for each channel."""
    count, height, width, channels = z.shape
    rows = z.reshape(count * height, width * channels)
    slopes = gradient.reshape(rows.shape)
    first, second = np.zeros_like(rows[0]), np.zeros_like(rows[0])
    for y in range(len(rows)):
        row, slope = rows[y], slopes[y]
        for i in range(len(row)):
            first[i] += slope[i]
            second[i] += slope[i] * (ZERO if row[i] < 0 else row[i])
    _flush(first, sums)
    _flush(second, weighted)


@compiled
def affine(z: Array, scale: Array, shift: Array, out: Array) -> None:
    """out = scale * relu(z) + shift."""
    count, height, width, channels = z.shape
    rows = z.reshape(count * height, width * channels)
    results, scales, shifts = out.reshape(rows.shape), _tile(scale, width), _tile(shift, width)
    for y in range(len(rows)):
        row, result = rows[y], results[y]
        for i in range(len(row)):
            result[i] = scales[i] * (ZERO if row[i] < 0 else row[i]) + shifts[i]


@compiled
def dense_gradient(z: Array, gradient: Array, scale: Array, slope: Array, offset: Array) -> None:
    """In place, z = (z > 0) * (slope * z + offset[image] + scale * gradient).

    An empty `gradient` leaves its term out.
    """
    count, height, width, channels = z.shape
    rows = z.reshape(count, height, width * channels)
    given = gradient.reshape(len(gradient), height, width * channels)
    scales, slopes = _tile(scale, width), _tile(slope, width)
    for n in range(count):
        offsets = _tile(offset[n], width)
        for y in range(height):
            row = rows[n, y]
            if len(given):
                own = given[n, y]
                for i in range(len(row)):
                    total = slopes[i] * row[i] + offsets[i] + scales[i] * own[i]
                    row[i] = total if row[i] > 0 else ZERO
            else:
                for i in range(len(row)):
                    total = slopes[i] * row[i] + offsets[i]
                    row[i] = total if row[i] > 0 else ZERO


@compiled
def pick(x: Array, sign: Array, picked: Array, which: Array) -> None:
    """Of each 2 x 2 window, the value whose product with `sign` is highest, and its corner.

    The first wins a tie, as in torch. A NaN may be lost here, but never from batch norm's mean.
    """
    count, height, width, channels = picked.shape
    for n in range(count):
        for y in range(height):
            for across in range(width):
                a, b = x[n, 2 * y, 2 * across], x[n, 2 * y, 2 * across + 1]
                c, d = x[n, 2 * y + 1, 2 * across], x[n, 2 * y + 1, 2 * across + 1]
                value, corner = picked[n, y, across], which[n, y, across]
                for i in range(channels):
                    s, p, q, r, t = sign[i], a[i], b[i], c[i], d[i]
                    is_b, is_d = s * q > s * p, s * t > s * r
                    top, bottom = (q if is_b else p), (t if is_d else r)
                    is_low = s * bottom > s * top
                    value[i] = bottom if is_low else top
                    corner[i] = 2 + is_d if is_low else 0 + is_b


@compiled
def unpick(gradient: Array, which: Array, out: Array) -> None:
    """Add each gradient to `out`, at the corner that `pick` chose."""
    count, height, width, channels = gradient.shape
    for n in range(count):
        for y in range(height):
            for across in range(width):
                own, corner = gradient[n, y, across], which[n, y, across]
                for k in range(4):
                    target = out[n, 2 * y + k // 2, 2 * across + k % 2]
                    for i in range(channels):
                        value = own[i]
                        target[i] += value if corner[i] == k else ZERO


@compiled
def _flush(row: Array, totals: Array) -> None:
    """Add a row of pixels to the total of each channel, and set the row to zero."""
    channels = len(totals)
    for start in range(0, len(row), channels):
        pixel = row[start : start + channels]
        for i in range(channels):
            totals[i] += pixel[i]
            pixel[i] = 0


@compiled
def _tile(values: Array, times: int) -> Array:
    tiled = np.empty((times, len(values)), values.dtype)
    for copy in tiled:
        for i in range(len(values)):
            copy[i] = values[i]
    return tiled.reshape(-1)
