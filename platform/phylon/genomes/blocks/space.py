"""The search space of block DAGs for one kind of image: the operators, and the size caps."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random
from typing import Self

from phylon.genomes.blocks import growth, operators, starters
from phylon.genomes.blocks.genome import BlockDag
from phylon.genomes.blocks.growth import Child
from phylon.genomes.blocks.motifs import expanded
from phylon.genomes.blocks.size import Shape, Size, layers, measure, shapes
from phylon.interfaces.artifact import Artifact
from phylon.interfaces.genome import SAMPLE_ATTEMPTS, Change, Mutant
from phylon.interfaces.spaces import Choose, Descendant, Graph, Variation

# A short training cannot rank good mutants, so each mutation is the best balanced of a few draws.
DRAWS = 3
# A network may grow past a cap, to be pruned back. These are multiples of the cap.
ENOUGH_CAP_SHARE, MOST_CAP_SHARE = 1.3, 1.8
START_DEPTH, GROWTH = 64, 0.8  # `greedy`'s defaults, and the values for a user's strategy
MOST_WIDENING = 4  # of a separable first network, over the plain one


@dataclass(frozen=True)
class BlockSpace:
    choices: operators.BlockChoices
    image: Shape
    classes: int
    caps: Size
    examples: int = 1  # training images

    load = staticmethod(BlockDag.from_spec)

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
        def attempt() -> Mutant[BlockDag]:
            return operators.mutate(genome, [rng.randrange(len(genome.blocks))], self.choices, rng)

        return self._allowed(attempt) or (genome, [])

    def cross(self, outer: BlockDag, inner: BlockDag, rng: Random) -> Mutant[BlockDag]:
        return self._allowed(lambda: self._crossed(outer, inner, rng)) or (outer, [])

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
                grown = self.choices.genome([*blocks, block])
                detail = {"position": len(blocks), "side": "after", "block": block.spec()}
                found += [] if self.excess(grown) else [(grown, [Change("insert", detail)])]
        return found

    # These serve strategies whose children inherit weights.

    def founder(self, rng: Random) -> Descendant:
        return Descendant(self.starter(START_DEPTH), (), {"images": self.examples})

    def descendant(
        self, genome: BlockDag, weights: Artifact | None, kind: Variation, rng: Random
    ) -> Descendant:
        """It trains for one epoch. A mutation grows it, within the caps."""
        parent, found = expanded(genome), list[Child | None]()
        if kind == "mutate":
            found = [self.grow(parent, GROWTH / 2**halvings, rng) for halvings in range(3)]
        elif kind == "prune" and (smaller := self.prunings(parent, 1)):
            found = [rng.choice(smaller)]
        fitting = (each for each in found if each and not self.excess(each.genome))
        child = next(fitting, Child.of(parent))
        options = {"images": self.examples, "origins": child.origins}
        return Descendant(child.genome, child.changes, options, weights)

    def starter(self, last_depth: int) -> BlockDag:
        """Separable convolutions train slowly, and pay only where weights or arithmetic are scarce.

        They are then as wide as the caps allow, and cost no more than the plain ones would.
        """
        plain = starters.plain(self.image, last_depth, self.choices)
        size = self.measure(plain)
        if size.params > self.caps.params or size.madds > self.caps.madds:
            return self._widest_separable(MOST_WIDENING * last_depth, size.cost)
        while self.excess(plain) and last_depth > 1:
            last_depth = growth.narrower(last_depth)
            plain = starters.plain(self.image, last_depth, self.choices)
        return plain

    def grow(self, parent: BlockDag, share: float, rng: Random) -> Child | None:
        """A child that costs about `share` more. It may be somewhat over the caps.

        If every mutation costs far more, it takes the cheapest. None if none is near the caps.
        """
        child, cost = Child.of(parent), self.measure(parent).cost
        # Near a cap the best balance is another one. Pruning can find it if every layer has grown.
        is_near_cap = self._cap_share(parent) * (1 + share) > 1
        if is_near_cap:
            shape_at = shapes(parent, self.image)
            even = growth.widened(child, growth.channel_groups(parent, shape_at), shape_at)
            child = even if self._cap_share(even.genome) <= MOST_CAP_SHARE else child
        while self.measure(child.genome).cost < cost * (1 + 0.8 * share):
            if self._cap_share(child.genome) > ENOUGH_CAP_SHARE:
                break
            grown = self._draw(child, cost * (1 + 1.5 * share), 1 if is_near_cap else DRAWS, rng)
            if not grown:
                break
            child = grown
        if child.changes:
            return child
        every = (m for kind in growth.GROWING for m in self._grown(child, kind, math.inf))
        return min(every, key=lambda each: self.measure(each.genome).cost, default=None)

    def prunings(self, parent: BlockDag, most_cost: float | None) -> list[Child]:
        """The mutants that have less `surplus`."""
        surplus, shape_at = self.surplus(parent, most_cost), shapes(parent, self.image)
        every = (
            m for kind in growth.PRUNING for m in kind(Child.of(parent), shape_at, self.choices)
        )
        return [each for each in every if self.surplus(each.genome, most_cost) < surplus]

    def surplus(self, genome: BlockDag, most_cost: float | None) -> float:
        """The shares by which it is over each cap and over `most_cost`, added up."""
        size = self.measure(genome)
        limits = [*zip(size, self.caps, strict=True), (size.cost, most_cost or math.inf)]
        return sum(max(0.0, found / limit - 1) for found, limit in limits)

    def _widest_separable(self, most_depth: int, most_cost: int) -> BlockDag:
        def is_too_large(depth: int) -> bool:
            genome = starters.separable(self.image, depth, self.choices)
            return bool(self.excess(genome)) or self.measure(genome).cost > most_cost

        depth = bisect_left(range(1, most_depth + 1), True, key=is_too_large) or 1
        return starters.separable(self.image, depth, self.choices)

    def _cap_share(self, genome: BlockDag) -> float:
        return max(found / cap for found, cap in zip(self.measure(genome), self.caps, strict=True))

    def _draw(self, child: Child, most_cost: float, draws: int, rng: Random) -> Child | None:
        left = dict(growth.GROWING)
        while left:
            [kind] = rng.choices(list(left), list(left.values()))
            if mutants := self._grown(child, kind, most_cost):
                drawn = rng.choices(mutants, k=draws)
                return min(drawn, key=lambda each: growth.imbalance(each.genome, self.image))
            del left[kind]
        return None

    def _grown(self, child: Child, kind: growth.Mutation, most_cost: float) -> list[Child]:
        return [
            each
            for each in kind(child, shapes(child.genome, self.image), self.choices)
            if self.measure(each.genome).cost <= most_cost
            if self._cap_share(each.genome) <= MOST_CAP_SHARE
        ]

    def _crossed(self, outer: BlockDag, inner: BlockDag, rng: Random) -> Mutant[BlockDag]:
        return operators.cross(outer, inner, rng)

    def _allowed(self, attempt: Callable[[], Mutant[BlockDag]]) -> Mutant[BlockDag] | None:
        mutants = (attempt() for _ in range(SAMPLE_ATTEMPTS))
        return next((each for each in mutants if self._is_allowed(each[0])), None)

    def _random(self, rng: Random) -> BlockDag:
        return operators.random_genome(self.choices, rng)

    def _is_allowed(self, mutant: BlockDag) -> bool:
        return not (self.choices.mutate_within_caps and self.excess(mutant))
