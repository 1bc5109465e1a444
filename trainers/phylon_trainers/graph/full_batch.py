"""Steps that look at all rows at once: those of cascade-correlation, and splitting a node in two.

Each takes a network with at most one hidden layer, in which every node reads the bias and all
inputs, and gives its new weights.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize

from phylon.genomes.nodes.genome import Wiring
from phylon_trainers.graph import kernel
from phylon_trainers.graph.fitting import pack, spread
from phylon_trainers.graph.kernel import Examples, Floats

MAX_ROWS = 10_000
ITERATIONS, POWER_ITERATIONS = 100, 20
LARGEST_WEIGHT = 100.0  # a ReLU's covariance, and a separable class's odds, have no maximum


def fit_weights(perceptron: Wiring, data: Examples, penalty: float) -> Floats:
    """The weights that minimise the summed loss plus `penalty` times half their squares."""
    networks, rows = pack([perceptron]), spread(len(data.features), MAX_ROWS)
    shrink = penalty / len(rows) * (networks.sources > 0)

    def cost(weights: Floats) -> tuple[float, NDArray[np.floating]]:
        networks.weights[:] = weights
        loss, _, gradients = kernel.signals(networks, data, rows)
        return loss + shrink @ weights**2 / 2, gradients + shrink * weights

    return _minimised(cost, networks.weights)


def fit_candidate(wiring: Wiring, data: Examples, penalty: float) -> tuple[Floats, float]:
    """Train its one hidden node to covary with the outputs' errors. Returns that covariance too.

    It is Fahlman and Lebiere's S for each row, with errors whose mean square is 1.
    """
    networks, rows = pack([wiring]), spread(len(data.features), MAX_ROWS)
    errors = kernel.signals(networks, data, rows)[1][-wiring.outputs :]
    errors = errors - errors.mean(1, keepdims=True)
    errors /= np.sqrt((errors.astype(np.float64) ** 2).sum() * len(rows)) or 1
    read = _with_bias(data.features[rows])
    shrink = penalty / len(rows) * (np.arange(read.shape[1]) > 0)

    def covariance(weights: Floats) -> tuple[float, Floats]:
        values, slopes = kernel.activated(read @ weights, networks.activation)
        each = errors @ values
        return float(np.abs(each).sum()), (np.sign(each) @ errors * slopes) @ read

    def cost(weights: Floats) -> tuple[float, NDArray[np.floating]]:
        value, gradients = covariance(weights)
        return float(shrink @ weights**2) / 2 - value, shrink * weights - gradients

    own = networks.weights[: read.shape[1]]
    own[:] = _minimised(cost, own)
    return networks.weights, covariance(own)[0]


def split_node(wiring: Wiring, data: Examples, distance: float) -> tuple[Floats, int]:
    """Split the hidden node whose updates vary most by row, using the unused last hidden node.

    The two share its outgoing weights, and are `distance` standard deviations to either side of it.
    Returns the weights, and the split node's position among the hidden ones.
    """
    networks, rows = pack([wiring]), spread(len(data.features), MAX_ROWS)
    read, hidden = _with_bias(data.features[rows]), len(wiring.hidden)
    errors = len(rows) * kernel.signals(networks, data, rows)[1][read.shape[1] :][: hidden - 1]
    incoming, outgoing = np.split(networks.weights, [hidden * read.shape[1]])
    incoming, outgoing = incoming.reshape(hidden, -1), outgoing.reshape(wiring.outputs, -1)[:, 1:]
    directions, variances = principal_components(errors, read)
    node = variances.argmax()
    step = distance * np.sqrt(variances[node]) * directions[node]
    incoming[-1], incoming[node] = incoming[node] + step, incoming[node] - step
    outgoing[:, -1] = outgoing[:, node] = outgoing[:, node] / 2
    return networks.weights, int(node)


def principal_components(errors: Floats, read: Floats) -> tuple[Floats, Floats]:
    """A node's gradient in a row is its error times what it reads. Power iteration finds the first
    component of those without forming their covariance, which grows with the square of the inputs.
    """
    directions = np.random.default_rng(0).standard_normal((len(errors), read.shape[1]), np.float32)
    for _ in range(POWER_ITERATIONS):
        along = errors * (directions @ read.T)
        directions = (errors * (along - along.mean(1, keepdims=True))) @ read / len(read)
        variances = np.linalg.norm(directions, axis=1)
        directions /= variances.clip(1e-30)[:, None]
    return directions, variances


def _with_bias(features: Floats) -> Floats:
    return np.pad(features, ((0, 0), (1, 0)), constant_values=1)


def _minimised(
    cost: Callable[[Floats], tuple[float, NDArray[np.floating]]], start: Floats
) -> Floats:
    found = minimize(
        lambda weights: cost(weights.astype(np.float32)),
        start.astype(np.float64),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(-LARGEST_WEIGHT, LARGEST_WEIGHT),
        options={"maxiter": ITERATIONS},
    )
    return np.asarray(found.x, np.float32)
