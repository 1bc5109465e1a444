"""Motifs: single genes that stand for several blocks.

They follow ResNet (He et al. 2016), DenseNet (Huang et al. 2017) and Inception (Szegedy et al.
2016). Departure: the inception motif has no pooling branch, since every pool here halves the sides.
"""

from dataclasses import replace
from functools import lru_cache

from phylon.genomes.blocks.genome import IMAGE, MOTIFS, Block, BlockDag, Op


@lru_cache(maxsize=64)
def expanded(genome: BlockDag) -> BlockDag:
    """The same network in plain blocks. Sizes, training and exports all work on this form."""
    blocks: list[Block] = []
    moved = {IMAGE: IMAGE}
    for position, gene in enumerate(genome.blocks):
        block = replace(gene, inputs=tuple(moved[source] for source in gene.inputs))
        if block.op in MOTIFS:
            _append_expanded(block, blocks)
        else:
            blocks.append(block)
        moved[position] = len(blocks) - 1
    return replace(genome, blocks=tuple(blocks))


def _append_expanded(motif: Block, blocks: list[Block]) -> None:
    def conv(source: int, depth: int, kernel: int = motif.kernel) -> int:
        blocks.append(Block("conv", (source,), kernel, max(1, depth), motif.activation))
        return len(blocks) - 1

    def join(op: Op, first: int, second: int) -> int:
        blocks.append(Block(op, (first, second)))
        return len(blocks) - 1

    [x], depth = motif.inputs, motif.depth
    half, quarter = depth // 2, depth // 4
    match motif.op:
        case "residual":
            join("sum", x, conv(conv(x, depth), depth))
        case "dense":
            stack = join("concat", x, conv(x, half))
            join("concat", stack, conv(stack, depth - half))
        case "inception":
            point = conv(x, quarter, 1)
            near = conv(conv(x, quarter, 1), depth - 2 * quarter)
            far = conv(conv(conv(x, quarter, 1), quarter), quarter)
            join("concat", join("concat", point, near), far)
