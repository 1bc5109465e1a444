"""The compiled kernel: it trains or scores one dense network, on one thread.

A network's weights lie in one flat array, as `network.Layout` places them. Matrix products go to
BLAS, and all between them is fused into single passes. The tests compare it with a plain PyTorch
version, `tests/support/dense_module.py`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phylon_trainers.common.compiling import compiler, inner_compiler
from phylon_trainers.dense.encoding import RANK_RANGE, Floats

Indices = NDArray[np.uint64]  # unsigned, which spares Numba a check for negative indices

SQUARED, POISSON, BINARY, SOFTMAX = range(4)  # the losses
ACTIVATIONS = {"silu": 0, "relu": 1}
MOMENTUM, SQUARE_MOMENTUM, EPSILON = 0.9, 0.95, 1e-8
MOST_LOG = 12  # of a target over its mean
NOISE_STARTS = 2**14  # dropout reads a row's random numbers from one of so many places in a table
SCORED_ROWS = 96
RECENCY = 8  # the average of the weights is mostly over the last one in so many steps

# Numba's casts. What they give are plain numbers there, and not NumPy's scalars.
F: Any = np.float32
U: Any = np.uint64
ZERO, HALF, ONE = F(0), F(0.5), F(1)
TINY = F(1e-15)  # keeps the optimiser's averages from turning subnormal, which is very slow

# Sums may be reordered, but NaN must still be NaN.
FASTMATH = {"reassoc", "contract", "nsz", "arcp"}
compiled, inner = compiler(fastmath=FASTMATH), inner_compiler(fastmath=FASTMATH)


class Shape(NamedTuple):
    plain: Indices  # the columns of `values` that enter as they are, each with a learned scale
    embedded: Indices  # the columns of `values` whose ranks are embedded
    medians: Floats  # where the median of each lies, from 0 to 1. Its embedding is 0 there
    basis: Floats  # from the coefficients of those embeddings to their values at the bins' edges
    number_size: int
    coded: Indices  # a row for each category: its column, size, first weight and first level
    widths: Indices  # of the input, the hidden layers and the output
    starts: Indices  # of each layer's weights, which its biases follow
    activations: Indices
    skips: Indices
    loss: int


class Examples(NamedTuple):
    values: Floats
    codes: NDArray[np.uint32]
    targets: Floats
    shares: Floats  # of each row in the loss


class Optimiser(NamedTuple):
    """AdamW for all but the categories' embeddings, which lie after the rest."""

    means: Floats
    squares: Floats
    average: Floats  # of the weights over the latest steps
    rates: Floats  # for each weight, as multiples of the step's rate
    decays: Floats
    level_steps: Floats  # for each level of a category: less than 1 if a batch has it many times
    level_rate: float
    level_decay: float


@compiled
def train(
    shape: Shape,
    weights: Floats,
    optimiser: Optimiser,
    data: Examples,
    batches: Indices,
    first_step: int,
    rates: Floats,
    dropouts: tuple[float, float],
    noise: Floats,
) -> Floats:
    """A step for each row of `batches`. Returns the mean loss of each."""
    count, widths, depth = batches.shape[1], shape.widths, len(shape.widths) - 1
    signals, slopes, errors = (
        _buffers(widths, count, weights),
        _buffers(widths, count, weights),
        _buffers(widths, count, weights),
    )
    gradient = np.zeros(len(optimiser.means), F)
    table = np.empty((len(shape.basis), len(shape.embedded) * shape.number_size), F)
    losses = np.empty(len(batches), F)
    for step in range(len(batches)):
        rows, salt = batches[step], first_step + step
        _fill_table(shape, weights, table)
        _gather(shape, weights, table, data.values, data.codes, rows, signals[0])
        if dropouts[0]:
            _fill(slopes[0].ravel(), ONE)
            _drop(signals[0], slopes[0], F(dropouts[0]), noise, (salt * 16 + 15) << 16)
        _forward(shape, weights, signals, slopes, F(dropouts[1]), noise, salt)
        total = _loss(shape.loss, signals[depth], data.targets, data.shares, rows, errors[depth])
        losses[step] = total / count
        for layer in range(depth - 1, -1, -1):
            start, inputs, outputs = shape.starts[layer], widths[layer], widths[layer + 1]
            error = before = errors[layer + 1]  # after the activation, and before it
            if layer < depth - 1:
                before = slopes[layer + 1]
                _multiply(error.ravel(), before.ravel())
            _product(signals[layer].T, before, _matrix(gradient, start, inputs, outputs))
            _sum_rows(before, gradient, start + inputs * outputs)
            _product(before, _matrix(weights, start, inputs, outputs).T, errors[layer])
            if shape.skips[layer]:
                _add(error.ravel(), errors[layer].ravel())
        if dropouts[0]:
            _multiply(slopes[0].ravel(), errors[0].ravel())
        _scatter(shape, data.values, rows, errors[0], table, gradient)
        _step_levels(shape, weights, optimiser, data.codes, rows, errors[0], rates[step])
        _step_adam(weights, gradient, optimiser, rates[step], salt + 1)
    return losses


@compiled
def logits(
    shape: Shape, weights: Floats, values: Floats, codes: NDArray[np.uint32], rows: Indices
) -> Floats:
    """In the precision of `weights`, which `shape.basis` must have too."""
    found = np.empty((len(rows), shape.widths[-1]), weights.dtype)
    table = np.empty((len(shape.basis), len(shape.embedded) * shape.number_size), weights.dtype)
    _fill_table(shape, weights, table)
    # The last batch is filled up, so that no answer depends on how many rows were asked for.
    batch = np.empty(SCORED_ROWS, U)
    signals = _buffers(shape.widths, len(batch), weights)
    slopes = _buffers(shape.widths, len(batch), weights)
    for start in range(0, len(rows), len(batch)):
        for at in range(len(batch)):
            batch[at] = rows[min(start + at, len(rows) - 1)]
        _gather(shape, weights, table, values, codes, batch, signals[0])
        _forward(shape, weights, signals, slopes, ZERO, weights, start)  # no dropout, so no noise
        last = signals[len(signals) - 1]
        for row in range(min(len(batch), len(rows) - start)):
            for at in range(found.shape[1]):
                found[start + row, at] = last[row, at]
    return found


@compiled
def draw(rows: Indices, batch: int, first_step: int, steps: int, seed: int) -> Indices:
    """Each epoch takes every row once, by a stride of its own. No state is kept between calls."""
    batches, count = np.empty((steps, batch), U), len(rows)
    epoch, stride, offset = -1, 1, 0
    for at in range(steps * batch):
        position = first_step * batch + at
        if position // count != epoch:
            epoch = position // count
            stride, offset = _mixed(seed + 2 * epoch) % count, _mixed(seed + 2 * epoch + 1) % count
            while math.gcd(stride, count) != 1:
                stride += 1
        batches[at // batch, at % batch] = rows[(position % count * stride + offset) % count]
    return batches


@inner
def _mixed(number: int) -> Any:
    """A hash of 31 bits."""
    bits = U(number + 1) * U(0x9E3779B97F4A7C15)
    return np.int64(((bits ^ (bits >> U(31))) * U(0xBF58476D1CE4E5B9)) >> U(33))


@inner
def _buffers(widths: Indices, count: int, like: Floats) -> list[Floats]:
    return [np.empty((count, np.int64(width)), like.dtype) for width in widths]


@inner
def _matrix(flat: Floats, start: int, rows: int, columns: int) -> Floats:
    return flat[start : start + rows * columns].reshape((np.int64(rows), np.int64(columns)))


@inner
def _product(first: Floats, second: Floats, result: Floats) -> None:
    np.dot(first, second, result)


@inner
def _coefficients(shape: Shape, flat: Floats) -> Floats:
    columns = U(len(shape.embedded) * shape.number_size)
    return _matrix(flat, U(len(shape.plain)), U(shape.basis.shape[1]), columns)


@inner
def _fill_table(shape: Shape, weights: Floats, table: Floats) -> None:
    if table.size:
        _product(shape.basis, _coefficients(shape, weights), table)
    for k in range(table.shape[1]):
        centre = table[_nearest_edge(shape.medians[k // shape.number_size], table), k]
        for edge in range(len(table)):
            table[edge, k] -= centre


@inner
def _nearest_edge(median: float, table: Floats) -> int:
    return int(median * (len(table) - 1) + 0.5)


@inner
def _bin(rank: float, median: float, bins: int) -> tuple[int, float]:
    """The bin of a rank, and how far through it that is."""
    place = max((rank * F(1 / RANK_RANGE) + median) * F(bins), ZERO)
    low = min(np.int32(place), np.int32(bins - 1))
    return U(low), place - F(low)


@inner
def _gather(
    shape: Shape,
    weights: Floats,
    table: Floats,
    values: Floats,
    codes: NDArray[np.uint32],
    rows: Indices,
    inputs: Floats,
) -> None:
    medians = shape.medians
    plain, embedded, coded, size = shape.plain, shape.embedded, shape.coded, U(shape.number_size)
    for at in range(len(rows)):
        row, end = rows[at], U(len(plain))
        for column in range(len(plain)):
            inputs[at, column] = values[row, plain[column]] * weights[column]
        for column in range(len(embedded)):
            low, share = _bin(values[row, embedded[column]], medians[column], len(table) - 1)
            for k in range(U(column) * size, U(column + 1) * size):
                inputs[at, end + k] = table[low, k] + share * (table[low + U(1), k] - table[low, k])
        end += U(table.shape[1])
        for column in range(len(coded)):
            first = coded[column, 2] + codes[row, coded[column, 0]] * coded[column, 1]
            for k in range(coded[column, 1]):
                inputs[at, end + k] = weights[first + k]
            end += coded[column, 1]


@inner
def _scatter(
    shape: Shape, values: Floats, rows: Indices, error: Floats, table: Floats, gradient: Floats
) -> None:
    """The gradient of the scales and of the numbers' embeddings. It overwrites `table`."""
    plain, embedded, size, end = (
        shape.plain,
        shape.embedded,
        U(shape.number_size),
        U(len(shape.plain)),
    )
    medians = shape.medians
    _fill(gradient[: len(plain)], ZERO)
    _fill(table.ravel(), ZERO)
    for at in range(len(rows)):
        row = rows[at]
        for column in range(len(plain)):
            gradient[column] += error[at, column] * values[row, plain[column]]
        for column in range(len(embedded)):
            low, share = _bin(values[row, embedded[column]], medians[column], len(table) - 1)
            for k in range(U(column) * size, U(column + 1) * size):
                table[low, k] += (ONE - share) * error[at, end + k]
                table[low + U(1), k] += share * error[at, end + k]
    for k in range(table.shape[1]):
        total = ZERO
        for edge in range(len(table)):
            total += table[edge, k]
        table[_nearest_edge(shape.medians[k // shape.number_size], table), k] -= total
    if table.size:
        _product(shape.basis.T, table, _coefficients(shape, gradient))


@inner
def _forward(
    shape: Shape,
    weights: Floats,
    signals: list[Floats],
    slopes: list[Floats],
    dropout: float,
    noise: Floats,
    salt: int,
) -> None:
    depth = len(signals) - 1
    for layer in range(depth):
        start, inputs, outputs = shape.starts[layer], shape.widths[layer], shape.widths[layer + 1]
        signal, bias = signals[layer + 1], start + inputs * outputs
        _product(signals[layer], _matrix(weights, start, inputs, outputs), signal)
        for row in range(len(signal)):
            for at in range(outputs):
                signal[row, at] += weights[bias + at]
        if layer < depth - 1:
            flat, slope = signal.ravel(), slopes[layer + 1].ravel()
            _activate(shape.activations[layer], flat, slope)
            if dropout:
                _drop(signal, slopes[layer + 1], dropout, noise, (salt * 16 + layer) << 16)
            if shape.skips[layer]:
                _add(signals[layer].ravel(), flat)


@inner
def _activate(activation: int, signal: Floats, slope: Floats) -> None:
    if activation:
        for at in range(len(signal)):
            slope[at] = ONE if signal[at] > 0 else ZERO
            signal[at] *= slope[at]
        return
    for at in range(len(signal)):
        # exp(|x|) as the 16th power of a Taylor series, since a call of `exp` is not vectorised.
        x = signal[at]
        z = min(abs(x), F(24)) * F(1 / 16)
        power = F(1 / 24) + z * (F(1 / 120) + z * F(1 / 720))
        power = ONE + z * (ONE + z * (HALF + z * (F(1 / 6) + z * power)))
        for _ in range(4):
            power *= power
        small = ONE / (ONE + power)
        sigmoid = ONE - small if x > 0 else small
        signal[at] = x * sigmoid
        slope[at] = sigmoid + x * sigmoid * (ONE - sigmoid)


@inner
def _drop(signal: Floats, slope: Floats, dropout: float, noise: Floats, salt: int) -> None:
    scale = ONE / (ONE - dropout)
    for row in range(len(signal)):
        first = U(_mixed(salt + row) % NOISE_STARTS)
        for at in range(U(signal.shape[1])):
            kept = scale if noise[first + at] >= dropout else ZERO
            signal[row, at] *= kept
            slope[row, at] *= kept


@inner
def _loss(
    kind: int, outputs: Floats, targets: Floats, shares: Floats, rows: Indices, error: Floats
) -> float:
    """The sum over the rows. `error` gets the gradient of their mean."""
    total, count = 0.0, outputs.shape[1]
    for at in range(len(rows)):
        row, share, log_sum = rows[at], shares[rows[at]], ZERO
        if kind == SOFTMAX:
            top, summed = outputs[at, 0], ZERO
            for k in range(count):
                top = max(top, outputs[at, k])
            for k in range(count):
                summed += math.exp(outputs[at, k] - top)
            log_sum = top + math.log(summed)
        for k in range(count):
            x, wanted = outputs[at, k], targets[row, k]
            if kind == SQUARED:
                answer, loss = x, (x - wanted) * (x - wanted)
            elif kind == POISSON:
                answer = math.exp(min(x, F(MOST_LOG)))
                loss = (answer - wanted) * (answer - wanted)
            elif kind == BINARY:
                small = math.exp(-min(abs(x), F(30)))
                answer = (ONE if x > 0 else small) / (ONE + small)
                loss = max(x, ZERO) - x * wanted + math.log(ONE + small)
            else:
                answer, loss = math.exp(max(x - log_sum, F(-30))), wanted * (log_sum - x)
            error[at, k] = share * (answer - wanted) / F(len(rows))
            total += share * loss
    return total


@inner
def _step_adam(
    weights: Floats, gradient: Floats, optimiser: Optimiser, rate: float, step: int
) -> None:
    means, squares, average, rates, decays = optimiser[:5]
    pace = F(rate * math.sqrt(1 - SQUARE_MOMENTUM ** float(step)) / (1 - MOMENTUM ** float(step)))
    blend = F(min(1, RECENCY / step))
    for at in range(len(gradient)):
        own = gradient[at] + TINY
        means[at] += F(1 - MOMENTUM) * (own - means[at])
        squares[at] += F(1 - SQUARE_MOMENTUM) * (own * own - squares[at])
        change = pace * rates[at] * means[at] / (math.sqrt(squares[at]) + F(EPSILON))
        weights[at] -= change + rate * decays[at] * weights[at]
        average[at] += blend * (weights[at] - average[at])


@inner
def _step_levels(
    shape: Shape,
    weights: Floats,
    optimiser: Optimiser,
    codes: NDArray[np.uint32],
    rows: Indices,
    error: Floats,
    rate: float,
) -> None:
    """Only the batch's levels move, by SGD that is scaled by their column's gradient.

    Adam would give a rare level full steps however little it gains, and would visit every level.
    """
    coded, steps = shape.coded, optimiser.level_steps
    end = U(len(shape.plain) + len(shape.embedded) * shape.number_size)
    for column in range(len(coded)):
        size, squared = coded[column, 1], ZERO
        for at in range(len(rows)):
            for k in range(size):
                squared += error[at, end + k] * error[at, end + k]
        scale = ONE / (math.sqrt(squared / F(len(rows)) / F(size)) + F(1e-12))
        pace, decay = F(rate * optimiser.level_rate) * scale, F(rate * optimiser.level_decay)
        for at in range(len(rows)):
            level = codes[rows[at], coded[column, 0]]
            first, step = coded[column, 2] + level * size, steps[coded[column, 3] + level]
            for k in range(size):
                weights[first + k] -= step * (
                    pace * error[at, end + k] + step * decay * weights[first + k]
                )
        end += size


@inner
def _fill(flat: Floats, value: float) -> None:
    for at in range(len(flat)):
        flat[at] = value


@inner
def _multiply(factors: Floats, product: Floats) -> None:
    for at in range(len(factors)):
        product[at] *= factors[at]


@inner
def _add(more: Floats, total: Floats) -> None:
    for at in range(len(more)):
        total[at] += more[at]


@inner
def _sum_rows(matrix: Floats, flat: Floats, start: int) -> None:
    for at in range(U(matrix.shape[1])):
        flat[start + at] = 0
    for row in range(len(matrix)):
        for at in range(U(matrix.shape[1])):
            flat[start + at] += matrix[row, at]
