"""What some methods need of a space, beyond sampling, mutating and crossing."""

from collections.abc import Sequence
from random import Random
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from phylon.interfaces.genome import Change, G, Space

LayerKind = Literal["input", "output", "conv", "pool", "join", "skip"]


class Layer(NamedTuple):
    kind: LayerKind
    variant: str  # tells apart the layers of one kind
    mass: float  # how much it computes, in any unit that the space keeps to
    sources: tuple[int, ...]


# In the order of evaluation, from the input to the output. Every layer lies on a path between them.
Graph = tuple[Layer, ...]


class Choose(Protocol):
    def __call__(self, kind: str, weights: Sequence[float]) -> int:
        """One of the options of a decision. `weights` are their odds in a random genome."""


def at_random(rng: Random) -> Choose:
    return lambda kind, weights: rng.choices(range(len(weights)), weights)[0]


@runtime_checkable
class Decisions(Space[G], Protocol[G]):
    def decide(self, choose: Choose) -> G:
        """Build a genome, one decision after another."""


@runtime_checkable
class Graphs(Space[G], Protocol[G]):
    def graph(self, genome: G) -> Graph:
        """The network as a surrogate sees it. Genomes with one graph compute alike."""


@runtime_checkable
class Expansions(Graphs[G], Protocol[G]):
    def expansions(self, genome: G | None) -> list[tuple[G, list[Change]]]:
        """All that are one step larger and within the caps. For None, the smallest genomes."""
