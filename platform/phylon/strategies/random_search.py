"""Random search: every generation is drawn afresh. It is the baseline for the other methods."""

from pydantic import Field

from phylon.interfaces.strategy import Generation, Search
from phylon.strategies.common import FromScratch, founders, scored


class RandomSearch(FromScratch[None]):
    presets = {"thesis": {"population": 100, "generations": 100}}

    population: int = Field(16, ge=1, le=100_000, description="Genomes drawn in each generation.")

    def step(self, state: None, search: Search) -> Generation[None]:
        return Generation(scored(search, founders(search, self.population), self.early_stop), None)
