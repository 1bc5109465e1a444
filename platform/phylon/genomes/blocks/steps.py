"""A block DAG built step by step: as a row of decisions, or by one block more at its end."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import TypeVar

from phylon.genomes.blocks.genome import ARITY, IMAGE, SIZED, Block, BlockDag
from phylon.genomes.blocks.operators import BlockChoices
from phylon.interfaces.spaces import Choose

T = TypeVar("T")


def pick(choose: Choose, kind: str, options: Sequence[T]) -> T:
    return options[choose(kind, [1.0] * len(options))]


def decided_genome(choices: BlockChoices, choose: Choose) -> BlockDag:
    """With choices made at random, it has the odds of `random_genome`."""
    length = pick(choose, "length", range(choices.min_genes, choices.max_genes + 1))
    blocks = tuple(_decided_block(position, choices, choose) for position in range(length))
    return BlockDag(blocks, choices.global_pool)


def _decided_block(position: int, choices: BlockChoices, choose: Choose) -> Block:
    op = pick(choose, "op", choices.kinds)
    sources = range(position - 1, IMAGE - 1, -1)  # nearest first, so that 0 always means a chain
    chained = 1.0 if choices.chain_only else choices.chain_probability
    odds = [chained * (each == position - 1) + (1 - chained) / len(sources) for each in sources]
    inputs = [sources[choose("input", odds)]]
    inputs += [pick(choose, "second input", sources) for _ in range(ARITY[op] - 1)]
    if op not in SIZED:
        return Block(op, tuple(inputs))
    return Block(
        op,
        tuple(inputs),
        pick(choose, f"{op} kernel", choices.kernels(op)),
        pick(choose, "depth", choices.depths),
        pick(choose, "activation", choices.activations),
    )


def next_blocks(position: int, choices: BlockChoices) -> Iterator[Block]:
    """Every block that reads the one before `position`, and if it joins two, an earlier one."""
    last = position - 1
    for op in dict.fromkeys(choices.kinds):
        if op in SIZED:
            sizes = product(choices.kernels(op), choices.depths, choices.activations)
            yield from (Block(op, (last,), *each) for each in dict.fromkeys(sizes))
        elif ARITY[op] == 1:
            yield Block(op, (last,))
        else:
            others = range(IMAGE, last) or [IMAGE]
            yield from (Block(op, (last, other)) for other in others)
