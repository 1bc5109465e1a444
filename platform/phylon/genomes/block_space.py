"""The search space of block DAGs for one kind of image: the operators, and the size caps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Self

from phylon.genomes import block_operators as operators
from phylon.genomes.base import Change
from phylon.genomes.block_dag import BlockDag
from phylon.genomes.block_size import Shape, Size, measure

# Caps that no genome meets must end in failed evaluations, and not in an endless search for one.
SAMPLE_ATTEMPTS = 100


@dataclass(frozen=True)
class BlockSpace:
    choices: operators.BlockChoices
    image: Shape
    classes: int
    caps: Size

    def measure(self, genome: BlockDag) -> Size:
        return measure(genome, self.image, self.classes)

    def excess(self, genome: BlockDag) -> str | None:
        """Why the genome is too large, if it is."""
        for name, found, cap in zip(Size._fields, self.measure(genome), self.caps, strict=True):
            if found > cap:
                return f"{found:,} {name}, over max_{name} = {cap:,}"
        return None

    def of_length(self, genes: int) -> Self:
        """The same space, whose random genomes have exactly this many genes."""
        lengths = {"min_genes": genes, "max_genes": genes}
        return replace(self, choices=self.choices.model_copy(update=lengths))

    def load(self, spec: Mapping[str, Any]) -> BlockDag:
        return BlockDag.from_spec(spec)

    def sample(self, rng: Random) -> BlockDag:
        for _ in range(SAMPLE_ATTEMPTS):
            genome = operators.random_genome(self.choices, rng)
            if not self.excess(genome):
                break
        return genome

    def mutate(self, genome: BlockDag, rng: Random) -> tuple[BlockDag, list[Change]]:
        positions = [rng.randrange(len(genome.blocks))]
        return operators.mutate(genome, positions, self.choices, rng, self._is_allowed)

    def mutate_genes(
        self, genome: BlockDag, probability: float, rng: Random
    ) -> tuple[BlockDag, list[Change]]:
        positions = [p for p in range(len(genome.blocks)) if rng.random() < probability]
        return operators.mutate(genome, positions, self.choices, rng, self._is_allowed)

    def cross(self, outer: BlockDag, inner: BlockDag, rng: Random) -> tuple[BlockDag, list[Change]]:
        return operators.cross(outer, inner, rng)

    def _is_allowed(self, mutant: BlockDag) -> bool:
        return not (self.choices.mutate_within_caps and self.excess(mutant))
