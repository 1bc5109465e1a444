"""Mutations of a block DAG that a trained network can undergo and keep what it learned.

Those that grow keep its function exactly: new channels are read with weights of zero, and a new
branch's output starts at zero. Those that prune change it as little as they can. Each lists the
mutants that it can make, and `cnn/inheritance.py` in the trainers moves the weights.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from phylon.genomes.blocks.genome import CONVOLUTIONS, IMAGE, Block, BlockDag, Op
from phylon.genomes.blocks.operators import BlockChoices, follow
from phylon.genomes.blocks.size import Shape, block_size, pooled, shapes
from phylon.interfaces.genome import Change

GROWABLE = (*CONVOLUTIONS, "max_pool", "avg_pool", "sum")


@dataclass(frozen=True)
class Child:
    """A genome, and for each block the position in the parent of the weights that it takes."""

    genome: BlockDag
    origins: tuple[int | None, ...]
    changes: tuple[Change, ...] = ()

    @classmethod
    def of(cls, parent: BlockDag) -> Self:
        return cls(parent, tuple(range(len(parent.blocks))))

    def altered(self, group: Sequence[int], kind: str, field: str, value: int) -> "Child":
        """Set a field of the convolutions in `group`."""
        blocks = list(self.genome.blocks)
        positions = [at for at in group if blocks[at].op in CONVOLUTIONS]
        detail = {"positions": positions, "from": getattr(blocks[positions[0]], field), "to": value}
        for position in positions:
            blocks[position] = replace(blocks[position], **{field: value})  # type: ignore[arg-type]
        return self._changed(blocks, self.origins, Change(kind, detail))

    def branched(self, at: int, branch: Sequence[Block], kind: str, **detail: Any) -> "Child":
        """The branch comes after the block at `at`, whose readers now read the sum of the two."""
        added = [*branch, Block("sum", (at, at + len(branch)))]
        before, after = self.genome.blocks[: at + 1], self.genome.blocks[at + 1 :]
        origins = (*self.origins[: at + 1], *[None] * len(added), *self.origins[at + 1 :])
        detail |= {"position": at, "block": branch[-1].spec()}
        blocks = [*before, *added, *follow(after, at, len(added))]
        return self._changed(blocks, origins, Change(kind, detail))

    def bypassed(self, at: int, kept: int) -> "Child":
        """Replace the sum at `at` with its input `kept`, and drop blocks that become unused."""
        old = self.genome.blocks
        needed = {kept if end == at else end for end in self.genome.ends}
        for position in reversed(range(len(old))):
            if position in needed:
                needed.update(kept if source == at else source for source in old[position].inputs)
        left = sorted(needed - {IMAGE})
        moved = {IMAGE: IMAGE} | {position: new for new, position in enumerate(left)}
        moved[at] = moved[kept]
        blocks = [replace(old[p], inputs=tuple(moved[s] for s in old[p].inputs)) for p in left]
        gone = {"positions": [position for position in range(len(old)) if position not in needed]}
        return self._changed(blocks, [self.origins[p] for p in left], Change("remove", gone))

    def _changed(self, blocks: list[Block], origins: Iterable[int | None], change: Change) -> Self:
        genome = replace(self.genome, blocks=tuple(blocks))
        return type(self)(genome, tuple(origins), (*self.changes, change))


Shapes = Mapping[int, Shape]
Mutation = Callable[[Child, Shapes, BlockChoices], Iterator[Child]]


def deepen(child: Child, shape_at: Shapes, choices: BlockChoices) -> Iterator[Child]:
    """A convolution of a block's output is added to that output.

    Narrow layers gain little from stacking: a scale has room for two at 32 channels, three at 64.
    """
    blocks = child.genome.blocks
    stacked = Counter(shape_at[at].area for at, block in enumerate(blocks) if block.kernel > 1)
    kind: Op = "separable" if any(block.op == "separable" for block in blocks) else "conv"
    for at in _branch_points(child.genome) if "sum" in choices.kinds else []:
        if shape_at[at].channels >= 16 << stacked[shape_at[at].area]:
            for block in convolutions(at, shape_at[at].channels, choices, kind):
                yield child.branched(at, [block], "deepen")


def add_skip(child: Child, shape_at: Shapes, choices: BlockChoices) -> Iterator[Child]:
    """A pool's output, pooled further to fit, joins a later block's by a 1 x 1 convolution."""
    points = _branch_points(child.genome) if "sum" in choices.kinds else []
    blocks = child.genome.blocks
    pools = [at for at in points if blocks[at].pool or blocks[at].op.endswith("pool")]
    # A block that gained its first reader would no longer feed the classifier.
    for source in (at for at in pools if at not in child.genome.ends):
        for at in (later for later in points if later > source):
            branch: list[Block] = []
            shape = shape_at[source]
            while shape.height > shape_at[at].height or shape.width > shape_at[at].width:
                branch.append(Block("avg_pool", (at + len(branch) if branch else source,)))
                shape = pooled(shape)
            if not branch or "avg_pool" in choices.kinds:
                read = at + len(branch) if branch else source
                last = replace(
                    convolutions(read, shape_at[at].channels, choices, "conv")[0], kernel=1
                )
                yield child.branched(at, [*branch, last], "skip", source=source)


def widen(child: Child, shape_at: Shapes, choices: BlockChoices) -> Iterator[Child]:
    """All the layers of one resolution, since a wide one gains little before a narrow one."""
    stages = defaultdict(list)
    for group in channel_groups(child.genome, shape_at):
        stages[shape_at[group[0]].area].append(group)
    for groups in stages.values():
        yield widened(child, groups, shape_at)


def widened(child: Child, groups: Iterable[Sequence[int]], shape_at: Shapes) -> Child:
    for group in groups:
        child = child.altered(group, "widen", "depth", wider(shape_at[group[0]].channels))
    return child


def narrow(child: Child, shape_at: Shapes, choices: BlockChoices) -> Iterator[Child]:
    for group in channel_groups(child.genome, shape_at):
        if (depth := shape_at[group[0]].channels) > 1:
            yield child.altered(group, "narrow", "depth", narrower(depth))


def enlarge_kernel(child: Child, shape_at: Shapes, choices: BlockChoices) -> Iterator[Child]:
    for at, block in enumerate(child.genome.blocks):
        side = max(shape_at[at].height, shape_at[at].width)
        larger = [kernel for kernel in choices.kernels(block.op) if block.kernel < kernel <= side]
        if block.op in CONVOLUTIONS and larger:
            yield child.altered([at], "kernel", "kernel", min(larger))


def shrink_kernel(child: Child, shape_at: Shapes, choices: BlockChoices) -> Iterator[Child]:
    for at, block in enumerate(child.genome.blocks):
        # Cropping to 1 x 1 loses too much at once ever to be chosen.
        if smaller := [each for each in choices.kernels(block.op) if 1 < each < block.kernel]:
            yield child.altered([at], "kernel", "kernel", max(smaller))


def remove_branch(child: Child, shape_at: Shapes, choices: BlockChoices) -> Iterator[Child]:
    for at, block in enumerate(child.genome.blocks):
        kept = block.inputs[0]
        if block.op == "sum" and kept != IMAGE and shape_at[kept] == shape_at[at]:
            yield child.bypassed(at, kept)


GROWING: dict[Mutation, float] = {deepen: 4, widen: 40, add_skip: 1, enlarge_kernel: 1}
PRUNING: tuple[Mutation, ...] = (narrow, remove_branch, shrink_kernel)


def wider(depth: int) -> int:
    return depth + _depth_step(depth) - depth % _depth_step(depth)


def narrower(depth: int) -> int:
    return depth - 1 - (depth - 1) % _depth_step(depth - 1)


def least_step(depth: float) -> int:
    """Depths are multiples of 8 where they can be, which fill whole vectors."""
    return 8 if depth >= 24 else 4 if depth >= 8 else 1


def imbalance(genome: BlockDag, image: Shape) -> float:
    """Lowest when every image scale has the same cost.

    Two scales weigh more: the first detects only edges, and much of the last reads padding.
    """
    shape_at, costs = shapes(genome, image), Counter[int]()
    for position, block in enumerate(genome.blocks):
        costs[shape_at[block.inputs[0]].area] += block_size(genome, position, shape_at).cost
    costs[max(costs)] *= 2
    costs[min(costs)] *= 3
    return sum(cost**2 for cost in costs.values()) / costs.total() ** 2


def channel_groups(genome: BlockDag, shape_at: Shapes) -> list[list[int]]:
    """The sets of blocks that carry the same channels, and so can only change width together.

    A set is left out if that would shift channels, through a concatenation or centred padding.
    """
    group_of = {at: {at} for at in shape_at}
    fixed, ties = {IMAGE}, [genome.ends]
    for at, block in enumerate(genome.blocks):
        if block.op == "concat":
            fixed.update((at, *block.inputs))
        elif block.op not in CONVOLUTIONS:
            ties.append([at, *block.inputs])
    for tied in ties:
        merged = set().union(*(group_of[at] for at in tied))
        group_of.update(dict.fromkeys(merged, merged))
    return [
        sorted(group)
        for at, group in group_of.items()
        if at == min(group) and not group & fixed
        if len({shape_at[each].channels for each in group}) == 1
    ]


def convolutions(source: int, depth: int, choices: BlockChoices, kind: Op) -> list[Block]:
    """One for each activation, of that kind if it is allowed, with the kernel nearest to 3."""
    op = kind if kind in choices.kinds else next(op for op in choices.kinds if op in CONVOLUTIONS)
    kernel = min(choices.kernels(op), key=lambda each: abs(each - 3))
    return [Block(op, (source,), kernel, depth, activation) for activation in choices.activations]


def _branch_points(genome: BlockDag) -> list[int]:
    """Where a branch may join: not ahead of a sum, where it could as well come after."""
    summed = {source for block in genome.blocks if block.op == "sum" for source in block.inputs}
    return [
        at for at, block in enumerate(genome.blocks) if at not in summed and block.op != "avg_pool"
    ]


def _depth_step(depth: int) -> int:
    """Four steps to a doubling, but none under the `least_step`."""
    return max(1 << depth.bit_length() >> 3, least_step(depth))
