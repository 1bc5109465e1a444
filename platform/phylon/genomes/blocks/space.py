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
MOST_CAP_SHARE = 1.75  # a network may grow to this many times a cap, to be pruned back
WIDENING_STEPS = 3  # of one block at once. A block gains little from being far wider than the next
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
        while self.measure(child.genome).cost < cost * (1 + 0.8 * share):
            grown = self._draw(child, cost * (1 + 1.5 * share), rng)
            if not grown:
                break
            child = grown
        if child.changes:
            return child
        every = (m for kind in growth.GROWING for m in self._grown(child, kind, math.inf))
        return min(every, key=lambda each: self.measure(each.genome).cost, default=None)

    def widen_cheaply(self, parent: BlockDag, share: float) -> Child | None:
        """A child that costs at most `share` more, and may be well over the caps.

        It widens first the blocks that use most of a cap for their cost, and so trains fast.
        """
        child, cost, used = Child.of(parent), self.measure(parent).cost, self._cap_share(parent)

        def widened(child: Child, group: list[int]) -> Child:
            return growth.widened(child, [group], shapes(child.genome, self.image))

        def use_for_cost(group: list[int]) -> float:
            wider = widened(Child.of(parent), group).genome
            return (self._cap_share(wider) - used) / (self.measure(wider).cost - cost)

        groups = growth.channel_groups(parent, shapes(parent, self.image))
        for group in sorted(groups, key=use_for_cost, reverse=True):
            for _ in range(WIDENING_STEPS):
                wider = widened(child, group)
                child = wider if self._may_grow_to(wider.genome, cost * (1 + share)) else child
        return child if child.changes else None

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

    def _may_grow_to(self, genome: BlockDag, most_cost: float) -> bool:
        return self.measure(genome).cost <= most_cost and self._cap_share(genome) <= MOST_CAP_SHARE

    def _cap_share(self, genome: BlockDag) -> float:
        return max(found / cap for found, cap in zip(self.measure(genome), self.caps, strict=True))

    def _draw(self, child: Child, most_cost: float, rng: Random) -> Child | None:
        left = dict(growth.GROWING)
        while left:
            [kind] = rng.choices(list(left), list(left.values()))
            if mutants := self._grown(child, kind, most_cost):
                drawn = rng.choices(mutants, k=DRAWS)
                return min(drawn, key=lambda each: growth.imbalance(each.genome, self.image))
            del left[kind]
        return None

    def _grown(self, child: Child, kind: growth.Mutation, most_cost: float) -> list[Child]:
        mutants = kind(child, shapes(child.genome, self.image), self.choices)
        return [each for each in mutants if self._may_grow_to(each.genome, most_cost)]

    def _crossed(self, outer: BlockDag, inner: BlockDag, rng: Random) -> Mutant[BlockDag]:
        return operators.cross(outer, inner, rng)

    def _allowed(self, attempt: Callable[[], Mutant[BlockDag]]) -> Mutant[BlockDag] | None:
        mutants = (attempt() for _ in range(SAMPLE_ATTEMPTS))
        return next((each for each in mutants if self._is_allowed(each[0])), None)

    def _random(self, rng: Random) -> BlockDag:
        return operators.random_genome(self.choices, rng)

    def _is_allowed(self, mutant: BlockDag) -> bool:
        return not (self.choices.mutate_within_caps and self.excess(mutant))
