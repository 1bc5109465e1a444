"""Regularized evolution: mutate the best of a random sample, and let the oldest die.

Real, Aggarwal, Huang and Le 2019, Regularized Evolution for Image Classifier Architecture Search.
Departure: the children of one generation all draw their parents from the same queue, so that they
can train side by side. `children_per_generation = 1` is the paper's sequential algorithm.
"""

from typing import Self

from pydantic import Field, model_validator

from phylon.interfaces.strategy import Generation, Individual, Search
from phylon.strategies.common import FromScratch, founders, scored


class Aging(FromScratch[None]):
    presets = {"thesis": {"population": 100, "generations": 100}}

    population: int = Field(16, ge=2, le=100_000, description="Length of the queue.")
    sample_size: int = Field(
        3, ge=1, le=100_000, description="Individuals drawn, with replacement, for each parent."
    )
    children_per_generation: int | None = Field(
        None, ge=1, description="Births, and so deaths, in a generation. Unset: half the queue."
    )

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        children = self.children_per_generation or self.population // 2
        if children > self.population:
            raise ValueError(
                f"children_per_generation ({children}) exceeds population ({self.population})"
            )
        object.__setattr__(self, "children_per_generation", children)
        return self

    def step(self, state: None, search: Search) -> Generation[None]:
        if not search.population:
            return Generation(scored(search, founders(search, self.population)), None)
        assert self.children_per_generation
        children = [self._child(search) for _ in range(self.children_per_generation)]
        survivors = search.population[len(children) :]  # slots run from the oldest to the youngest
        return Generation([*survivors, *scored(search, children, self.early_stop)], None)

    def _child(self, search: Search) -> Individual:
        sample = search.rng.choices(search.population, k=self.sample_size)
        parent = max(sample, key=lambda member: member.rank).individual
        genome, changes = search.space.mutate(parent.genome, search.rng)
        return search.birth(genome, "mutation", {"parent": parent}, changes)
