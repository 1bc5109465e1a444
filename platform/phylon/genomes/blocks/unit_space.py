"""AutoCNN's space: a chain of skip units and pooling units, written out as a block DAG.

Sun, Xue, Zhang, Yen and Lv 2020. A skip unit is two 3x3 convolutions whose result is added to
their input, which a 1x1 convolution brings to their depth if it has another. Departures: the sum
follows the activation; the length of a random chain has a lower bound; and no pooling unit is
drawn once the image is under 4 pixels wide.
"""

from collections.abc import Sequence
from itertools import product
from random import Random
from typing import Literal

from phylon.genomes.blocks.genome import Block, BlockDag
from phylon.genomes.blocks.operators import pick
from phylon.genomes.blocks.space import BlockSpace
from phylon.interfaces.genome import Change, Mutant
from phylon.interfaces.spaces import Choose, at_random

Pool = Literal["max_pool", "avg_pool"]
Unit = Pool | tuple[int, int]  # a skip unit is the depths of its two convolutions

POOLS: tuple[Pool, ...] = ("max_pool", "avg_pool")
MUTATIONS = {"add skip": 0.7, "add pool": 0.1, "remove": 0.1, "alter": 0.1}


class UnitSpace(BlockSpace):
    """A genome from another run may not be such a chain, and then gets `BlockSpace`'s operators."""

    def genome(self, units: Sequence[Unit]) -> BlockDag:
        blocks: list[Block] = []
        channels, activation = self.image.channels, self.choices.activations[0]
        for unit in units:
            x = len(blocks) - 1
            if isinstance(unit, str):
                blocks.append(Block(unit, (x,)))
                continue
            blocks += [Block("conv", (x + n,), 3, each, activation) for n, each in enumerate(unit)]
            if unit[1] != channels:
                blocks.append(Block("conv", (x,), 1, unit[1], activation))
            blocks.append(Block("sum", (x + 2, x if unit[1] == channels else x + 3)))
            channels = unit[1]
        return self.choices.genome(blocks)

    def units(self, genome: BlockDag) -> list[Unit] | None:
        found: list[Unit] = []
        depths: list[int] = []
        for block in genome.blocks:
            if block.op == "max_pool" or block.op == "avg_pool":
                found.append(block.op)
            elif block.op == "sum" and depths[1:]:
                found.append((depths[0], depths[1]))
            depths = [*depths, block.depth] if block.depth else []
        return found if found and self.genome(found) == genome else None

    def decide(self, choose: Choose) -> BlockDag:
        units: list[Unit] = []
        lengths = range(self.choices.min_genes, self.choices.max_genes + 1)
        for _ in range(pick(choose, "length", lengths)):
            is_pool = choose("unit", [1.0, float(self._can_pool(units))])
            units.append(pick(choose, "pool", POOLS) if is_pool else self._skip(choose))
        return self.genome(units)

    def expansions(self, genome: BlockDag | None) -> list[Mutant[BlockDag]]:
        units = self.units(genome) if genome else []
        if units is None:
            return super().expansions(genome)
        if len(units) >= self.choices.max_genes:
            return []
        options: list[Unit] = [*product(dict.fromkeys(self.choices.depths), repeat=2)]  # type: ignore[list-item]
        options += POOLS if self._can_pool(units) else ()
        grown = [(self.genome([*units, u]), [_change("add", len(units), u)]) for u in options]
        return [each for each in grown if not self.excess(each[0])]

    def mutate(self, genome: BlockDag, rng: Random) -> Mutant[BlockDag]:
        if (units := self.units(genome)) is None:
            return super().mutate(genome, rng)
        possible = {"add pool": self._can_pool(units), "remove": len(units) > 1}
        odds = [chance * possible.get(kind, True) for kind, chance in MUTATIONS.items()]
        [kind] = rng.choices(list(MUTATIONS), odds)
        at = rng.randrange(len(units) + kind.startswith("add"))
        if kind == "remove":
            unit = units.pop(at)
        elif kind == "alter":
            old = units[at]
            unit = POOLS[old == POOLS[0]] if isinstance(old, str) else self._skip(at_random(rng))
            units[at] = unit
        else:
            unit = rng.choice(POOLS) if kind == "add pool" else self._skip(at_random(rng))
            units.insert(at, unit)
        mutant = self.genome(units)
        if mutant == genome or not self._is_allowed(mutant):
            return genome, []
        return mutant, [_change(kind.split()[0], at, unit)]

    def mutate_genes(self, genome: BlockDag, probability: float, rng: Random) -> Mutant[BlockDag]:
        """Each unit adds one mutation with this probability, at a random position."""
        changes: list[Change] = []
        for _ in self.units(genome) or genome.blocks:
            if rng.random() < probability:
                genome, made = self.mutate(genome, rng)
                changes += made
        return genome, changes

    def _crossed(self, outer: BlockDag, inner: BlockDag, rng: Random) -> Mutant[BlockDag]:
        """One-point crossover: each parent is cut at a place of its own, so lengths change."""
        head, tail = self.units(outer), self.units(inner)
        if head is None or tail is None:
            return super()._crossed(outer, inner, rng)
        kept, dropped = rng.randint(1, len(head)), rng.randrange(len(tail))
        detail = {"head": kept, "tail": len(tail) - dropped}
        return self.genome(head[:kept] + tail[dropped:]), [Change("crossover", detail)]

    def _random(self, rng: Random) -> BlockDag:
        return self.decide(at_random(rng))

    def _skip(self, choose: Choose) -> Unit:
        depths = self.choices.depths
        return pick(choose, "first depth", depths), pick(choose, "second depth", depths)

    def _can_pool(self, units: Sequence[Unit]) -> bool:
        pools = sum(isinstance(unit, str) for unit in units)
        return max(self.image.height, self.image.width) >> pools >= 4


def _change(kind: str, position: int, unit: Unit) -> Change:
    name = unit if isinstance(unit, str) else "skip {}-{}".format(*unit)
    return Change(kind, {"position": position, "unit": name})
