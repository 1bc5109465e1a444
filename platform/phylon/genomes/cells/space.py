"""The search space of NAS-Bench-201's cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from random import Random

from phylon.genomes.cells.genome import EDGES, KINDS, LAST_NODE, NONE, OPS, Cell
from phylon.interfaces.genome import Change, Mutant
from phylon.interfaces.spaces import Choose, Graph, Layer, at_random


@dataclass(frozen=True)
class CellSpace:
    max_params: int | None = None

    load = staticmethod(Cell.from_spec)

    def excess(self, genome: Cell) -> str | None:
        if self.max_params and genome.params > self.max_params:
            return f"{genome.params:,} params, over max_params = {self.max_params:,}"
        return None

    def sample(self, rng: Random) -> Cell:
        while self.excess(cell := self.decide(at_random(rng))):
            pass
        return cell

    def mutate(self, genome: Cell, rng: Random) -> Mutant[Cell]:
        return _redrawn(genome, [rng.randrange(len(EDGES))], rng)

    def mutate_genes(self, genome: Cell, probability: float, rng: Random) -> Mutant[Cell]:
        return _redrawn(genome, [at for at in range(len(EDGES)) if rng.random() < probability], rng)

    def cross(self, outer: Cell, inner: Cell, rng: Random) -> Mutant[Cell]:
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

    def expansions(self, genome: Cell | None) -> list[Mutant[Cell]]:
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
            _with_ops(parent, dict(zip(step, ops, strict=True)))
            for step in steps
            for ops in product(KINDS, repeat=len(step))
        ]
        return [each for each in grown if not self.excess(each[0])]


def _redrawn(cell: Cell, edges: list[int], rng: Random) -> Mutant[Cell]:
    return _with_ops(
        cell, {at: rng.choice([op for op in OPS if op != cell.ops[at]]) for at in edges}
    )


def _with_ops(cell: Cell, ops: Mapping[int, str]) -> Mutant[Cell]:
    changes = [
        Change("op", {"edge": list(EDGES[at]), "from": cell.ops[at], "to": op})
        for at, op in ops.items()
    ]
    return Cell(tuple(ops.get(at, op) for at, op in enumerate(cell.ops))), changes
