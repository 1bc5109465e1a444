"""The linear maps of Winograd's F(4 x 4, 3 x 3), compiled for small square tiles of pixels.

Lavin and Gray 2016, with the points 0, 1, -1, 2, -2 and infinity. Each map is X -> M X M^T on every
channel. Numba does not vectorise a loop with 72 pointers, so this writes the vector code itself.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from phylon_trainers.cnn.kernels import Array, compiled

VECTOR = 8  # channels at a time. Their number must be a multiple of this
INPUT, FILTER, OUTPUT, INPUT_GRADIENT, FILTER_GRADIENT, OUTPUT_GRADIENT = range(6)

_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_FILTER = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def _tile_map(matrix: Array, *, adds: bool = False) -> Any:
    """For kernels: a function from one tile to another, each rows x columns x channels."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), VECTOR)
        channels = builder.extract_value(source.shape, 2)
        steps = channels.type(0), channels, channels.type(VECTOR)
        with cgutils.for_range_slice(builder, *steps) as (channel, _):
            read = _pointers(builder, source, matrix.shape[1], channel, vector)
            rows = [
                _product(builder, matrix, [builder.load(at, align=1) for at in row]) for row in read
            ]
            written = _pointers(builder, target, matrix.shape[0], channel, vector)
            for across, column in enumerate(zip(*rows, strict=True)):
                for row, value in zip(written, _product(builder, matrix, column), strict=True):
                    at = row[across]
                    total = builder.fadd(builder.load(at, align=1), value) if adds else value
                    builder.store(total, at, align=1)

    return intrinsic(lambda _, source, target: (types.void(source, target), generate))


def _pointers(builder: Any, tile: Any, side: int, channel: Any, vector: Any) -> list[list[Any]]:
    down, across, _ = cgutils.unpack_tuple(builder, tile.strides)
    first = builder.bitcast(builder.gep(tile.data, [channel]), cgutils.voidptr_t)

    def at(y: int, x: int) -> Any:
        offset = builder.add(builder.mul(down, down.type(y)), builder.mul(across, across.type(x)))
        return builder.bitcast(builder.gep(first, [offset]), vector.as_pointer())

    return [[at(y, x) for x in range(side)] for y in range(side)]


def _product(builder: Any, matrix: Array, values: Sequence[Any]) -> list[Any]:
    """The matrix is constant, so its zeros cost nothing."""
    vector, fused, results = values[0].type, ("contract",), []
    for row in matrix.tolist():
        terms = [
            builder.fmul(value, ir.Constant(vector, [float(factor)] * VECTOR), flags=fused)
            for factor, value in zip(row, values, strict=True)
            if factor
        ]
        total = terms.pop()
        for term in terms:
            total = builder.fadd(total, term, flags=fused)
        results.append(total)
    return results


_input, _filter, _output = map(_tile_map, (_INPUT, _FILTER, _OUTPUT))
_input_gradient = _tile_map(_INPUT.T, adds=True)  # the tiles of an input overlap
_filter_gradient, _output_gradient = map(_tile_map, (_FILTER.T, _OUTPUT.T))


@compiled
def transform(which: int, source: Array, target: Array) -> None:
    """Both are images x tiles down x tiles across x rows x columns x channels.

    They may be any views whose channels are adjacent in memory.
    """
    for n in range(source.shape[0]):
        for y in range(source.shape[1]):
            for x in range(source.shape[2]):
                read, written = source[n, y, x], target[n, y, x]
                if which == INPUT:
                    _input(read, written)
                elif which == FILTER:
                    _filter(read, written)
                elif which == OUTPUT:
                    _output(read, written)
                elif which == INPUT_GRADIENT:
                    _input_gradient(read, written)
                elif which == FILTER_GRADIENT:
                    _filter_gradient(read, written)
                else:
                    _output_gradient(read, written)
