"""The tendency study: does a network's loss after a few epochs predict its loss at the best epoch?

Darnowsky 2022, section 4.1. Nothing is bred. Each generation is the random genomes of one length,
and `reports/tendency.py` reads their curves.
"""

from typing import Annotated, cast

from pydantic import Field

from phylon.genomes.blocks.space import BlockSpace
from phylon.interfaces.jobs import Job
from phylon.interfaces.strategy import Generation, Member, Method, Search

Length = Annotated[int, Field(ge=1, le=1000)]


class Tendency(Method[None]):
    space_type = BlockSpace
    default_generations = None
    # Only at a constant rate is epoch n of a long training the same as a training of n epochs.
    implies = {"final_epochs": 0, "one_cycle": False, "learning_rate": 0.001}
    presets = {"thesis": {"lengths": (5, 10, 15, 20, 25, 30), "networks": 100, "epochs": 100}}

    lengths: tuple[Length, ...] = Field(
        (5, 10), min_length=1, description="Genes in a genome; a generation for each length."
    )
    networks: int = Field(20, ge=4, le=100_000, description="Random genomes of each length.")
    epochs: int = Field(10, ge=2, le=10_000, description="Epochs for each.")
    enough_correlation: float = Field(
        0.8, gt=0, le=1, description="Suggest the epochs from which rho(v_n, v_m) stays this high."
    )

    def step(self, state: None, search: Search) -> Generation[None]:
        length = self.lengths[search.generation]
        space = cast(BlockSpace, search.space).of_length(length)
        drawn = [search.birth(space.sample(search.rng), "random") for _ in range(self.networks)]
        options = {"epochs": self.epochs, "scores_train": True}
        results = search.evaluate([Job(each.genome, search.seed, options) for each in drawn])
        members = [Member(*pair) for pair in zip(drawn, results, strict=True)]
        return Generation(members, None, is_last=search.generation + 1 == len(self.lengths))
