"""What must be computed for a genome, which is often much less than all of its blocks."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from phylon.genomes.blocks.genome import CONVOLUTIONS, IMAGE, Block, BlockDag
from phylon.genomes.blocks.size import Shape, pool_window


@dataclass(frozen=True)
class Program:
    """Blocks are named by their positions. One that repeats an earlier one is left out."""

    blocks: Mapping[int, Block]
    ends: list[int]
    values: set[int]  # the blocks whose full output is needed
    totals: set[int]  # the blocks whose sums over height and width are needed
    pooled: Mapping[int, int]  # ReLU convolutions whose only reader is a 2 x 2 max pool

    @classmethod
    def of(cls, genome: BlockDag, shape_at: Mapping[int, Shape]) -> Self:
        blocks, same_as = _distinct(genome, shape_at)
        ends = [same_as[end] for end in genome.ends]
        # A global pool needs only totals, and padding adds nothing to those.
        totals, values = (set(ends), set()) if genome.global_pool else (set(), set(ends))
        readers = defaultdict(list)
        for position, block in reversed(blocks.items()):
            if position not in values and _needs_only_totals(block, shape_at):
                totals.update(block.inputs)
                continue
            if position not in values and not block.ends_in_norm:
                values.add(position)
            values.update(block.inputs)
            for source in block.inputs:
                readers[source].append(position)
        pooled = {
            position: reader
            for position, (reader, *others) in readers.items()
            if position != IMAGE and blocks[position].ends_in_norm and not others
            if blocks[reader].op == "max_pool" and pool_window(shape_at[position]) == (2, 2)
        }
        return cls(blocks, ends, values, totals, pooled)


def _distinct(
    genome: BlockDag, shape_at: Mapping[int, Shape]
) -> tuple[dict[int, Block], dict[int, int]]:
    """The blocks to compute, and for every position the computed block that equals it."""
    blocks: dict[int, Block] = {}
    first: dict[Block, int] = {}
    same_as = {IMAGE: IMAGE}
    for position, gene in enumerate(genome.blocks):
        block = replace(gene, inputs=tuple(same_as[source] for source in gene.inputs))
        if block.op.endswith("pool") and shape_at[block.inputs[0]].area == 1:
            same_as[position] = block.inputs[0]
        elif block.op not in CONVOLUTIONS and block in first:
            same_as[position] = first[block]
        else:
            blocks[position], first[block], same_as[position] = block, position, position
    return blocks, same_as


def _needs_only_totals(block: Block, shape_at: Mapping[int, Shape]) -> bool:
    """Whether its totals follow from those of its inputs. A pool drops an odd side's last row."""
    if block.op == "avg_pool":
        source = shape_at[block.inputs[0]]
        down, across = pool_window(source)
        return not source.height % down and not source.width % across
    return block.op in ("sum", "concat")
