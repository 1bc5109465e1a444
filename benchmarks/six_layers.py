"""A baseline with no search: a plain six-layer CNN gets Phylon's recipe and all of the time.

python benchmarks/images.py DATA -- --time 10m --strategy benchmarks/six_layers.py:SixLayers
"""

from phylon.extending import Generation, Search, Strategy, scored
from phylon.genomes.blocks.genome import Block, BlockDag

POOL = 0
DEPTHS = (32, POOL, 32, 64, POOL, 64, 128, POOL, 128)


class SixLayers(Strategy[None]):
    def step(self, state: None, search: Search) -> Generation[None]:
        blocks = tuple(
            Block("conv", (read,), 3, depth) if depth else Block("max_pool", (read,))
            for read, depth in enumerate(DEPTHS, -1)
        )
        only = search.birth(BlockDag(blocks), "starter")
        return Generation(scored(search, [only]), None, is_last=True)
