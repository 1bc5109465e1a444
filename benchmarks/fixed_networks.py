"""Baselines with no search: a fixed network gets Phylon's recipe, its fast path and all the time.

    python benchmarks/images.py DATA -- --time 5m --set max_params=50000 \
        --strategy benchmarks/fixed_networks.py:Fixed --set proportions=1,2,4

Each stage is a convolution, a pool and a convolution, as in `greedy`'s first network. The stages'
widths are in the given proportions, and as large as the caps allow.
"""

from itertools import count, takewhile

from phylon.extending import Generation, Search, Strategy, scored
from phylon.genomes.blocks.genome import Block, BlockDag
from phylon.genomes.blocks.size import STEM_GAIN


class Fixed(Strategy[None]):
    implies = {"max_madds": 10**9, "max_activations": 10**7, "candidate_images": 100}

    proportions: tuple[int, ...] = (1, 2, 4)

    def step(self, state: None, search: Search) -> Generation[None]:
        genomes = (self.genome(last, search.space.image.channels) for last in count(4, 2))
        *_, largest = takewhile(lambda genome: not search.space.excess(genome), genomes)
        return Generation(scored(search, [search.birth(largest, "starter")]), None, is_last=True)

    def genome(self, last_depth: int, channels: int) -> BlockDag:
        depths = [round(last_depth * each / self.proportions[-1]) for each in self.proportions]
        layers = [(depth, pool) for depth in depths for pool in (True, False)]
        blocks = tuple(
            Block("conv", (read,), 3, depth, "gelu", pool)
            for read, (depth, pool) in enumerate(layers, -1)
        )
        return BlockDag(blocks, whiten=depths[0] >= STEM_GAIN * channels)
