"""The search space of block DAGs for one kind of image: the operators, and the size caps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Self

from phylon.genomes.blocks import growth, operators
from phylon.genomes.blocks.genome import BlockDag
from phylon.genomes.blocks.growth import Child
from phylon.genomes.blocks.size import Shape, Size, layers, measure, shapes
from phylon.interfaces.genome import SAMPLE_ATTEMPTS, Change, Mutant
from phylon.interfaces.spaces import Choose, Graph

# A short training cannot rank good mutants, so each mutation is the best balanced of a few draws.
DRAWS = 3


@dataclass(frozen=True)
class BlockSpace:
    choices: operators.BlockChoices
    image: Shape
    classes: int
    caps: Size
    examples: int = 1  # training images

    load = staticmethod(BlockDag.from_spec)
    cross = staticmethod(operators.cross)

    def measure(self, genome: BlockDag) -> Size:
        return measure(genome, self.image, self.classes)

    def excess(self, genome: BlockDag) -> str | None:
        for name, found, cap in zip(Size._fields, self.measure(genome), self.caps, strict=True):
            if found > cap:
                return f"{found:,} {name}, over max_{name} = {cap:,}"
        return None

    def of_length(self, genes: int) -> Self:
        """The same space, whose random genomes have exactly this many genes."""
        lengths = {"min_genes": genes, "max_genes": genes}
        return replace(self, choices=self.choices.model_copy(update=lengths))

    def sample(self, rng: Random) -> BlockDag:
        for _ in range(SAMPLE_ATTEMPTS):
            genome = self._random(rng)
            if not self.excess(genome):
                break
        return genome

    def mutate(self, genome: BlockDag, rng: Random) -> Mutant[BlockDag]:
        positions = [rng.randrange(len(genome.blocks))]
        return operators.mutate(genome, positions, self.choices, rng, self._is_allowed)

    def mutate_genes(self, genome: BlockDag, probability: float, rng: Random) -> Mutant[BlockDag]:
        positions = [p for p in range(len(genome.blocks)) if rng.random() < probability]
        return operators.mutate(genome, positions, self.choices, rng, self._is_allowed)

    def decide(self, choose: Choose) -> BlockDag:
        return operators.decided_genome(self.choices, choose)

    def graph(self, genome: BlockDag) -> Graph:
        return layers(genome, self.image)

    def expansions(self, genome: BlockDag | None) -> list[Mutant[BlockDag]]:
        blocks, found = genome.blocks if genome else (), []
        if len(blocks) < self.choices.max_genes:
            for block in operators.next_blocks(len(blocks), self.choices):
                grown = BlockDag((*blocks, block), self.choices.global_pool)
                detail = {"position": len(blocks), "side": "after", "block": block.spec()}
                found += [] if self.excess(grown) else [(grown, [Change("insert", detail)])]
        return found

    # These serve strategies whose children inherit weights.

    def starter(self, last_depth: int) -> BlockDag:
        """Narrower than asked, if that is what the caps allow."""
        genome = growth.starter(self.image, last_depth, self.choices)
        return self.starter(last_depth // 2) if last_depth > 1 and self.excess(genome) else genome

    def grow(self, parent: BlockDag, share: float, rng: Random) -> Child | None:
        """A child that costs about `share` more, so that siblings differ in pattern and not size.

        If every mutation costs far more, it takes the cheapest. None if none fits the caps.
        """
        child, cost = Child.of(parent), self.measure(parent).cost
        while self.measure(child.genome).cost < cost * (1 + 0.9 * share):
            if not (grown := self._draw(child, growth.GROWING, cost * (1 + 1.4 * share), rng)):
                break
            child = grown
        if child.changes:
            return child
        every = (m for kind in growth.GROWING for m in self._mutants(child, kind, math.inf))
        return min(every, key=lambda each: self.measure(each.genome).cost, default=None)

    def prune(self, parent: BlockDag, rng: Random) -> Child | None:
        return self._draw(Child.of(parent), growth.PRUNING, math.inf, rng)

    def _draw(
        self, child: Child, weights: Mapping[growth.Mutation, float], most_cost: float, rng: Random
    ) -> Child | None:
        left = dict(weights)
        while left:
            [kind] = rng.choices(list(left), list(left.values()))
            if mutants := self._mutants(child, kind, most_cost):
                drawn = rng.choices(mutants, k=DRAWS)
                return min(drawn, key=lambda each: growth.imbalance(each.genome, self.image))
            del left[kind]
        return None

    def _mutants(self, child: Child, kind: growth.Mutation, most_cost: float) -> list[Child]:
        return [
            each
            for each in kind(child, shapes(child.genome, self.image), self.choices)
            if self.measure(each.genome).cost <= most_cost and not self.excess(each.genome)
        ]

    def _random(self, rng: Random) -> BlockDag:
        return operators.random_genome(self.choices, rng)

    def _is_allowed(self, mutant: BlockDag) -> bool:
        return not (self.choices.mutate_within_caps and self.excess(mutant))
