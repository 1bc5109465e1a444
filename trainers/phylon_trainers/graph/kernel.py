"""The compiled kernel: it trains or scores many small networks in one call, one on each core.

Networks lie end to end in flat arrays, with connections in the order of evaluation. A node's values
for a whole batch lie side by side, so each connection is a few vector instructions. Each network is
computed by one thread, so the number of cores never changes a result. The tests compare it with a
plain PyTorch version, `tests/support/graph_module.py`.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phylon_trainers.common.compiling import compiler
from phylon_trainers.graph import threads

Floats = NDArray[np.float32]
Totals = NDArray[np.float64]  # each network's summed loss
Indices = NDArray[np.uint32]  # unsigned, which spares Numba a check for negative indices

# How outputs are read, and so what the loss is: the mean squared error, or the cross-entropy.
LINEAR, RELU, SIGMOID, BINARY, SOFTMAX = range(5)

# The activations of hidden nodes, besides RELU.
TANH, GAUSSIAN, STEEP_SIGMOID = range(5, 8)
STEEPNESS = np.float32(4.9)
FAR = np.float32(30)  # past this exponent, values would turn subnormal

MOMENTUM, SQUARE_MOMENTUM, EPSILON = 0.9, 0.999, 1e-8
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)

# Sums may be reordered, but NaN must still be NaN.
compiled = compiler(fastmath={"reassoc", "contract", "nsz", "arcp"})


class Networks(NamedTuple):
    starts: NDArray[np.int64]  # each network's first connection, and then the total
    nodes: NDArray[np.int64]
    sources: Indices
    targets: Indices
    weights: Floats
    novel: NDArray[np.bool_]
    moments: Floats  # the optimiser's, 2 x connections
    activation: int


class Examples(NamedTuple):
    features: Floats
    targets: Floats  # a column for each output; one-hot for softmax
    reading: int
    shares: Floats = np.empty(0, np.float32)  # each row's weight in the loss, if they differ


class Descent(NamedTuple):
    """One step for each of `rates`; with none, the rows are only scored."""

    rates: Floats
    batch: int
    steps_before: int
    novel_steps: int  # how many of these steps move the novel weights alone
    is_adam: bool
    decay: float


def run(
    networks: Networks, data: Examples, rows: Indices, descent: Descent, totals: Totals
) -> None:
    """Take `rows` in batches, changing weights and moments in place. Losses add up in `totals`."""
    some = partial(_run_some, networks, data, rows, descent, totals)
    threads.share(some, len(networks.nodes), len(networks.weights) * len(rows))


@compiled
def _run_some(
    networks: Networks,
    data: Examples,
    rows: Indices,
    descent: Descent,
    totals: Totals,
    start: int,
    end: int,
) -> None:
    starts, nodes, sources, targets, weights, novel, moments, activation = networks
    first, second = moments[0], moments[1]
    features, wanted, reading, shares = data
    rates, batch, before, novel_steps, is_adam, decay = descent
    for n in range(start, end):
        a, b = starts[n], starts[n + 1]
        network = (sources[a:b], targets[a:b], weights[a:b], novel[a:b], first[a:b], second[a:b])
        totals[n] = _run_one(
            nodes[n], activation, network, features, wanted, reading, shares, rows, rates, batch,
            before, novel_steps, is_adam, decay, totals[n],
        )  # fmt: skip


def outputs(networks: Networks, features: Floats, count: int) -> Floats:
    """The first network's `count` outputs for each row, before they are read."""
    nodes = networks.nodes[0]
    found: Floats = node_values(networks, features, count, nodes - count, nodes)
    return found


@compiled
def node_values(networks: Networks, features: Floats, count: int, first: int, end: int) -> Floats:
    """For each row, the values of a range of the nodes of a network with `count` outputs."""
    _, nodes, sources, targets, weights, _, _, activation = networks
    values = np.ones((nodes[0], 64), np.float32)
    slopes, found = np.empty_like(values), np.empty((len(features), end - first), np.float32)
    rows = np.arange(len(features)).astype(np.uint32)
    for start in range(0, len(rows), 64):
        batch = rows[start : start + 64]
        _forward(sources, targets, weights, activation, features, batch, count, values, slopes)
        for b in range(len(batch)):
            for node in range(first, end):
                found[start + b, node - first] = values[node, b]
    return found


@compiled
def signals(networks: Networks, data: Examples, rows: Indices) -> tuple[float, Floats, Floats]:
    """One network's mean loss, and its gradients: by each node's sum in each row, and by weight."""
    _, nodes, sources, targets, weights, _, _, activation = networks
    features, wanted, reading, shares = data
    values, size, count = np.ones((nodes[0], len(rows)), np.float32), len(rows), wanted.shape[1]
    slopes, errors, gradients = np.empty_like(values), np.zeros_like(values), np.zeros_like(weights)
    _forward(sources, targets, weights, activation, features, rows, count, values, slopes)
    loss = _loss(values, wanted, rows, reading, shares, errors) / size
    _backward(
        sources, targets, weights, activation, features.shape[1], count, size, values, slopes,
        errors, gradients,
    )  # fmt: skip
    return loss, errors, gradients


@compiled
def activated(sums: Floats, activation: int) -> tuple[Floats, Floats]:
    """A hidden node's values for these sums, and their slopes."""
    values, slopes = np.maximum(sums, ZERO), (sums > 0).astype(np.float32)
    for b in range(0 if activation == RELU else len(sums)):
        values[b], slopes[b] = _smooth_activation(sums[b], activation)
    return values, slopes


@compiled
def _run_one(
    nodes: int,
    activation: int,
    network: tuple[Indices, Indices, Floats, NDArray[np.bool_], Floats, Floats],
    features: Floats,
    wanted: Floats,
    reading: int,
    shares: Floats,
    rows: Indices,
    rates: Floats,
    size: int,
    before: int,
    novel_steps: int,
    is_adam: bool,
    decay: float,
    total: float,
) -> float:
    sources, targets, weights, novel, first, second = network
    values = np.ones((nodes, size), np.float32)  # row 0, the bias, stays as it is
    errors = np.zeros((nodes, size), np.float32)
    slopes, gradients = np.empty_like(values), np.zeros_like(weights)
    inputs, count = features.shape[1], wanted.shape[1]
    for step in range((len(rows) + size - 1) // size):
        batch = rows[step * size : (step + 1) * size]
        _forward(sources, targets, weights, activation, features, batch, count, values, slopes)
        total += _loss(values, wanted, batch, reading, shares, errors)
        if not len(rates):
            continue
        _backward(
            sources, targets, weights, activation, inputs, count, len(batch), values, slopes,
            errors, gradients,
        )  # fmt: skip
        if is_adam:
            _adam(gradients, first, second, before + step + 1)
        else:
            _momentum(gradients, first)
        rate, moves_all = rates[step], step >= novel_steps
        for c in range(len(weights)):
            shrink = np.float32(decay) * weights[c] if sources[c] else ZERO
            weights[c] -= rate * (gradients[c] + shrink) if moves_all or novel[c] else ZERO
    return total


@compiled
def _forward(
    sources: Indices,
    targets: Indices,
    weights: Floats,
    activation: int,
    features: Floats,
    batch: Indices,
    count: int,
    values: Floats,
    slopes: Floats,
) -> None:
    """A ReLU's slope shows in its value, so only other activations write `slopes`."""
    inputs, size = features.shape[1], len(batch)
    for b in range(size):
        for feature in range(inputs):
            values[feature + 1, b] = features[batch[b], feature]
    c = 0
    for node in range(inputs + 1, len(values)):
        for b in range(size):
            values[node, b] = ZERO
        while c < len(targets) and targets[c] == node:
            source, target, weight = sources[c], targets[c], weights[c]
            for b in range(size):
                values[target, b] += weight * values[source, b]
            c += 1
        if node >= len(values) - count:
            continue
        if activation == RELU:
            for b in range(size):
                values[node, b] = ZERO if values[node, b] < 0 else values[node, b]
        else:
            for b in range(size):
                values[node, b], slopes[node, b] = _smooth_activation(values[node, b], activation)


@compiled
def _smooth_activation(x: np.float32, activation: int) -> tuple[np.float32, np.float32]:
    """The value and its slope."""
    if activation == GAUSSIAN:
        value = np.exp(-np.minimum(x * x * HALF, FAR))
        return value, -x * value
    steepness = STEEPNESS if activation == STEEP_SIGMOID else ONE + ONE
    value = ONE / (ONE + np.exp(-np.maximum(steepness * x, -FAR)))
    slope = steepness * value * (ONE - value)
    return (value, slope) if activation == STEEP_SIGMOID else (value + value - ONE, slope + slope)


@compiled
def _loss(
    values: Floats, wanted: Floats, batch: Indices, reading: int, shares: Floats, errors: Floats
) -> float:
    """The batch's summed loss. The outputs' rows of `errors` get the gradient of its mean."""
    count = wanted.shape[1]
    first, total, part = len(values) - count, 0.0, ONE / np.float32(len(batch))
    for b in range(len(batch)):
        weight = shares[batch[b]] if len(shares) else ONE  # only classes have weights
        share = part * weight
        if reading == SOFTMAX:
            top, mass = values[first, b], ZERO
            for o in range(count):
                top = max(top, values[first + o, b])
            for o in range(count):
                errors[first + o, b] = math.exp(values[first + o, b] - top)
                mass += errors[first + o, b]
            total += weight * (math.log(mass) + top)
            for o in range(count):
                total -= weight * wanted[batch[b], o] * values[first + o, b]
                errors[first + o, b] = (errors[first + o, b] / mass - wanted[batch[b], o]) * share
            continue
        for o in range(count):
            value, target, slope = values[first + o, b], wanted[batch[b], o], ONE
            if reading == BINARY:
                small = math.exp(-abs(value))
                total += weight * (max(value, ZERO) - value * target + math.log1p(small))
                errors[first + o, b] = (
                    (ONE if value > 0 else small) / (ONE + small) - target
                ) * share
                continue
            if reading == SIGMOID:
                value = ONE / (ONE + math.exp(-value))
                slope = value * (ONE - value)
            elif reading == RELU and value <= 0:
                value = slope = ZERO
            total += (value - target) ** 2 / count
            errors[first + o, b] = 2 * (value - target) * slope * share / count
    return total


@compiled
def _backward(
    sources: Indices,
    targets: Indices,
    weights: Floats,
    activation: int,
    inputs: int,
    count: int,
    size: int,
    values: Floats,
    slopes: Floats,
    errors: Floats,
    gradients: Floats,
) -> None:
    for node in range(inputs + 1, len(values) - count):
        for b in range(size):
            errors[node, b] = ZERO
    c = len(targets) - 1
    for node in range(len(values) - 1, inputs, -1):
        if node < len(values) - count and activation == RELU:
            for b in range(size):
                errors[node, b] = errors[node, b] if values[node, b] > 0 else ZERO
        elif node < len(values) - count:
            for b in range(size):
                errors[node, b] *= slopes[node, b]
        while c >= 0 and targets[c] == node:
            source, target, weight, gradient = sources[c], targets[c], weights[c], ZERO
            for b in range(size):
                gradient += errors[target, b] * values[source, b]
            gradients[c] = gradient
            if source > inputs:
                for b in range(size):
                    errors[source, b] += weight * errors[target, b]
            c -= 1


@compiled
def _adam(gradients: Floats, first: Floats, second: Floats, step: int) -> None:
    """Turns the gradients into Adam's direction."""
    first_scale = np.float32(1 / (1 - MOMENTUM**step))
    second_scale = np.float32(1 / (1 - SQUARE_MOMENTUM**step))
    for c in range(len(gradients)):
        gradient = gradients[c]
        first[c] = _flushed(first[c] + np.float32(1 - MOMENTUM) * (gradient - first[c]))
        change = np.float32(1 - SQUARE_MOMENTUM) * (gradient * gradient - second[c])
        second[c] = _flushed(second[c] + change)
        deviation = np.sqrt(second[c] * second_scale) + np.float32(EPSILON)
        gradients[c] = first[c] * first_scale / deviation


@compiled
def _momentum(gradients: Floats, first: Floats) -> None:
    for c in range(len(gradients)):
        first[c] = gradients[c] = _flushed(np.float32(MOMENTUM) * first[c] + gradients[c])


@compiled
def _flushed(value: np.float32) -> np.float32:
    """A dead node's momentum would decay into subnormal numbers, which are very slow."""
    return ZERO if abs(value) < np.float32(1e-30) else value
