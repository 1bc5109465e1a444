"""3 x 3 convolutions on the CPU with a quarter of the multiplications, forwards and backwards.

A tile of 4 x 4 outputs needs 36 products for each pair of channels, in place of 144. Those are 36
matrix products between the maps of `tiles.py`. A few images go through all steps at a time, so that
they stay in the processor's cache.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor, nn

from phylon_trainers.cnn import kernels, tiles
from phylon_trainers.cnn.fused import array_of, empty, tensor_of
from phylon_trainers.cnn.kernels import Array

STEP, SIDE = 4, 6  # of a tile's outputs, and of its inputs
NARROWEST = 2 / 24  # between layers of under 24 channels, the maps cost more than is saved
FEWEST_TILES = 32  # with fewer, mapping the filters costs more than is saved
# At a time: tiles that fill this many bytes, but enough for fast matrix products.
CHUNK_BYTES, CHUNK_TILES = 2_000_000, 128
GAP = 16  # values between two planes, whose starts would otherwise compete for one cache line


def suits(x: Tensor, layer: nn.Conv2d) -> bool:
    count, channels, height, width = x.shape
    if layer.kernel_size != (3, 3) or layer.groups > 1 or min(height, width) < STEP - 1:
        return False
    depth = layer.out_channels
    if channels % tiles.VECTOR or depth % tiles.VECTOR or 1 / channels + 1 / depth > NARROWEST:
        return False
    # AMX multiplies bfloat16 far more than four times as fast.
    if torch.is_autocast_enabled("cpu") and torch.cpu._is_amx_tile_supported():
        return False
    return count * math.ceil(height / STEP) * math.ceil(width / STEP) >= FEWEST_TILES


def convolve(x: Tensor, layer: nn.Conv2d, *, pool: bool = False) -> Tensor:
    """As the layer itself, and with `pool` a 2 x 2 max pool of that."""
    z: Tensor = _Convolve.apply(x.to(layer.weight.dtype), layer.weight, pool)
    return z if layer.bias is None else z + layer.bias[:, None, None]


class _Pixels:
    """A few images in a frame of zeros, and a view of them as tiles."""

    def __init__(self, like: Array, count: int, channels: int, margin: int) -> None:
        height, width = like.shape[1:3]
        down, across = math.ceil(height / STEP), math.ceil(width / STEP)
        sides = STEP * down + 2 * margin, STEP * across + 2 * margin
        self.framed = empty((count, *sides, channels), like)
        self.framed[:] = 0
        self.images = self.framed[:, margin : margin + height, margin : margin + width]
        image, row, pixel, channel = self.framed.strides
        shape = count, down, across, STEP + 2 * margin, STEP + 2 * margin, channels
        self.tiles = as_strided(
            self.framed, shape, (image, STEP * row, STEP * pixel, row, pixel, channel)
        )


class _Planes:
    """Mapped tiles, as a matrix of tiles x channels for each of a tile's 36 positions."""

    def __init__(self, like: Array, grid: tuple[int, ...], channels: int) -> None:
        self._per_image, size = math.prod(grid[1:]), math.prod(grid) * channels
        planes = empty((SIDE**2, size + GAP), like)[:, :size]
        self._matrices = torch.from_numpy(planes).view(SIDE**2, -1, channels)
        self.tiles = planes.reshape(SIDE, SIDE, *grid, channels).transpose(2, 3, 4, 0, 1, 5)

    def matrices(self, images: int = 1) -> Tensor:
        return self._matrices[:, : images * self._per_image]


class _Chunk:
    """Room for the images that are worked on at a time."""

    def __init__(self, x: Array, depth: int) -> None:
        count, height, width, channels = x.shape
        grid = math.ceil(height / STEP), math.ceil(width / STEP)
        most = max(CHUNK_TILES, CHUNK_BYTES / (SIDE**2 * (channels + depth) * x.itemsize))
        size = math.ceil(count / math.ceil(count * math.prod(grid) / most))
        self.parts = [slice(start, start + size) for start in range(0, count, size)]
        self.inputs, self.outputs = _Pixels(x, size, channels, 1), _Pixels(x, size, depth, 0)
        self.read, self.made = (_Planes(x, (size, *grid), each) for each in (channels, depth))

    def load(self, x: Array) -> Tensor:
        self.inputs.images[: len(x)] = x
        tiles.transform(tiles.INPUT, self.inputs.tiles[: len(x)], self.read.tiles)
        return self.read.matrices(len(x))


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, weight: Tensor, pool: bool) -> Tensor:
        x, depth = array_of(tensor), len(weight)
        filters, chunk = _Planes(x, (1, 1, depth), x.shape[3]), _Chunk(x, depth)
        tiles.transform(tiles.FILTER, array_of(weight)[None, None], filters.tiles)
        z = empty((len(x), *(side // (1 + pool) for side in x.shape[1:3]), depth), x)
        which = np.empty(z.shape, np.uint8) if pool else None
        for part in chunk.parts:
            count = len(z[part])
            torch.bmm(chunk.load(x[part]), filters.matrices().mT, out=chunk.made.matrices(count))
            tiles.transform(tiles.OUTPUT, chunk.made.tiles[:count], chunk.outputs.tiles)
            if which is None:
                z[part] = chunk.outputs.images[:count]
            else:
                kernels.pick(chunk.outputs.framed, np.ones(depth, x.dtype), z[part], which[part])
        ctx.saved = x, filters, which
        return tensor_of(z)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (x, filters, which), ctx.saved = ctx.saved, None
        given, (channels, depth) = array_of(gradients[0]), (x.shape[3], gradients[0].shape[1])
        chunk, total = _Chunk(x, depth), _Planes(x, (1, 1, depth), channels)
        grad_x = empty(x.shape, x) if ctx.needs_input_grad[0] else None
        for part in chunk.parts:
            count = len(x[part])
            if which is None:
                chunk.outputs.images[:count] = given[part]
            else:
                chunk.outputs.framed[:] = 0
                kernels.unpick(given[part], which[part], chunk.outputs.framed)
            tiles.transform(tiles.OUTPUT_GRADIENT, chunk.outputs.tiles[:count], chunk.made.tiles)
            made, read = chunk.made.matrices(count), chunk.load(x[part])
            total.matrices().baddbmm_(made.mT, read, beta=bool(part.start))
            if grad_x is not None:
                torch.bmm(made, filters.matrices(), out=read)
                framed = chunk.inputs.framed
                framed[:] = 0
                tiles.transform(tiles.INPUT_GRADIENT, chunk.read.tiles[:count], chunk.inputs.tiles)
                grad_x[part] = chunk.inputs.images[:count]
                framed[:] = 0
        grad_weight = empty((depth, 3, 3, channels), x)
        tiles.transform(tiles.FILTER_GRADIENT, total.tiles, grad_weight[None, None])
        return None if grad_x is None else tensor_of(grad_x), tensor_of(grad_weight), None
