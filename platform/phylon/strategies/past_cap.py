"""How long `greedy` trains a CNN that has grown past a size cap, before it is pruned back.

One long training learns more than several short ones. It is made in parts, each sized by the time
that is then left, so that the run ends on time even if the machine slows down.
"""

from typing import cast

from pydantic import BaseModel

from phylon.genomes.blocks.genome import BlockDag
from phylon.genomes.blocks.space import BlockSpace
from phylon.interfaces.jobs import Job
from phylon.interfaces.strategy import Search

PARTS, MOST_PART_EPOCHS, FEWEST_PART_IMAGES = 4, 12, 1000
TIME_SHARE = 0.55  # of what is left as it begins
CYCLE_SHARE = 0.7  # of the learning rate's cycle. The pruned network's training has the rest
# With time for fewer images, pruning takes too much of it, and the parent as it is does better.
# A growth that raises the cost by more than a quarter needs more.
FEWEST_IMAGES, FEWEST_IF_COSTLY, COSTLY = 250_000, 2_000_000, 1.25


class Part(BaseModel, frozen=True):
    number: int
    images: int

    def of_cycle(self) -> tuple[float, float]:
        return CYCLE_SHARE * self.number / PARTS, CYCLE_SHARE * (self.number + 1) / PARTS

    def images_after(self) -> int:
        """For the rest of the cycle that follows the parts, at this one's pace."""
        return round(self.images * PARTS * (1 - CYCLE_SHARE) / CYCLE_SHARE)


def is_worth_growing(parent: BlockDag, child: BlockDag, search: Search) -> bool:
    space = cast(BlockSpace, search.space)
    is_costly = space.measure(child).cost > COSTLY * space.measure(parent).cost
    longest = PARTS * MOST_PART_EPOCHS * space.examples
    fewest = min(FEWEST_IF_COSTLY if is_costly else FEWEST_IMAGES, longest)
    return _share(child, fewest, search) <= TIME_SHARE


def part_after(last: Part | None, genome: BlockDag, search: Search) -> Part | None:
    """A run with no limit on time has no long training."""
    number, examples = last.number + 1 if last else 0, cast(BlockSpace, search.space).examples
    if number == PARTS or not (share := _share(genome, FEWEST_IMAGES, search)):
        return None
    # Each part is as long as the first, and so a larger share of what is left.
    wanted = 1 / (PARTS / TIME_SHARE - number)
    if (images := round(FEWEST_IMAGES * wanted / share)) < FEWEST_PART_IMAGES:
        return None
    return Part(number=number, images=min(images, MOST_PART_EPOCHS * examples))


def _share(genome: BlockDag, images: int, search: Search) -> float:
    return search.share_of_time(Job(genome, 0, {"images": images, "may_pass_caps": True}))
