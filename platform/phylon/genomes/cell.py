"""The NAS-Bench-201 genome: a cell of four nodes, with one of five operations on each edge.

Dong and Yang 2020. A node is the sum of the edges that enter it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from random import Random
from typing import Any

from phylon.genomes.abilities import Choose, Graph, Layer, LayerKind, at_random
from phylon.genomes.base import Change, Genome

NONE = "none"
KINDS: dict[str, LayerKind] = {
    "skip_connect": "skip",
    "nor_conv_1x1": "conv",
    "nor_conv_3x3": "conv",
    "avg_pool_3x3": "pool",
}
OPS = (NONE, *KINDS)
EDGES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))
LAST_NODE = 3
# Of the CIFAR-10 network, which stacks 15 cells between fixed parts.
FIXED_PARAMS, OP_PARAMS = 73_306, {"nor_conv_1x1": 28_000, "nor_conv_3x3": 243_040}


@dataclass(frozen=True)
class Cell(Genome):
    kind = "cell"

    ops: tuple[str, ...]  # one for each of EDGES

    def spec(self) -> dict[str, Any]:
        edges = zip(self.ops, EDGES, strict=True)
        return {"genes": [{"op": op, "inputs": [a], "target": b} for op, (a, b) in edges]}

    @property
    def name(self) -> str:
        """As the benchmark spells it."""
        return "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|".format(*self.ops)

    @property
    def params(self) -> int:
        return FIXED_PARAMS + sum(OP_PARAMS.get(op, 0) for op in self.ops)

    @cached_property
    def live(self) -> list[int]:
        """The edges that lie on a path from the first node to the last."""
        present = [(at, *edge) for at, edge in enumerate(EDGES) if self.ops[at] != NONE]
        fed, needed = {0}, {LAST_NODE}
        for _, source, target in present:
            fed |= {target} if source in fed else set()
        for _, source, target in reversed(present):
            needed |= {source} if target in needed else set()
        return [at for at, source, target in present if source in fed and target in needed]


Mutant = tuple[Cell, list[Change]]


@dataclass(frozen=True)
class CellSpace:
    max_params: int | None = None

    def load(self, spec: Mapping[str, Any]) -> Cell:
        return Cell(tuple(gene["op"] for gene in spec["genes"]))

    def excess(self, genome: Cell) -> str | None:
        if self.max_params and genome.params > self.max_params:
            return f"{genome.params:,} params, over max_params = {self.max_params:,}"
        return None

    def sample(self, rng: Random) -> Cell:
        while self.excess(cell := self.decide(at_random(rng))):
            pass
        return cell

    def mutate(self, genome: Cell, rng: Random) -> Mutant:
        return _redrawn(genome, [rng.randrange(len(EDGES))], rng)

    def mutate_genes(self, genome: Cell, probability: float, rng: Random) -> Mutant:
        return _redrawn(genome, [at for at in range(len(EDGES)) if rng.random() < probability], rng)

    def cross(self, outer: Cell, inner: Cell, rng: Random) -> Mutant:
        cut = rng.randrange(1, len(EDGES))
        detail = {"head": cut, "tail": len(EDGES) - cut}
        return Cell(outer.ops[:cut] + inner.ops[cut:]), [Change("crossover", detail)]

    def decide(self, choose: Choose) -> Cell:
        return Cell(tuple(OPS[choose(f"edge {a}-{b}", [1.0] * len(OPS))] for a, b in EDGES))

    def graph(self, genome: Cell) -> Graph:
        """Every operation works on the same channels, so all have one mass."""
        layers = [Layer("input", "", 0, ())]
        entering: dict[int, tuple[int, ...]] = {0: (0,)}
        for at in genome.live:
            op, (source, target) = genome.ops[at], EDGES[at]
            entering[target] = (*entering.get(target, ()), len(layers))
            layers.append(Layer(KINDS[op], op, 1, entering[source]))
        return (*layers, Layer("output", "", 0, entering.get(LAST_NODE, (0,))))

    def expansions(self, genome: Cell | None) -> list[Mutant]:
        """One edge more, or a node with an edge in and an edge out."""
        parent = genome or Cell((NONE,) * len(EDGES))
        used = {0, LAST_NODE} | {node for at in parent.live for node in EDGES[at]}
        free = {edge: at for at, edge in enumerate(EDGES) if parent.ops[at] == NONE}
        steps = [[at] for edge, at in free.items() if set(edge) <= used]
        steps += [
            [free[a, node], free[other, b]]
            for (a, node), (other, b) in product(free, repeat=2)
            if node == other and node not in used and {a, b} <= used
        ]
        grown = [
            _with(parent, dict(zip(step, ops, strict=True)))
            for step in steps
            for ops in product(KINDS, repeat=len(step))
        ]
        return [each for each in grown if not self.excess(each[0])]


def _redrawn(cell: Cell, edges: list[int], rng: Random) -> Mutant:
    return _with(cell, {at: rng.choice([op for op in OPS if op != cell.ops[at]]) for at in edges})


def _with(cell: Cell, ops: Mapping[int, str]) -> Mutant:
    changes = [
        Change("op", {"edge": list(EDGES[at]), "from": cell.ops[at], "to": op})
        for at, op in ops.items()
    ]
    return Cell(tuple(ops.get(at, op) for at, op in enumerate(cell.ops))), changes
