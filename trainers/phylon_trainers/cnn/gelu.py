"""Batch norm and GELU as one step of autograd, with its compiled passes. For the CPU only.

Arrays are contiguous, with channels last. GELU is x times the normal distribution function, for
which this takes formula 26.2.19 of Abramowitz and Stegun. Its error is under 2e-7.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from phylon_trainers.cnn.fused import array_of, empty, norm_factors, tensor_of
from phylon_trainers.cnn.kernels import Array, compiled

D1, D2, D3 = np.float32(0.0498673470), np.float32(0.0211410061), np.float32(0.0032776263)
D4, D5, D6 = np.float32(0.0000380036), np.float32(0.0000488906), np.float32(0.0000053830)
D3X3, D4X4, D5X5, D6X6 = 3 * D3, 4 * D4, 5 * D5, 6 * D6  # for the derivative
HALF, ONE, EIGHT = np.float32(0.5), np.float32(1), np.float32(8)
FARTHEST = np.float32(8)  # beyond it the formula's powers would be denormal, which is slow
ROW = 256  # values in a loop, at least, so that it fills vectors even with few channels


def normalised(z: Tensor, norm: nn.BatchNorm2d, momentum: float) -> Tensor:
    """gelu(norm(z))."""
    is_learning = torch.is_grad_enabled()
    return _Normalised.apply(z, norm.weight, norm.bias, norm, momentum, is_learning)  # type: ignore[no-any-return]


def activated(x: Tensor) -> Tensor:
    """gelu(x), for values that need no gradient."""
    values = array_of(x)
    rows = values.reshape(len(values), -1)
    out, same = empty(rows.shape, rows), np.ones_like(rows[0])
    _forward(rows, same, np.zeros_like(same), out, out[:0])
    return tensor_of(out.reshape(values.shape))


class _Normalised(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        convolved: Tensor,
        gamma: Tensor,
        beta: Tensor,
        norm: nn.BatchNorm2d,
        momentum: float,
        is_learning: bool,
    ) -> Tensor:
        z = array_of(convolved)
        channels, rows = z.shape[3], _rows(z)
        totals = np.zeros((2, rows.shape[1]))
        if norm.training:
            _moments(rows, totals)
        sums, squares = _by_channel(totals, channels)
        pixels = z.size // channels
        mean, inverse, scale, shift = norm_factors(sums[None], squares, pixels, norm, momentum)
        out, slopes = empty(rows.shape, z), empty(rows.shape if is_learning else (0, 0), z)
        _forward(rows, *_tiled(rows, scale, shift), out, slopes)
        ctx.saved = rows, slopes, mean, inverse, scale
        return tensor_of(out.reshape(z.shape))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (rows, slopes, mean, inverse, scale), ctx.saved = ctx.saved, None
        given, totals = array_of(gradients[0]), np.zeros((2, rows.shape[1]))
        _chain(given.reshape(rows.shape), rows, slopes, totals)
        grad_beta, weighted = _by_channel(totals, len(mean))
        grad_gamma, size = inverse * (weighted - mean * grad_beta), rows.size // len(mean)
        slope = -scale * inverse * grad_gamma / size
        offset = -scale * grad_beta / size - slope * mean
        _backward(rows, *_tiled(rows, scale, slope, offset), slopes)
        own = (torch.from_numpy(each.astype(rows.dtype)) for each in (grad_gamma, grad_beta))
        return tensor_of(slopes.reshape(given.shape)), *own, None, None, None


def _rows(z: Array) -> Array:
    """A view with a few whole pixels in each row."""
    pixels, width = z.size // z.shape[3], z.shape[3]
    while width < ROW and pixels % 2 == 0:
        pixels, width = pixels // 2, width * 2
    return z.reshape(pixels, width)


def _tiled(rows: Array, *by_channel: Array) -> Array:
    return np.tile(np.array(by_channel, rows.dtype), rows.shape[1] // len(by_channel[0]))


def _by_channel(totals: Array, channels: int) -> Array:
    return totals.reshape(len(totals), -1, channels).sum(1)  # type: ignore[no-any-return]


@compiled
def _moments(z: Array, totals: Array) -> None:
    sums, squares = totals[0], totals[1]
    for y in range(len(z)):
        row = z[y]
        for i in range(len(row)):
            value = np.float64(row[i])
            sums[i] += value
            squares[i] += value * value


@compiled
def _gelu(x: np.float32) -> tuple[np.float32, np.float32]:
    """Its value and its slope."""
    t = min(abs(x), FARTHEST)
    r = ONE / (ONE + t * (D1 + t * (D2 + t * (D3 + t * (D4 + t * (D5 + t * D6))))))
    square = r * r
    fourth = square * square
    power = (fourth * fourth) * (fourth * fourth)
    rise = D1 + t * (D2 + D2 + t * (D3X3 + t * (D4X4 + t * (D5X5 + t * D6X6))))
    below = ONE - HALF * power if x > 0 else HALF * power
    return x * below, below + x * EIGHT * rise * power * r


@compiled
def _forward(z: Array, scale: Array, shift: Array, out: Array, slopes: Array) -> None:
    """out = gelu(scale * z + shift). Its slopes are written too, unless that array is empty."""
    for y in range(len(z)):
        row, result = z[y], out[y]
        if len(slopes):
            slope = slopes[y]
            for i in range(len(row)):
                result[i], slope[i] = _gelu(scale[i] * row[i] + shift[i])
        else:
            for i in range(len(row)):
                result[i] = _gelu(scale[i] * row[i] + shift[i])[0]


@compiled
def _chain(gradient: Array, z: Array, slopes: Array, totals: Array) -> None:
    """Multiply `slopes` by the gradient. Add up that product, and that product times z."""
    sums, weighted = totals[0], totals[1]
    for y in range(len(z)):
        given, row, slope = gradient[y], z[y], slopes[y]
        for i in range(len(row)):
            slope[i] = product = slope[i] * given[i]
            sums[i] += product
            weighted[i] += product * row[i]


@compiled
def _backward(z: Array, scale: Array, slope: Array, offset: Array, gradient: Array) -> None:
    """In place, gradient = scale * gradient + slope * z + offset."""
    for y in range(len(z)):
        row, own = z[y], gradient[y]
        for i in range(len(row)):
            own[i] = scale[i] * own[i] + slope[i] * row[i] + offset[i]
