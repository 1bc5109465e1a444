"""The networks that growth starts from: stages of a convolution, a pool and a convolution."""

from collections.abc import Sequence
from dataclasses import replace

from phylon.genomes.blocks.genome import Block, BlockDag, Op
from phylon.genomes.blocks.growth import convolutions, least_step
from phylon.genomes.blocks.operators import BlockChoices
from phylon.genomes.blocks.size import STEM_GAIN, Shape

FIRST_DEPTH, LAST_SIDE = 32, 4
LARGEST_WHITENED = 64 * 64  # on more pixels, the stem and its reader would be most of the cost


def plain(image: Shape, last_depth: int, choices: BlockChoices) -> BlockDag:
    """Each stage is twice as deep as the one before, except that the early ones are all alike."""
    least = max(min(FIRST_DEPTH, last_depth // 2), 1)
    stages = reversed(range(_pools(image, choices) or 1))
    depths = [max(last_depth >> left, least) for left in stages for _ in range(2)]
    return _chain(image, depths, "conv", choices)


def separable(image: Shape, last_depth: int, choices: BlockChoices) -> BlockDag:
    """The depths rise in equal steps from a quarter of the last."""
    steps = 2 * (_pools(image, choices) or 1) - 1
    depths = [_rounded(last_depth * (1 + 3 * at / steps) / 4) for at in range(steps + 1)]
    return _chain(image, depths, "separable", choices)


def _chain(image: Shape, depths: Sequence[int], kind: Op, choices: BlockChoices) -> BlockDag:
    suits_stem = depths[0] >= STEM_GAIN * image.channels and image.area <= LARGEST_WHITENED
    whiten = choices.whiten and suits_stem
    pool = _pool(choices) if _pools(image, choices) else None
    blocks: list[Block] = []
    for at, depth in enumerate(depths):
        # A separable convolution of the image itself would have one filter for each colour.
        block = convolutions(len(blocks) - 1, depth, choices, kind if at or whiten else "conv")[0]
        if at % 2 or not pool:
            blocks.append(block)
        elif pool == "max_pool" and block.activation == "gelu":
            blocks.append(replace(block, pool=True))
        else:
            blocks += [block, Block(pool, (len(blocks),))]
    return replace(choices.genome(blocks), whiten=whiten)


def _pool(choices: BlockChoices) -> Op | None:
    return next((op for op in choices.kinds if op.endswith("pool")), None)


def _pools(image: Shape, choices: BlockChoices) -> int:
    """How many bring the image down to a small side."""
    count, side = 0, max(image.height, image.width)
    while _pool(choices) and side > LAST_SIDE:
        count, side = count + 1, side // 2
    return count


def _rounded(depth: float) -> int:
    step = least_step(depth)
    return max(1, step * round(depth / step))
