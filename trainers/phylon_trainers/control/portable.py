"""Running an evolved network with NumPy alone. It is copied into exports."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

ACTIVATIONS = ("linear", "tanh", "relu", "sigmoid", "steep_sigmoid", "gaussian", "sine", "abs")
LIMIT = 1e9  # a recurrent loop could otherwise grow to infinity
# A CPPN's output gives no connection if it is this weak, and else a weight of up to LARGEST.
WEAKEST, LARGEST = 0.2, 3.0
MOST_QUERIES = 2**16  # at once


def activated(total: Any, activation: int) -> Any:
    if activation == 0:
        return total
    if activation == 1:
        return np.tanh(total)
    if activation == 2:
        return np.maximum(total, 0.0)
    if activation == 3:
        return 0.5 + 0.5 * np.tanh(0.5 * total)
    if activation == 4:
        return 0.5 + 0.5 * np.tanh(2.45 * total)
    if activation == 5:
        return np.exp(-0.5 * total * total)
    return np.sin(total) if activation == 6 else np.abs(total)


def propagate(values: Any, nodes: Any, sources: Any, weights: Any) -> None:
    """Compute the nodes in order, in place. So a later source gives its value of the last call.

    `values` has the bias, the inputs and then the nodes: a number for each, or a row of numbers.
    A row of `nodes` has the end of that node's part of `sources`, and its activation.
    """
    first, start = len(values) - len(nodes), 0
    for node in range(len(nodes)):
        total = 0.0
        for at in range(start, nodes[node, 0]):
            total += weights[at] * values[sources[at]]
        total = np.minimum(np.maximum(total, -LIMIT), LIMIT)
        values[first + node] = activated(total, nodes[node, 1])
        start = nodes[node, 0]


def respond(
    observation: Any, scaling: Any, values: Any, nodes: Any, sources: Any, weights: Any, first: int
) -> Any:
    """Propagate a scaled observation. Gives the largest of the outputs, which begin at `first`."""
    for at in range(len(observation)):
        values[1 + at] = (observation[at] - scaling[0, at]) / scaling[1, at]
    propagate(values, nodes, sources, weights)
    return values[first:].argmax()


def graph_arrays(sources: Sequence[Sequence[int]], activations: Sequence[str]) -> tuple[Any, Any]:
    """The `nodes` and `sources` for `propagate`, from each node's sources and activation."""
    ends, kinds = accumulate(map(len, sources)), map(ACTIVATIONS.index, activations)
    nodes = np.array([*zip(ends, kinds, strict=True)], np.int64)
    return nodes, np.array([source for own in sources for source in own], np.int64)


def checked(inputs: Any, count: int) -> Any:
    flat = np.asarray(inputs, float).ravel()
    if len(flat) != count:
        raise ValueError(f"The network takes {count} inputs, and was given {len(flat)}.")
    return flat


class Graph:
    """Call it with one set of inputs, and it gives an array of outputs."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        arrays: Sequence[Any],
        step: Callable[..., None] = propagate,
    ) -> None:
        self.arrays = self._nodes, self._sources, self._weights = arrays
        self.values = np.zeros(1 + inputs + len(self._nodes))
        self.values[0] = 1
        self._inputs, self.outputs = self.values[1 : 1 + inputs], self.values[-outputs:]
        self._count, self._step = inputs, step

    def __call__(self, inputs: Any) -> Any:
        try:
            # One value would be spread over all the inputs, with no error.
            self._inputs[:] = inputs if len(inputs) == self._count else checked(inputs, self._count)
        except (TypeError, ValueError):  # a lone number, or a column
            self._inputs[:] = checked(inputs, self._count)
        self._step(self.values, self._nodes, self._sources, self._weights)
        return self.outputs.copy()

    def reset(self) -> None:
        """Clear what its recurrent connections remember. Call it before each episode."""
        self.values[1:] = 0

    def for_columns(self, inputs: Any, output: int) -> Any:
        """One output for many sets of inputs, each of which is a column."""
        values = np.zeros((len(self.values), inputs.shape[1]))
        values[0], values[1 : 1 + self._count] = 1, inputs
        propagate(values, self._nodes, self._sources, self._weights)
        return values[output - len(self.outputs)]


class Substrate:
    """Layers whose weights a CPPN gives, by where their nodes are. Hidden nodes have tanh."""

    def __init__(
        self, cppn: Graph, layers: Sequence[Any], evolved_sizes: Sequence[int], activation: str
    ) -> None:
        self._layers, self._activation = [], ACTIVATIONS.index(activation)
        for at, (sources, targets) in enumerate(pairwise(layers)):
            # A layer with more nodes than in the search has weaker weights, for the same sums.
            weights = painted(cppn, 2 * at, sources, targets) * (evolved_sizes[at] / len(sources))
            biases = painted(cppn, 2 * at + 1, 0 * sources[:1], targets)[:, 0]
            self._layers.append((weights, biases))

    def __call__(self, inputs: Any) -> Any:
        values = checked(inputs, self._layers[0][0].shape[1])
        for weights, biases in self._layers[:-1]:
            values = np.tanh(weights @ values + biases)
        weights, biases = self._layers[-1]
        return activated(weights @ values + biases, self._activation)

    def reset(self) -> None:
        """It remembers nothing."""


def painted(cppn: Graph, output: int, sources: Any, targets: Any) -> Any:
    """A row of weights for each target. The CPPN gets both ends, their gap and its length."""
    rows, step = [], max(1, MOST_QUERIES // len(sources))
    for start in range(0, len(targets), step):
        own = targets[start : start + step]
        first, second = np.tile(sources.T, len(own)), own.T.repeat(len(sources), axis=1)
        gap = first - second
        queries = np.vstack([first, second, gap, np.sqrt((gap * gap).sum(axis=0))])
        rows.append(cppn.for_columns(queries, output).reshape(len(own), -1))
    found = np.vstack(rows)
    return (found - found.clip(-WEAKEST, WEAKEST)) * (LARGEST / (1 - WEAKEST))


class Policy:
    """Call it with an observation of a gymnasium environment, and it gives the action."""

    def __init__(self, graph: Graph, about: Mapping[str, Any], step: Callable[..., Any]) -> None:
        self.reset, self._count = graph.reset, len(about["scale"])
        scaling, first = np.array([about["centre"], about["scale"]], float), -len(graph.outputs)
        self._step = step
        self._arguments: tuple[Any, ...] = (scaling, graph.values, *graph.arrays, first)
        self._first_action = about.get("first_action")
        if self._first_action is None:
            self._low, self._high = np.array(about["low"]), np.array(about["high"])
            self._middle, self._half = (self._high + self._low) / 2, (self._high - self._low) / 2
            self._outputs, self._type = graph.outputs.reshape(self._low.shape), about["type"]

    def __call__(self, observation: Any) -> Any:
        largest = self._step(checked(observation, self._count), *self._arguments)
        if self._first_action is not None:
            return self._first_action + int(largest)
        return self._stretched(self._outputs)

    def for_episodes(self, count: int) -> Callable[[Any], Any]:
        """A policy for that many new episodes at once, which takes and gives a row for each."""
        (centre, scale), one, *arrays, first = self._arguments
        values = np.zeros((len(one), count))
        values[0] = 1

        def actions(observations: Any) -> Any:
            values[1 : 1 + self._count] = ((observations.reshape(count, -1) - centre) / scale).T
            propagate(values, *arrays)
            if self._first_action is not None:
                return self._first_action + values[first:].argmax(axis=0)
            return self._stretched(values[first:].T.reshape(count, *self._low.shape))

        return actions

    def _stretched(self, outputs: Any) -> Any:
        actions = self._middle + self._half * outputs
        return np.minimum(np.maximum(actions, self._low), self._high).astype(self._type)


def assembled(
    graph: Graph, about: Mapping[str, Any], coordinates: Any, step: Callable[..., Any] = respond
) -> Any:
    """The evolved graph, the substrate that it gives, or for an environment a `Policy`."""
    if evolved := about.get("coordinates"):
        layers = [np.array(each, float) for each in coordinates or evolved]
        layers = [each.reshape(len(each), -1) for each in layers]
        if [each.shape[1] for each in layers] != [len(each[0]) for each in evolved]:
            raise ValueError(f"Expected {len(evolved)} layers of {len(evolved[0][0])}-D points.")
        return Substrate(graph, layers, about["evolved_sizes"], about["activation"])
    if coordinates is not None:
        raise ValueError("Only a network that hyperneat evolved can take other coordinates.")
    return Policy(graph, about["environment"], step) if "environment" in about else graph


def from_json(found: Mapping[str, Any], coordinates: Any = None) -> Any:
    """From the contents of a `json` export."""
    nodes = found["nodes"]
    arrays = graph_arrays([n["sources"] for n in nodes], [n["activation"] for n in nodes])
    weights = np.array([weight for node in nodes for weight in node["weights"]], float)
    graph = Graph(found["inputs"], found["outputs"], (*arrays, weights))
    return assembled(graph, found, coordinates)
