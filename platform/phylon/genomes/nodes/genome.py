"""The genome of greedy neuroevolution: single nodes, and the connections between them.

`NodeGraph` is the topology alone. `Wiring` is what an individual carries: its connections with
their innovation numbers, weights and marks.

A node's id is also its place in the order of evaluation, and connections only run from lower ids
to higher ones. So no mutation or crossover can make a cycle, and a pair of ids is an innovation
number that is the same in every individual, with no table to keep.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from phylon.interfaces.genome import Genome

# The bias has id 0, and the inputs follow it. Hidden nodes lie between these two, then the outputs.
BIAS, FIRST_HIDDEN, FIRST_OUTPUT = 0, 2**16, 2**25
ID_BITS = 26  # two ids still fit in a JSON number

NodeActivation = Literal["relu", "tanh", "gaussian", "steep_sigmoid"]  # of all hidden nodes

LINK = np.dtype([("innovation", "<i8"), ("weight", "<f4"), ("active", "?"), ("novel", "?")])


def innovation(source: Any, target: Any) -> Any:
    return target << ID_BITS | source


def ends(number: Any) -> tuple[Any, Any]:
    """The source and target of an innovation number, or of an array of them."""
    return number & (2**ID_BITS - 1), number >> ID_BITS


@dataclass(frozen=True)
class NodeGraph(Genome):
    """Numbered without gaps: the bias, the inputs, the hidden nodes and the outputs.

    `nodes` lists the sources of each hidden node, and then of each output.
    """

    kind = "node_graph"

    inputs: int
    outputs: int
    nodes: tuple[tuple[int, ...], ...]
    activation: NodeActivation = "relu"

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        nodes = tuple(map(tuple, spec["nodes"]))
        return cls(spec["inputs"], spec["outputs"], nodes, spec.get("activation", "relu"))

    def spec(self) -> dict[str, Any]:
        other = {} if self.activation == "relu" else {"activation": self.activation}
        return {"inputs": self.inputs, "outputs": self.outputs, "nodes": self.nodes, **other}

    @property
    def hidden(self) -> int:
        return len(self.nodes) - self.outputs

    @property
    def connections(self) -> int:
        return sum(map(len, self.nodes))


class Edges(NamedTuple):
    """The active connections in the genome's numbering, in the order of evaluation."""

    sources: NDArray[np.int64]
    targets: NDArray[np.int64]
    nodes: int


@dataclass(frozen=True, eq=False)
class Wiring:
    inputs: int
    outputs: int
    links: NDArray[Any]  # of LINK, by innovation number, which is by target and then by source
    activation: NodeActivation = "relu"

    def to_bytes(self) -> bytes:
        return self.links.tobytes()

    def with_links(self, links: NDArray[Any]) -> "Wiring":
        return Wiring(self.inputs, self.outputs, links, self.activation)

    def with_weights(self, weights: NDArray[np.float32]) -> "Wiring":
        """New weights for the active connections."""
        links = self.links.copy()
        links["weight"][links["active"]] = weights
        return self.with_links(links)

    @cached_property
    def active(self) -> NDArray[Any]:
        return self.links.compress(self.links["active"])

    @cached_property
    def hidden(self) -> list[int]:
        return self.ids[self.inputs + 1 : -self.outputs]

    @cached_property
    def ids(self) -> list[int]:
        sources, targets = self._ends
        outputs = range(FIRST_OUTPUT, FIRST_OUTPUT + self.outputs)
        return sorted({*range(self.inputs + 1), *sources.tolist(), *targets.tolist(), *outputs})

    @cached_property
    def _ends(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return ends(self.active["innovation"])

    def edges(self) -> Edges:
        ids, (sources, targets) = np.array(self.ids), self._ends
        return Edges(ids.searchsorted(sources), ids.searchsorted(targets), len(ids))

    def genome(self) -> NodeGraph:
        edges = self.edges()
        sources = tuple(edges.sources.tolist())
        starts = edges.targets.searchsorted(np.arange(self.inputs + 1, edges.nodes + 1)).tolist()
        nodes = tuple(sources[a:b] for a, b in pairwise(starts))
        return NodeGraph(self.inputs, self.outputs, nodes, self.activation)
